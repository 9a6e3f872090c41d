"""`python -m tests.unit.simulation FIRST COUNT` plays a range of seeds, or tells one's story.

Every tenth seed is a planned reboot.
"""

import gc
import sys
from collections import Counter

from tests.unit.simulation import planned, promises, scenario, story

first, number = map(int, [*sys.argv[1:], 1][:2])
tally = Counter()
gc.freeze()
gc.set_threshold(50_000)  # by default, collecting takes a good part of the time
for seed in range(first, first + number):
    if seed % 10 == 9:
        evidence, broken = planned.play(planned.make_scenario(seed)), planned.broken
    else:
        evidence, broken = story.play(scenario.make_scenario(seed)), promises.broken
    if number == 1:
        print(evidence)
    for promise, ways in broken(evidence).items():
        tally[promise] += 1
        print(seed, promise, ways[0], flush=True)
print(f"{number} seeds from {first}; broken: {dict(tally) or 'none'}")
sys.exit(bool(tally))
