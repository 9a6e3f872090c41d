"""Promises 6 and 9: the agent undoes what it did, only that, and not too soon."""

from dataclasses import replace

from agent.system.events import Kind
from tests.unit.simulation.promises import faults, standing
from tests.unit.simulation.promises.scope import SEES_THE_END
from tests.unit.simulation.promises.verdict import require
from tests.unit.simulation.scenario import API_FAULTS, NEVER

PUT_BACK_IN = 15  # to see that a request has ended, start the kubelet and wait 5 s for its report
_PARTS = "annotations", "labels", "spec", "conditions"


def _asked_to_stay(evidence):
    """Whether a cordon may outlast the story, since root asked for that and never resumed."""
    asked = [each for each in evidence.accepted if "stay-cordoned" in each.flags]
    went_down = evidence.happenings("power off")
    return went_down and any(standing.resumed_at(evidence, each.at) == NEVER for each in asked)


def the_agents_marks_are_removed(evidence):
    if evidence.accepted and not _asked_to_stay(evidence):
        for part, before, after in zip(
            _PARTS, evidence.marks_before, evidence.end.marks, strict=True
        ):
            added = [each for each in after if each not in before]
            yield require(not added, f"the Node's {part} still have {added}")


def other_marks_are_left_alone(evidence):
    for part, before, after in zip(_PARTS, evidence.marks_before, evidence.end.marks, strict=True):
        for mark in before if evidence.accepted else ():
            yield require(mark in after, f"the Node's {part} have lost {mark}")


def the_cordon_waits_for_the_kubelet(evidence):
    booted_at = NEVER if evidence.scenario.soft_reboot else evidence.first("power off")
    for lifted in evidence.happenings("uncordon"):
        if lifted.at > booted_at + SEES_THE_END:
            yield require(
                lifted.detail == "second", f"{lifted}, before the kubelet had reported in"
            )


def _left_to_kubelet(evidence):
    return any("Leaving" in message for message in evidence.said(Kind.STANDBY))


def _wants_the_cordon_until(evidence, each):
    request, gave_up_at = each.request, standing.gave_up_at(evidence, each.since)
    if request.is_planned_reboot:  # one that has to make way waits with no cordon
        told = (e for e in evidence.entries(Kind.WAITING) if "Putting the node back" in e["event"])
        gave_up_at = min([gave_up_at, *(e["at"] for e in told if e["at"] >= each.since)])
    if _left_to_kubelet(evidence):
        # The shutdown is the kubelet's, so to the agent it is only a stop of its unit.
        each = replace(each, until=min(each.until, evidence.first("systemd stops")))
    if request.is_shutdown or (request.kind == "notice" and each.hurried):
        return each.until
    if request.kind == "drain" and not each.stops_all_pods:
        can_fail = request.keeps_budgets or faults.overlap(
            faults.api_trouble(evidence) + faults.absences(evidence), each.since, gave_up_at
        )
        lasts = not can_fail or standing.finish_of(evidence, each) < min(gave_up_at, each.until)
        # Two requests that keep the budgets go on as one, and so give up together.
        others = (
            other for other in evidence.accepted if other.keeps_budgets and other is not request
        )
        if request.keeps_budgets and any(e.at < standing.finish_of(evidence, each) for e in others):
            lasts = False
    else:
        # A reboot can give up, and `drain --all` ends with its timer or with the agent.
        lasts = evidence.first("power off") < gave_up_at
    until = min(each.until, evidence.first("power off"))
    if not lasts:
        return min(until, gave_up_at)
    return standing.resumed_at(evidence, each.since) if "stay-cordoned" in request.flags else until


def a_cordon_lasts_while_it_is_wanted(evidence):
    for each in standing.standings(evidence):
        until = _wants_the_cordon_until(evidence, each)
        # The request to lift an earlier drain's cordon may have been on its way, or still due.
        since = (
            each.since
            + (2 if each.request.kind == "notice" else 0)
            + 2 * evidence.scenario.latency
            + 2 * evidence.scenario.has("api-slow")
        )
        if (
            standing.gave_up_at(evidence, each.since - PUT_BACK_IN) < each.since + 1
            and each.since > evidence.accepted[0].at
        ):
            since = max(since, evidence.first("cordon", since=each.since))
        cordoned_at = evidence.first("cordon")
        if cordoned_at < until:
            lifted_at = evidence.first("uncordon", since=since)
            excuse = faults.log_lost(evidence, lifted_at)
            if each.request.kind == "reboot" and lifted_at > evidence.first("power off"):
                excuse = excuse or faults.flags_forgotten(evidence)
                if _left_to_kubelet(evidence):
                    excuse = "in standby, --now leaves the shutdown and its flags to the kubelet"
            yield require(
                lifted_at >= until,
                f"uncordoned at {lifted_at:.2f}, in the {each.request.kind} of {each.since}",
                excuse,
            )


