"""A step that stops pods in place ends only once their persistent volumes are unmounted."""

from agent.system.events import Kind
from tests.unit.simulation.promises import clock, faults, standing
from tests.unit.simulation.promises.verdict import require
from tests.unit.simulation.scenario import NEVER


def _stopped_in_place(evidence):
    """For each pod with a volume that the agent stopped: its first signal, and when it ended."""
    for name, tenant in evidence.tenants.items():
        signals = evidence.happenings("hook", "term", "kill", pod=name)
        exits = evidence.happenings("exit", pod=name)
        if not (tenant.pod.persistent and signals and len(exits) == len(tenant.containers)):
            continue
        # After a freeze that ends, the unmount is the kubelet's, which promise 8 covers.
        finished_at = standing.finished_at(evidence, signals[0].at)
        silences = faults.kubelet_silences(evidence)
        if any(begins <= signals[0].at and finished_at <= ends for begins, ends in silences):
            yield signals[0], exits[-1].at


def a_volume_is_unmounted_before_the_next_step(evidence):
    """The next step may stop the volume's driver, or the network to its storage."""
    for began, ended_at in _stopped_in_place(evidence):
        tenant = evidence.tenants[began.pod]
        due_at = ended_at + tenant.unmount_takes
        shares = clock.shares(evidence, began.pod, began, ended_at)
        if not shares or not all(due_at < share.ends_at for share in shares):
            continue
        goes_on = evidence.entries(Kind.STEP_STARTED, Kind.DRAIN_FINISHED)
        # The pod's own step can open in the very instant in which the pod exits.
        later = (entry["at"] for entry in goes_on if entry["at"] > began.at)
        next_at = min((at for at in later if at >= ended_at), default=NEVER)
        same_drain = all(share.allowance.until > next_at for share in shares)
        if same_drain and next_at < standing.undone_at(evidence, began.at):
            yield require(
                evidence.first("unmount", pod=began.pod) <= next_at,
                f"the drain went on at {next_at:.2f}, with the volume of {began.pod} mounted",
                _excuse(evidence, tenant, began.at, next_at),
            )


def _excuse(evidence, tenant, since, until):
    if tenant.unmount_raises:
        return "the unmount failed"
    is_hidden = not evidence.scenario.processes_visible
    if is_hidden and faults.runtime_fails(evidence, tenant, since, until):
        return "only the runtime could show that the pod had ended, and it failed"
    if faults.overlap(faults.freezes(evidence), since, until):
        return "the agent was frozen in the pod's turn"
    return faults.shut_down_by_kubelet(evidence, tenant.pod.name)


CHECKS = (a_volume_is_unmounted_before_the_next_step,)
