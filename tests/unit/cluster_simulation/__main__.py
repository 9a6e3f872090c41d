"""`python -m tests.unit.cluster_simulation FIRST COUNT` plays seeds, or tells one's story."""

import sys
from collections import Counter

from tests.unit.cluster_simulation.cluster import play
from tests.unit.cluster_simulation.draws import make_cluster

first, number = map(int, [*sys.argv[1:], 1][:2])
judged, broken = Counter(), Counter()
for seed in range(first, first + number):
    cluster = play(make_cluster(seed))
    if number == 1:
        print(*cluster.plan.nodes, cluster.plan.level, cluster.plan.most, *cluster.diary, sep="\n")
    judged.update(cluster.judged)
    broken.update(cluster.broken.keys())
    for check, detail in cluster.broken.items():
        print(seed, check, detail, flush=True)
print(*(f"{times:8} {check}" for check, times in sorted(judged.items())), sep="\n")
print(f"{number} seeds from {first}; broken: {dict(broken) or 'none'}")
sys.exit(bool(broken))
