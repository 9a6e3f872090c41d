"""Faults in what a report, the status and an exit status say."""

from agent.core.drain_state import Result
from agent.core.pod_entry import PodOutcome, Replacement
from tests.unit.simulation.planted.fault import (
    PODS,
    RECORD,
    REPLACEMENTS,
    RUN,
    SEQUENCE,
    Fault,
    nothing,
    then,
)
from tests.unit.simulation.planted.where import (
    all_of,
    any_pod,
    closed_budget,
    is_evicted,
    shutdown,
    stubborn,
    stubborn_and_stays,
    trigger,
)
from tests.unit.simulation.scenario import API_FAULTS, NEVER, TRIGGER_AT


def _forget_ended_pods(new, *_):
    new.pods = {uid: pod for uid, pod in new.pods.items() if pod.ended_at is None}
    return new


def _all_exited(_result, _drain, entry, *_):
    entry.outcome, entry.presumed = PodOutcome.EXITED, False


def _went_well(but_for):
    def went_well(record):
        pods = (pod for pod in record.pods.values() if not but_for(pod))
        return record.state.result is Result.COMPLETED and all(pod.went_well for pod in pods)

    return f"{RECORD}.Record.went_well", property(went_well)


def _give_every_step_one_title(index, drain, _step):
    drain.record.steps[index].title = "pods"
    return index


async def _ready_at_once(*_, **__):
    return Replacement.READY


FAULTS = [
    Fault(
        "no_running_pod_is_called_gone",
        "an evicted pod is not waited for",
        f"{PODS}.evict.running",
        nothing,
        shutdown,
    ),
    Fault(
        "no_running_pod_is_cleared_away",
        "an eviction removes the object at once",
        "agent.kube.cluster.Cluster.evict",
        lambda cluster, pod, _: cluster.delete(pod, 0),
        shutdown,
    ),
    Fault(
        "the_report_names_each_pod_that_still_runs",
        "the pods that no step came to are left out",
        f"{RUN}.account_for_every_pod",
        nothing,
        lambda each: each.whole and each.limit == 2,
    ),
    Fault(
        "the_report_names_each_kill",
        "a kill is called an exit",
        *then(f"{PODS}.termination._record_end", _all_exited),
        all_of(shutdown, stubborn_and_stays),
    ),
    Fault(
        "the_report_names_each_kill",
        "a shutdown hides the kills of the drain before it",
        *then(f"{RECORD}.Record.succeeded_by", _forget_ended_pods),
        all_of(
            stubborn,
            lambda each: (
                each.shutdown
                and each.earlier
                and not each.earlier.whole
                and each.earlier.before == 60
            ),
        ),
    ),
    Fault(
        "the_report_names_each_override",
        "the summary leaves overrides out",
        *then(f"{RECORD}.Record.summary", lambda summary, _: summary.partition(";")[0]),
        all_of(shutdown, closed_budget),
    ),
    Fault(
        "no_replacement_is_made_up",
        "every replacement is called ready",
        f"{REPLACEMENTS}.endpoints.Replacements.wait",
        _ready_at_once,
        all_of(shutdown, any_pod(lambda each: each.service and each.ready_in == NEVER)),
    ),
    Fault(
        "the_report_is_well_formed",
        "steps share a title",
        *then("agent.drain.steps.running._open_step", _give_every_step_one_title),
        shutdown,
    ),
    Fault(
        "a_drain_that_did_nothing_is_no_success",
        "a drain goes on without its cordon",
        f"{SEQUENCE}._cordon",
        nothing,
        lambda each: (
            each.trigger == "evict"
            and any(each.faults.get(fault, NEVER) < TRIGGER_AT for fault in API_FAULTS)
        ),
    ),
    Fault(
        "an_override_is_no_success",
        "an override counts as a success",
        *_went_well(lambda pod: pod.overridden),
        all_of(shutdown, closed_budget),
    ),
    Fault(
        "skipped_work_is_no_success",
        "a pod that still runs counts as a success",
        *_went_well(lambda pod: pod.outcome is not PodOutcome.EXITED),
        lambda each: each.whole and each.limit == 2,
    ),
    Fault(
        "skipped_work_is_no_success",
        "a stuck volume counts as a success",
        *_went_well(lambda pod: pod.volume_stuck),
        all_of(shutdown, any_pod(lambda each: each.pod.persistent and each.unmount_takes == NEVER)),
    ),
    Fault(
        "a_clean_drain_is_a_success",
        "no drain is a success",
        f"{RECORD}.Record.went_well",
        False,
        all_of(shutdown, lambda each: len(each.tenants) < 3),
    ),
    Fault(
        "the_status_is_true",
        "a bad file is not mentioned",
        "agent.daemon.settings_keeper.SettingsKeeper.reload",
        lambda _: False,
        lambda each: TRIGGER_AT <= each.bad_file_at < NEVER,
    ),
    Fault(
        "the_status_is_true",
        "a node with pods left is called drained",
        "agent.daemon.status.describe._not_drained",
        lambda *_: "",
        all_of(
            trigger("evict"),
            any_pod(
                lambda each: each.webhook_until == NEVER and each.undeletable and is_evicted(each)
            ),
        ),
    ),
]
