"""How much time the requests allow, and how much of it docs/drain.md gives to one pod's step."""

from dataclasses import dataclass, replace

from agent.core.events import Kind
from tests.unit.simulation.promises import steps
from tests.unit.simulation.scenario import NEVER

MARGIN = 15
WRAP_UP = 3  # the margin's last seconds are for the last SIGKILL to work, and for the report
NOTICE_ENDS_EARLY = 5
NOTICE_POLL = 2  # a notice is read once a second, perhaps by an agent that has just restarted
LEAST_STEP = 2  # a second of grace, and a second for SIGKILL to work


@dataclass
class Allowance:
    """The time of a drain that may override budgets and cut graces."""

    settings: object
    stops_all_pods: bool
    since: float
    deadline_at: float
    scale: float
    until: float = NEVER  # when another took its place

    @property
    def total_ends_at(self):
        return self.deadline_at - MARGIN * self.scale

    @property
    def last_kill_at(self):
        return self.deadline_at - WRAP_UP * self.scale


@dataclass(frozen=True)
class Share:
    """What a pod's step can count on."""

    allowance: Allowance
    step: steps.Step
    grace: float  # the lesser of the pod's own and its band's
    floor: float
    ends_at: float  # the rest of the total is the other steps' guarantees


def wanted(settings):
    return sum(band.seconds for band in settings.bands) + MARGIN


def urgent_at(notice, settings):
    """When no more is left than a shutdown would get."""
    return max(notice.at, notice.expires_at - wanted(settings) - NOTICE_ENDS_EARLY)


def allowances(evidence):
    settings, found = evidence.scenario.settings, []
    hurried = []
    for request in evidence.accepted:
        if request.kind == "notice":
            at = urgent_at(request, settings)
            limit = max(1, request.expires_at - at - NOTICE_ENDS_EARLY - NOTICE_POLL)
            hurried += [(at, limit, True)] * (at < request.called_off_at)
        elif not request.keeps_budgets:
            limit = min(request.limit or NEVER, evidence.logind_limit(request))
            hurried.append((request.at, limit, request.stops_all_pods))
    finishes = [entry["at"] for entry in evidence.entries(Kind.DRAIN_FINISHED)]
    finishes += [request.at for request in evidence.requests if request.kind == "resume"]
    for at, limit, stops_all_pods in sorted(hurried):
        available = min(limit, wanted(settings))
        new = Allowance(settings, stops_all_pods, at, at + available, available / wanted(settings))
        if last := found[-1] if found else None:
            last.until = at
            running = at < last.deadline_at and not any(last.since < end < at for end in finishes)
            if running and (last.stops_all_pods or not stops_all_pods):
                new = _joined(last, at, limit)
        found.append(new)
    return found


def _joined(last, at, limit):
    """The drain takes the earlier deadline, and shrinks what is left of its plan."""
    ratio = min(1, limit / (last.deadline_at - at))
    deadline_at = min(last.deadline_at, at + limit)
    return replace(last, since=at, deadline_at=deadline_at, scale=last.scale * ratio, until=NEVER)


def shares(evidence, name, began, until):
    """The pod's share under each allowance and each list of pods that the agent may have had.

    `began` is the happening with which the pod's turn came.
    """
    deleted = {each.pod for each in evidence.happenings("delete") if each.at <= until}
    staying = {box.pod.name for box in began.running} - deleted
    for allowance in allowances(evidence):
        if allowance.since <= until and allowance.until >= began.at - 2:
            for pods in _pod_lists(evidence, until):
                if name in pods:
                    yield _share(allowance, pods, name, staying - {name})


def _share(allowance, pods, name, staying):
    settings, scale = allowance.settings, allowance.scale
    own = steps.step_of(pods[name], settings)
    unfinished = {steps.step_of(pod, settings) for pod in pods.values() if pod.name in staying}
    later = []
    for step, guarantee in steps.guarantees(pods.values(), settings).items():
        if step > own:
            later.append(guarantee * scale)
        elif step in unfinished and not step.after_evictions:
            # Its pods that could not be evicted make a step of their own, with a floor.
            later.append(min(step.band_seconds, steps.LONG_FLOOR) * scale)
    # Under a short limit, the seconds that every step takes can outweigh the margin.
    least = sum(max(LEAST_STEP, each) for each in later) + LEAST_STEP * (not own.after_evictions)
    ends_at = min(allowance.total_ends_at - sum(later), allowance.last_kill_at - least)
    grace = min(steps.own_grace(pods[name]), own.band_seconds * scale)
    floor = steps.floors(pods.values(), settings)[own] * scale
    return Share(allowance, own, grace, floor, ends_at)


def _pod_lists(evidence, until):
    scenario = evidence.scenario
    # The runtime does not vouch for a forged pod, so it counts as an ordinary one.
    forged = [replace(pod, static_uid=None, controller=None) for pod in scenario.forged_pods]
    unlisted = {
        box.pod.name
        for each in evidence.diary
        if each.by == "agent" and each.at <= until
        for box in each.running
        if box.pod.name not in each.listed
    }
    for moment in {tenant.arrives_at for tenant in scenario.tenants if tenant.arrives_at <= until}:
        pods = [tenant.pod for tenant in scenario.tenants if tenant.arrives_at <= moment]
        listed = {pod.name: pod for pod in pods}
        blind = {name: steps.as_the_runtime_shows(listed[name]) for name in unlisted & set(listed)}
        for each in [listed, listed | blind] if blind else [listed]:
            yield each
            if forged:
                yield each | {pod.name: pod for pod in forged}
