"""`python -m tests.unit.simulation FIRST COUNT` plays a range of seeds, or tells one's story."""

import gc
import sys
from collections import Counter

from tests.unit.simulation.promises import broken
from tests.unit.simulation.scenario import make_scenario
from tests.unit.simulation.story import play

first, number = map(int, [*sys.argv[1:], 1][:2])
tally = Counter()
gc.freeze()
gc.set_threshold(50_000)  # by default, collecting takes a good part of the time
for seed in range(first, first + number):
    evidence = play(make_scenario(seed))
    if number == 1:
        print(evidence)
    for promise, ways in broken(evidence).items():
        tally[promise] += 1
        print(seed, promise, ways[0], flush=True)
print(f"{number} seeds from {first}; broken: {dict(tally) or 'none'}")
sys.exit(bool(tally))
