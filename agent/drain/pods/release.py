"""Free what a stopped pod still occupies, so that its successor can start on another node.

That is its mounts, its volumes' entries in the Node's `volumesInUse`, its Job's wait for an exit
status, and its own object.
"""

import asyncio
import contextlib
from collections.abc import Sequence

from agent.core.errors import ApiError, ContainerError, HostError, suppress_status
from agent.core.plan import Step
from agent.core.pod_entry import PodEntry, PodOutcome
from agent.core.pods import CSI_VOLUME, Pod
from agent.core.text import some_of
from agent.drain.context import Drain, PodTermination
from agent.system.events import Kind, log
from agent.system.waiting import now, until_deadline

KUBELET_REPORTS = 15.0  # a healthy kubelet updates the Node every 10 s
_MOUNT_POLL = 0.1
_NODE_POLL = 0.5


async def unmount_volumes(task: PodTermination) -> bool:
    """Return False to leave this to the in-place phase. A stuck volume only gets a warning."""
    drain, window, volumes = task.drain, task.window, task.drain.ports.volumes
    if not task.pod.persistent or task.entry.volume_stuck:
        return True
    try:
        if not await volumes.mounted(task.pod):
            return True
        if drain.kubelet_is_working:  # its unmount goes through the storage driver
            if drain.state.stops_all_pods and window.is_nearly_over(now()):
                return False  # the kubelet has had no time to unmount, so nothing is stuck yet
            unmounted = await until_deadline(window.kill_at, _unmounted_by_kubelet(task))
            kubelet_hangs = any(entry.kubelet_overdue for entry in drain.record.pods.values())
            if drain.state.stops_all_pods and kubelet_hangs and not unmounted:
                window.charge_time(now() - window.opened_at)
                return False  # the kubelet may never have tried
        else:
            await _unmount(drain, task.pod, window.unmount_by(now()))
        window.charge_time(now() - window.opened_at)
        if stuck := await volumes.mounted(task.pod):
            raise HostError(", ".join(stuck))
    except (HostError, OSError) as error:
        _note_as_stuck(drain, task.entry, error)
    return True


async def unmount_unlisted(drain: Drain, entry: PodEntry, until: float) -> None:
    """Unmount for a pod that has ended, and that a restarted agent has in none of its steps."""
    pod, volumes = drain.pod_of(entry), drain.ports.volumes
    try:
        if await volumes.mounted(pod):
            await _unmount(drain, pod, until)
            if stuck := await volumes.mounted(pod):
                raise HostError(", ".join(stuck))
            remove_evicted_object(drain, entry)
    except (HostError, OSError) as error:
        _note_as_stuck(drain, entry, error)


async def _unmount(drain: Drain, pod: Pod, until: float) -> None:
    drain.state.unmounted = True
    drain.save()
    await drain.ports.volumes.unmount(pod, until - now())


def _note_as_stuck(drain: Drain, entry: PodEntry, error: Exception) -> None:
    entry.volume_stuck = True
    drain.save(entry)
    message = f"{entry.ref}: leaving a volume mounted: {error}"
    log.warning(message, kind=Kind.VOLUME_STUCK, pod=entry.ref)


async def _unmounted_by_kubelet(task: PodTermination) -> None:
    while await task.drain.ports.volumes.mounted(task.pod):
        await asyncio.sleep(_MOUNT_POLL)


