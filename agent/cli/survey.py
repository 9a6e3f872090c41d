"""Look at the live node once, for `plan`."""

import contextlib

from agent.cli.output import note
from agent.core.errors import ApiError, ContainerError, HostError
from agent.core.plan import Plan, make_plan
from agent.core.pods import Pod, join_pod_lists, with_api_relay
from agent.core.services import Service, can_overlap
from agent.core.settings import Settings
from agent.daemon.node.adapters import visit
from agent.daemon.services import HostServices
from agent.host.paths import Paths
from agent.kube.watch import list_pods


async def survey(paths: Paths, settings: Settings) -> tuple[Plan, list[Service]]:
    """The plan of a shutdown now, and the Services that an evicted pod could go on serving."""
    host, limit, failure = HostServices(paths), None, None
    pods, sandboxes = list[Pod](), list[Pod]()
    async with visit(host, settings) as adapters:
        with contextlib.suppress(HostError):
            limit = await host.logind.limit()
        try:
            pods, _ = await list_pods(adapters.client)
        except ApiError as error:
            failure = error
            with contextlib.suppress(HostError):
                pods = host.store.load_pods() or []
        try:
            sandboxes = await adapters.runtime.pods({pod.uid for pod in pods if not pod.static})
        except ContainerError as error:
            if failure and not pods:
                both = f"cannot list the pods: {failure.message}, and {error.message}"
                hint = f"{failure.hint} Away from a node, give a dump with --pods."
                raise ApiError(both, hint.strip()) from error
        pods = with_api_relay(join_pod_lists(pods, sandboxes), adapters.api_relay(pods))
        services: list[Service] = []
        if failure:
            note(f"using the saved list and the runtime's: {failure}")
        elif adapters.kubelet.can_pause():
            with contextlib.suppress(ApiError):  # a drain would then go without them too
                for namespace in {pod.namespace for pod in pods if can_overlap(pod)}:
                    services += await adapters.cluster.services(namespace)
        return make_plan(pods, settings, limit), services
