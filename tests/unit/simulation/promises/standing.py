"""For how long each request stands, by what docs/drain.md and docs/reboots.md say of it."""

import functools
from dataclasses import dataclass, replace

from agent.system.events import Kind
from tests.unit.simulation.promises import faults
from tests.unit.simulation.scenario import NEVER

MARGIN = 15
NOTICE_BEGINS, NOTICE_ENDS_EARLY = 3600, 5
NOTICE_POLL = 1
_RESUME_REFUSALS = "the agent is not running", "the host is shutting down"


@dataclass(frozen=True)
class Standing:
    request: object
    since: float
    until: float  # at the latest
    stops_all_pods: bool
    hurried: bool  # it may override budgets and cut graces


def wanted(settings):
    """The total and the margin."""
    return sum(band.seconds for band in settings.bands) + MARGIN


@functools.lru_cache(maxsize=1)
def standings(evidence):
    found = []
    for request in evidence.accepted:
        if request.kind == "notice":
            found += _of_notice(evidence, request)
        elif request.kind == "shutdown":
            found.append(_of_shutdown(evidence, request, found))
            if found[-1].until == request.at:
                found += _taken_for_a_bypass(evidence, request)
        else:
            # `reboot --now` only asks logind, whose shutdown is a request of its own.
            hurried = not request.keeps_budgets and request.kind != "reboot"
            stops_all_pods = request.stops_all_pods and hurried
            until = _ends_at(evidence, request, request.at)
            found.append(Standing(request, request.at, until, stops_all_pods, hurried))
    return sorted((each for each in found if each.since < each.until), key=lambda each: each.since)


def in_force(evidence, at):
    return [each for each in standings(evidence) if each.since <= at < each.until]


def works_until(evidence, each):
    """A drain that has finished only holds the node, and a request that can wait takes over."""
    later = [
        other.at for other in evidence.accepted if other.at > each.since and other.keeps_budgets
    ]
    ends = [each.until, finish_of(evidence, each), gave_up_at(evidence, each.since)]
    return min(ends + later)


def is_served(evidence, each):
    """Whether a drain of every pod had finished, and so serves for this request too."""
    return any(
        moment.report
        and moment.report["all"]
        and moment.at < each.since < gave_up_at(evidence, moment.at)
        for moment in evidence.finishes
    )


def undone_at(evidence, since):
    """Once a drain is undone or forgotten, the kubelet rightly treats its pods as any others."""
    moments = [evidence.first("cancel", "power off", "lose the log", "stop the agent", since=since)]
    # A planned reboot that has to wait starts the pods of `drain --all` again.
    moments += [
        evidence.first("start the kubelet", "thaw the kubelet", since=max(since, reboot.at))
        for reboot in evidence.accepted
        if reboot.is_planned_reboot and any(e.stops_all_pods for e in in_force(evidence, reboot.at))
    ]
    return min(*moments, resumed_at(evidence, since), gave_up_at(evidence, since))


def resumed_at(evidence, since):
    """A later request can overtake a `resume` before it is answered, and it has counted even so."""
    for each in evidence.requests:
        if each.kind == "resume" and each.at >= since:
            lost = each.refusal is None and evidence.first("crash", since=each.at) < each.at + 0.001
            if not lost and not (each.refusal or "").startswith(_RESUME_REFUSALS):
                return each.at
    return NEVER


def gave_up_at(evidence, since):
    """When the agent next said that it called a request off."""
    moments = (entry["at"] for entry in evidence.entries(Kind.DRAIN_CANCELLED))
    return next((at for at in moments if at >= since), NEVER)


def finished_at(evidence, since):
    return next((each.at for each in evidence.finishes if each.at >= since), NEVER)


def finish_of(evidence, each):
    """A narrower drain can finish in the moment before the agent reads a notice."""
    wide_enough = (
        m for m in evidence.finishes if m.report and m.report["all"] >= each.stops_all_pods
    )
    return next((moment.at for moment in wide_enough if moment.at >= each.since), NEVER)


def _ends_at(evidence, request, since):
    outlasts = request.kind == "drain" and evidence.happenings("go unnoticed")
    ends = [request.called_off_at, NEVER if outlasts else evidence.first("power off")]
    if not request.is_shutdown:
        ends.append(resumed_at(evidence, since))
    if request.keeps_budgets and evidence.first("ask for the reboot") > request.expires_at + 11:
        # A drain keeps its cordon if it has finished, or if another has taken over from it.
        later = (
            each.at for each in evidence.accepted if each.at > since and not each.keeps_budgets
        )
        done = (
            request.kind == "drain"
            and min([finished_at(evidence, since), *later]) < request.expires_at
        )
        ends.append(NEVER if done else request.expires_at)
    return min(ends)


