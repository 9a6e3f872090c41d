"""Would requests to this node's pods survive a reboot?"""

from agent.checks.facts import Facts
from agent.checks.verdict import Verdict, known, listed, ok, warn
from agent.core.cover import ALLOW_MOVES, NO_GRANT, Cover, Means, foresee
from agent.core.plan import make_plan


def lone_replicas(facts: Facts) -> Verdict:
    serving, settings = known(facts.serving), facts.settings
    plan = make_plan([each.pod for each in known(facts.pods)], settings)
    today, granted = (
        foresee(plan, settings, serving.services, Means(no_move), keeps_budgets=True)
        for no_move in (serving.no_move, "")
    )
    lone = {
        pod.ref: (today[pod.uid], granted[pod.uid])
        for step in plan.steps
        for pod in step.pods
        if pod.uid in today
        if any(f"{pod.namespace}/{name}" in known(facts.lone) for name in today[pod.uid].services)
    }
    helped = [ref for ref, (_, then) in lone.items() if then.cover is Cover.MOVED]
    others = [f"{ref} ({then.reason})" for ref, (_, then) in lone.items() if ref not in helped]
    rest = f"; no move would cover {listed(others)}" if others else ""
    if helped and serving.no_move == NO_GRANT:
        return warn(
            f"no other node serves for {listed(helped)}, so a reboot would fail requests that come "
            f"through an ingress{rest}",
            f"Run '{ALLOW_MOVES}', or give each a replica on another node.",
        )
    if helped and serving.no_move:
        return ok(f"{listed(helped)} cannot be moved, since {serving.no_move}{rest}")
    if helped:
        return ok(f"a planned reboot would move {listed(helped)}{rest}")
    return ok(f"no lone replica here needs a move{rest}")