def a_restart_of_the_agent_changes_nothing(evidence):
    for job in evidence.happenings("restart the agent"):
        until = min(
            evidence.first("start the agent again", since=job.at) + 2, evidence.first("end")
        )
        ends = [each.until for each in standing.in_force(evidence, job.at)]
        if ends and min(ends) > until + 1:
            reasons = [
                e["event"]
                for e in evidence.entries(Kind.DRAIN_CANCELLED)
                if job.at <= e["at"] <= job.at + 0.1
            ]
            undone = reasons or evidence.first("start the kubelet", since=job.at) < until
            excuse = faults.log_lost(evidence, until)
            if faults.overlap(faults.spans(evidence, "bus-lost"), job.at, until):
                excuse = "without the bus, a restart looks like a stop"
            yield require(not undone, f"{job} undid the drain: {reasons}", excuse)


def a_stop_of_the_agent_leaves_a_kubelet(evidence):
    """Nothing else would start it."""
    for job in evidence.happenings("stop the agent"):
        until = evidence.first("start the agent again", since=job.at)
        silences = [
            ends
            for begins, ends in faults.kubelet_silences(evidence)
            if begins < until and ends > job.at
        ]
        if silences:
            excuse = (
                "the agent crashed as it was being stopped"
                if evidence.first("crash", since=job.at) < until
                else ""
            )
            yield require(max(silences) < until, f"{job}, and the kubelet stayed down", excuse)


def a_request_that_ends_is_undone(evidence):
    """With no word from root: a cancelled shutdown, a notice that ends, a reboot that gives up."""
    found = standing.standings(evidence)
    if not found:
        return
    ended_at = max(each.until for each in found)
    due_at = ended_at + PUT_BACK_IN
    trouble = (
        faults.spans(evidence, *API_FAULTS, "bus-lost")
        + faults.absences(evidence)
        + faults.api_outages(evidence)
    )
    if due_at < evidence.first("power off", "end") and not faults.overlap(
        trouble, ended_at, due_at
    ):
        marks = [
            each.what
            for each in evidence.happenings("cordon", "uncordon", "uncordon by hand")
            if each.at < due_at
        ]
        yield require(marks[-1:] != ["cordon"], f"the node was still cordoned at {due_at:.2f}")
        silent = faults.overlap(faults.kubelet_silences(evidence), due_at, due_at)
        yield require(not silent, f"the kubelet was still down at {due_at:.2f}")


def there_is_a_way_back(evidence):
    end, state = (
        evidence.end,
        "standby" if evidence.scenario.standby and evidence.end.kubelet_running else "protected",
    )
    is_back = end.status and (end.status.state, end.status.phase) == (state, "idle")
    yield require(is_back, f"the agent is not back: {end.status}")
    excuse = (
        "the agent had lost the drain's log"
        if evidence.happenings("lose the log") and end.kubelet_running
        else ""
    )
    yield require(
        end.kubelet_running == evidence.kubelet_ran, "the kubelet is not as it was", excuse
    )


def leftovers_are_killed_only_when_the_host_goes_down(evidence):
    since = evidence.first("systemd stops")
    until = evidence.first("cancel", "power off", since=since)
    for harm in evidence.happenings("sweep", "detach"):
        yield require(since <= harm.at <= until, f"{harm}, on a node that is not going down")


CHECKS = (
    the_agents_marks_are_removed,
    other_marks_are_left_alone,
    the_cordon_waits_for_the_kubelet,
    a_cordon_lasts_while_it_is_wanted,
    a_restart_of_the_agent_changes_nothing,
    a_stop_of_the_agent_leaves_a_kubelet,
    a_request_that_ends_is_undone,
    there_is_a_way_back,
    leftovers_are_killed_only_when_the_host_goes_down,
)