def read_at(evidence, since):
    """When the agent read the notice that has stood since then."""
    starts = (e["at"] for e in evidence.entries(Kind.DRAIN_STARTED) if "notice" in e["event"])
    return min([since + NOTICE_POLL, *(at for at in starts if at >= since)])


def _of_notice(evidence, notice):
    lapses_at = notice.expires_at + evidence.scenario.listed_for
    early_at = max(notice.at, notice.expires_at - NOTICE_BEGINS)
    # That is when no more is left than a shutdown would get.
    urgent_at = notice.expires_at - wanted(evidence.scenario.settings) - NOTICE_ENDS_EARLY
    urgent_at = max(notice.at, urgent_at)
    found = []
    for since, until, urgent in (early_at, urgent_at, False), (urgent_at, lapses_at, True):
        # A `resume` overrules a notice only once the agent has read it.
        seen_at = read_at(evidence, since)
        forgotten_at = _forgotten_at(evidence, resumed_at(evidence, seen_at))
        for at, known_at in (since, seen_at), (forgotten_at, forgotten_at):
            ends_at = min(until, _ends_at(evidence, notice, known_at))
            found.append(Standing(notice, at, ends_at, urgent, urgent))
    return found


def _forgotten_at(evidence, resumed):
    """The agent stores that root has overruled a notice at its next poll, if it can write."""
    if evidence.scenario.has("disk"):
        return evidence.first("crash", "restart the agent", since=resumed)
    told = (each["at"] for each in evidence.log if "has overruled" in each["event"])
    stored_at = next((at for at in told if at >= resumed), NEVER)
    if not evidence.scenario.has("agent-frozen"):
        stored_at = min(stored_at, resumed + NOTICE_POLL)
    crashed_at = evidence.first("crash", since=resumed)
    return crashed_at if crashed_at < stored_at else NEVER


def _of_shutdown(evidence, shutdown, earlier):
    earlier = [each for each in earlier if each.since <= shutdown.at < each.until]
    # The agent may not have read a notice that is only a moment old.
    earlier = [e for e in earlier if e.request.kind != "notice" or e.since + 2 < shutdown.at]
    # A planned reboot that has to wait takes over from `drain --all`, and starts the kubelet.
    reboots = [e.at for e in evidence.accepted if e.is_planned_reboot and e.at <= shutdown.at]
    earlier = [e for e in earlier if e.request.kind != "drain" or e.since > max(reboots, default=0)]
    until = _ends_at(evidence, shutdown, shutdown.at)
    planned = "asked" in shutdown.flags and not any("now" in each.request.flags for each in earlier)
    if "standby" in shutdown.flags and not planned and not any(e.stops_all_pods for e in earlier):
        until = shutdown.at  # it is the kubelet's
    return Standing(shutdown, shutdown.at, until, True, not planned)


def _taken_for_a_bypass(evidence, shutdown):
    """Only logind can tell a restarted agent that the shutdown is the kubelet's."""
    stops_at = evidence.first("systemd stops")
    crashes = [each.at for each in evidence.happenings("crash") if each.at <= stops_at]
    starts = (
        e["at"] for e in evidence.entries(Kind.DRAIN_STARTED) if "without logind" in e["event"]
    )
    if not (crashes and any(at >= stops_at for at in starts)):
        return []
    if not faults.overlap(faults.bus_outages(evidence), crashes[-1], stops_at):
        return []
    bypass = replace(shutdown, kind="bypass", at=stops_at, limit=None, flags=())
    return [Standing(bypass, stops_at, _ends_at(evidence, bypass, stops_at), True, True)]


def released_at(evidence, each):
    """If the lock went before this drain began, the agent holds the host by not exiting."""
    return evidence.released_at if evidence.released_at >= each.since else each.until


def unheard(evidence, shutdown):
    """Whether no agent could learn of a shutdown: it had lost both its record and the bus."""
    if shutdown.kind != "shutdown":
        return False
    losses = [each.at for each in evidence.happenings("lose the log")]
    losses += [each.at for each in evidence.happenings("crash") if each.at < shutdown.at + 0.02]
    outages = faults.spans(evidence, "bus-lost")
    return any(faults.overlap(outages, at, at + 0.6) for at in losses if at > shutdown.at - 0.6)
