"""What would a shutdown cost the pods that run here now?"""

import math
from collections.abc import Sequence
from dataclasses import replace

from agent.checks.facts import Facts
from agent.checks.taints import UNREACHABLE, toleration_of
from agent.checks.verdict import Verdict, known, listed, ok, skip, warn
from agent.core.plan import ORDINARY, make_plan
from agent.core.pods import ROLE_ANNOTATION, Pod, Trait
from agent.core.providers import profile_of
from agent.core.roles import IN_ORDER, Role, role_of
from agent.core.settings import BY_PRIORITY, CRITICAL, TOTAL, Band, Settings
from agent.core.text import some_of
from agent.core.values import MAX_SECONDS

_ROUNDS = 10
_USE_REBOOT = "For a planned reboot use 'nodegrace reboot', which waits for Jobs and cuts no grace."


def grace(facts: Facts) -> Verdict:
    if not facts.settings.enabled:
        return skip("draining is off")
    pods = [each.pod for each in known(facts.pods)]
    limit = facts.limit if isinstance(facts.limit, float) else None
    plan = make_plan(pods, facts.settings, limit)
    if not (cut := [f"{pod.ref} ({given}s of {pod.grace}s)" for pod, _, given in plan.cuts()]):
        return ok("each pod gets its own grace period, if the steps before it are quick")
    fix = ["Raise logind's limit: see logind-limit."] if plan.scale < 1 else []
    if (bands := _bands_that_fit(pods, facts.settings)) != facts.settings.bands:
        fix += [_advice(bands)] if sum(band.seconds for band in bands) <= MAX_SECONDS else []
        fix += ["Lower terminationGracePeriodSeconds where a pod needs less than it asks for."]
    return warn(f"the plan cuts the grace of {listed(cut)}", *fix, _USE_REBOOT)


def jobs(facts: Facts) -> Verdict:
    pods = (each.pod for each in known(facts.pods))
    if running := [pod.ref for pod in pods if pod.controller == "Job" and not pod.status.finished]:
        return warn(f"a shutdown now would interrupt the Jobs of {listed(running)}", _USE_REBOOT)
    return ok("no Job is running")


def _bands_that_fit(pods: Sequence[Pod], settings: Settings) -> tuple[Band, ...]:
    # A longer band also reserves more time for its later steps, so one round may not be enough.
    for _ in range(_ROUNDS):
        short = dict.fromkeys(settings.bands, 0)
        for pod, band, given in make_plan(pods, settings).cuts():
            short[band] = max(short[band], (pod.grace or 0) - given)
        bands = tuple(replace(band, seconds=band.seconds + more) for band, more in short.items())
        settings = replace(settings, bands=bands)
    return settings.bands


def _advice(bands: Sequence[Band]) -> str:
    times = [math.ceil(band.seconds) for band in bands]
    if bands[0].setting != BY_PRIORITY:
        return f"Set '{TOTAL}: {sum(times)}s' and '{CRITICAL}: {times[-1]}s'."
    entries = (f"priority {b.priority} {time}s" for b, time in zip(bands, times, strict=True))
    return f"In {BY_PRIORITY}, give {', '.join(entries)}."


def lost(facts: Facts) -> Verdict:
    losses = []
    for each in known(facts.pods):
        pod, toleration = each.pod, toleration_of(each, UNREACHABLE)
        if pod.controller or pod.static or pod.status.terminating:
            continue
        if not pod.restarts:
            losses.append(f"{pod.ref} (its restartPolicy is not Always)")
        elif not toleration or toleration.seconds is not None:
            away = toleration.seconds if toleration else 0
            losses.append(f"{pod.ref} (if the node is unreachable for over {away}s)")
    if not losses:
        return ok("every pod runs again after a reboot, or has a controller")
    return warn(
        f"no controller would replace {listed(losses)}",
        "Run each under a Deployment, StatefulSet or Job, or let it finish first.",
    )


def order(facts: Facts) -> Verdict:
    details, settings = known(facts.pods), facts.settings
    if not settings.enabled:
        return skip("draining is off")
    plan = make_plan([each.pod for each in details], settings)
    turn = {pod.uid: number for number, step in enumerate(plan.steps) for pod in step.pods}
    # Trusting each pod's namespace gives the role that it claims, which the plan may not grant.
    claims = {d.pod.uid: role_of(d.pod, settings.rules, [d.pod.namespace]) for d in details}
    users = {
        Role.STORAGE: [each.pod for each in details if each.pod.persistent],
        Role.NETWORK: [each.pod for each in details if Trait.HOST_NETWORK not in each.pod.traits],
    }
    rank = IN_ORDER.index
    found, fix = [], []
    for pod in (each.pod for each in details):
        role = claims[pod.uid]
        left = [
            user
            for user in users.get(role, [])
            if rank(claims[user.uid]) < rank(role) and turn[user.uid] >= turn[pod.uid]
        ]
        if left:
            more = f" and {len(left) - 1} more" if left[1:] else ""
            found.append(f"{role} pod {pod.ref} does not outlive {left[0].ref}{more}")
        if left and plan.steps[turn[pod.uid]].role is not role:
            fix.append(f"If {pod.ref} is what it claims, add {pod.namespace} to trustedNamespaces.")
        if not pod.critical and any(user.critical for user in left):
            fix.append(f"Give {pod.ref} 'priorityClassName: system-node-critical'.")
    ordinary = [pod for step in plan.steps if step.role in ORDINARY for pod in step.pods]
    profiles = [(pod, profile_of(pod)) for pod in ordinary]
    for pod, own in (each for each in profiles if each[1].provides):
        later = ((user, theirs) for user, theirs in profiles if turn[user.uid] >= turn[pod.uid])
        if refs := [user.ref for user, theirs in later if theirs.uses(own)]:
            found.append(f"{pod.ref} serves {own.what}, and does not outlive {some_of(refs, 1)}")
            plain = f"annotate it {ROLE_ANNOTATION}={claims[pod.uid]}"
            fix.append(f"Give {pod.ref} its users' priority or, if they do not need it, {plain}.")
    return warn(listed(found), *fix) if found else ok("pods that serve others outlive their users")