async def wait_for_kubelet_reports(drain: Drain, pending: Sequence[Step], until: float) -> None:
    """Let the kubelet tell the cluster what only it can, of the pods that have been evicted.

    A volume in `volumesInUse` cannot attach elsewhere for six minutes, and a Job whose pod has no
    exit status cannot tell success from failure. A device's claim is released by then too.
    """
    ended = {uid for uid, entry in drain.record.pods.items() if entry.ended_at}
    running = (pod for step in pending for pod in step.pods if pod.local_uid not in ended)
    writers = (pod for pod in running if pod.persistent)
    shared = {volume for pod in writers for volume in drain.ports.volumes.attachments(pod)}
    evicted = [
        entry
        for entry in drain.record.pods.values()
        if entry.deleted and entry.outcome is not PodOutcome.UNKNOWN and not entry.volume_stuck
    ]
    # A kubelet that did not end a pod may never report on it, so those get only a short wait.
    dependable = [entry for entry in evicted if not entry.kubelet_overdue]
    brief = min(until, now() + KUBELET_REPORTS)

    def volumes_of(entries: list[PodEntry]) -> set[str]:
        return {volume for entry in entries for volume in entry.volumes} - shared

    with contextlib.suppress(ApiError):
        volumes = volumes_of(evicted) | _volumes_of_no_pod(drain)
        if await _unreported(drain, evicted, volumes, brief):
            await _unreported(drain, dependable, volumes_of(dependable), until)
            if missing := await _unreported(drain, evicted, volumes, now()):
                log.warning(
                    f"The kubelet has not released {some_of(missing)}, so a successor may be slow",
                    kind=Kind.VOLUME_STUCK,
                )


def _volumes_of_no_pod(drain: Drain) -> set[str]:
    """Those of pods that left just before this drain, as with `kubectl drain` and a reboot."""
    in_use = {v for v in drain.ports.cluster.volumes_last_in_use if v.startswith(CSI_VOLUME)}
    if not (in_use and drain.settings.evict and drain.ports.watch.live):
        return set()
    known = {volume for entry in drain.record.pods.values() for volume in entry.volumes}
    for pod in (pod for pod in drain.ports.watch.pods.values() if pod.persistent):
        names, status = drain.ports.volumes.attachments(pod), pod.status
        if not (names or status.ready or status.terminating or status.finished):
            return set()  # it may be starting, and nothing shows yet which volumes are its own
        known.update(names)
    return in_use - known


async def _unreported(
    drain: Drain, entries: list[PodEntry], awaited: set[str], until: float
) -> list[str]:
    """The volumes and pods that the kubelet has still not reported on at `until`."""
    volumes = awaited - drain.released

    def unfinished() -> list[str]:
        pods = (drain.ports.watch.pods.get(entry.uid) for entry in entries)
        return [
            pod.ref for pod in pods if pod and pod.needs_final_status and not pod.status.finished
        ]

    async def poll() -> None:
        while volumes or unfinished():
            # This is asked for pods too, since a watch can be silent on a server that is lost.
            in_use = await drain.api.call(drain.ports.cluster.volumes_in_use)
            drain.released |= volumes - in_use
            volumes.intersection_update(in_use)
            await asyncio.sleep(_NODE_POLL if volumes or unfinished() else 0)

    if now() < until:
        await until_deadline(until, poll())
    return [*sorted(volumes), *unfinished()]


def remove_evicted_object(drain: Drain, entry: PodEntry) -> None:
    """Remove it in the stopped kubelet's place, since a StatefulSet's successor waits for that."""
    pod = drain.ports.watch.pods.get(entry.uid)
    stopped = entry.ended_at and entry.outcome is not PodOutcome.UNKNOWN and not entry.volume_stuck
    # The answer to its eviction may have been lost, or an earlier drain may have evicted it.
    if not (pod and pod.replaceable and (entry.deleted or pod.status.terminating) and stopped):
        return
    if pod.has_claims and not pod.status.finished:
        # Its devices would go to another pod before their driver has released them.
        entry.add_remark("its object is left until the kubelet has released its device claims")
        drain.save(entry)
        return

    async def remove() -> None:
        # The kubelet may have removed it meanwhile, and a node is then told 403.
        with suppress_status(403):
            await drain.ports.cluster.delete(pod, 0)

    async def check_and_remove() -> None:
        with contextlib.suppress(ContainerError, HostError):
            mounted = pod.persistent and await drain.ports.volumes.mounted(pod)
            if not mounted and not await drain.ports.runtime.running(pod):
                drain.api.update("remove an evicted pod", remove)

    drain.background.start("check on an evicted pod", check_and_remove())
