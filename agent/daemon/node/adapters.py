"""The adapters for one layout of the node."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from ipaddress import ip_address

from agent.core.cover import SHORTEST_MOVE, Means
from agent.core.errors import HostError
from agent.core.layout import Layout
from agent.core.pods import Pod, Trait
from agent.core.settings import Settings
from agent.daemon.services import HostServices
from agent.drain.ports import KubeletLock, PodList, Ports
from agent.etcd.client import Etcd
from agent.host.etcd import find_etcd
from agent.host.kubelet.discovery import discover
from agent.host.kubelet.process import Kubelet
from agent.host.mounts.volumes import Volumes
from agent.host.network.routes import why_unreachable
from agent.kube.client import Client
from agent.kube.cluster import Cluster
from agent.kube.mover import Mover
from agent.kube.nodes import Nodes
from agent.kube.own_node import OwnNode
from agent.kube.shared import SharedState
from agent.runtime.containers import Containers


class Adapters:
    def __init__(self, host: HostServices, settings: Settings, layout: Layout) -> None:
        self.layout, paths = layout, host.paths
        self._paths, self._store = paths, host.store
        self.client = Client(layout, settings.node_name)
        self.cluster = Cluster(self.client)
        self.mover = Mover(self.client)
        self.shared = SharedState(self.client)
        self.nodes = Nodes(self.client)
        self.own_node = OwnNode(self.client)
        self.runtime = Containers(layout.runtime_socket, paths.cgroups, paths.proc)
        self.kubelet = Kubelet(paths, host.systemd, layout.kubelet_unit, layout.kubelet_cgroup)
        self.volumes = Volumes(paths, layout.kubelet_root)

    async def close(self) -> None:
        self.runtime.close()
        await self.client.close()

    async def why_unreachable(self) -> str | None:
        return await why_unreachable(self.client.address)

    def etcd(self, pods: Iterable[Pod]) -> list[Etcd]:
        """Each cluster that has a member here. Raises EtcdError if one cannot be asked."""
        known = self._store.load_etcd_urls()
        return [Etcd(each) for each in find_etcd(self._paths, self.layout, pods, known)]

    def ports(self, watch: PodList, host: HostServices, kubelet_lock: KubeletLock) -> Ports:
        return Ports(
            watch=watch,
            cluster=self.cluster,
            mover=self.mover,
            why_unreachable=self.why_unreachable,
            api_inside_kubelet=self.api_inside_kubelet,
            api_relay=self.api_relay,
            kubelet_lock=kubelet_lock,
            runtime=self.runtime,
            volumes=self.volumes,
            hooks=host.hooks,
            drain_log=host.drain_log,
        )

    def means(self, no_move: str) -> Means:
        can_freeze = self.kubelet.can_freeze() and self.kubelet.longest_freeze() >= SHORTEST_MOVE
        return Means(no_move, can_freeze, self.api_inside_kubelet())

    def api_inside_kubelet(self) -> bool:
        """Whether the way to the API server stops when the kubelet does, as on k3s."""
        return self._api_is_local and self.kubelet.is_all_in_one()

    def api_relay(self, pods: Iterable[Pod]) -> str | None:
        """The UID of the pod that relays the kubelet's API requests, as with Kubespray."""
        on_host = [pod.local_uid for pod in pods if Trait.HOST_NETWORK in pod.traits]
        relayed = on_host and self._api_is_local
        return self.runtime.cgroups.listener_on(self.client.port, on_host) if relayed else None

    @property
    def _api_is_local(self) -> bool:
        return bool(self.client.address and ip_address(self.client.address).is_loopback)


@contextlib.asynccontextmanager
async def visit(host: HostServices, settings: Settings) -> AsyncIterator[Adapters]:
    """Adapters for a command that works without the daemon. The bus is connected if it can be."""
    adapters = Adapters(host, settings, discover(host.paths, settings, host.store))
    try:
        with contextlib.suppress(HostError):
            await host.bus.connect()
        yield adapters
    finally:
        host.bus.close()
        await asyncio.gather(host.writer.flush(2), adapters.close())
