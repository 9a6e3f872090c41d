"""Put the node back with no daemon: before the package goes, or when the agent refuses to start."""

import contextlib

from agent.core.errors import ApiError
from agent.core.record import Result
from agent.core.settings import Settings
from agent.daemon.node.adapters import visit
from agent.daemon.returning.way_back import WayBack
from agent.daemon.services import HostServices
from agent.kube.slots import Slots
from agent.system.waiting import now, until_deadline

API_WAIT = 10.0


async def return_without_daemon(host: HostServices, settings: Settings, *, resume: bool) -> None:
    """With `resume`, it lifts a cordon that was asked to stay too."""
    async with visit(host, settings) as adapters:
        way_back, last = WayBack(host, lambda: adapters), host.store.load_last_report()
        record = way_back.find_drain(last)
        if resume:
            way_back.drop_holds(record or last)
        if record:
            record.state.begin_return(Result.CANCELLED)
            await way_back.restore_host(record)
            await way_back.run_hooks(record, settings)
            if record.state.intent.action and record.state.boot_id == host.boot_id:
                with contextlib.suppress(ApiError):  # docs/reboots.md says how to free it by hand
                    await until_deadline(now() + 5, Slots(adapters.client).give_back(lambda: True))
        has_joined = adapters.layout.kubeconfig
        if has_joined and not await until_deadline(now() + API_WAIT, way_back.restore_node()):
            hint = "If the node is still cordoned, run 'kubectl uncordon' for it."
            raise ApiError("the API server did not answer, so the Node is as it was", hint)
