"""Remove an evicted pod's object, which can block its successor, sooner than the kubelet would."""

import contextlib

from agent.core.errors import ApiError, ContainerError
from agent.core.pods import Pod
from agent.drain.context import Context
from agent.drain.waiting import by, first


async def hand_over(drain: Context, pod: Pod) -> None:
    """For a pod whose containers have exited, and whose volumes are unmounted."""
    # Under a live kubelet another container may be about to start, unless it says otherwise.
    await first(_reported(drain, pod), drain.kubelet_stopped.wait())
    # The kubelet may have removed it meanwhile, and then the answer is a refusal.
    with contextlib.suppress(ContainerError, ApiError):
        if not await drain.ports.runtime.running(pod) and pod.uid in drain.ports.watch.pods:
            await drain.api.call(drain.ports.cluster.delete(pod, 0))


async def wait_for_jobs(drain: Context, until: float) -> None:
    """A Job needs its pod's exit status, which only the kubelet can report."""

    async def reported() -> None:
        for uid, entry in list(drain.record.pods.items()):
            pod = drain.ports.watch.pods.get(uid)
            if pod and pod.controller == "Job" and entry.deleted:
                await drain.api.call(_reported(drain, pod))

    with contextlib.suppress(ApiError):
        await by(until, reported())


async def _reported(drain: Context, pod: Pod) -> None:
    watch = drain.ports.watch
    while (current := watch.pods.get(pod.uid)) and not current.status.finished:
        await watch.changed(pod.uid)
