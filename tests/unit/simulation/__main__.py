"""`python -m tests.unit.simulation [moves] FIRST COUNT` plays seeds, or tells one's story."""

import gc
import sys

from tests.unit.simulation.draws import make_scenario, moving_scenario
from tests.unit.simulation.planned import play
from tests.unit.simulation.promises import Tally

draw = moving_scenario if "moves" in sys.argv else make_scenario
first, number = map(int, [*filter(str.isdecimal, sys.argv), 1][:2])
tally = Tally()
gc.freeze()
gc.set_threshold(50_000)  # by default, collecting takes a good part of the time
for seed in range(first, first + number):
    evidence = play(draw(seed))
    if number == 1:
        print(evidence)
    for check, failures in tally.add(evidence).items():
        print(seed, check, failures[0], flush=True)
if number > 1:
    print(tally)
print(f"{number} seeds from {first}; broken: {dict(tally.broken) or 'none'}")
sys.exit(bool(tally.broken))
