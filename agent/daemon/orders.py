"""What root can ask of the agent. Each method makes a request, or says why it will not."""

from dataclasses import replace

from agent.core.errors import ApiError, HostError
from agent.core.phases import DEFAULT_PATIENCE, Action, DrainRequest, Intent, Phase, Trigger
from agent.daemon.coordinator import DrainCoordinator
from agent.daemon.inventory import Inventory
from agent.daemon.readiness import not_ready
from agent.daemon.slot_keeper import SlotKeeper
from agent.daemon.watcher import ShutdownWatcher
from agent.host.systemd.agent_interface import RESUME_WAIT
from agent.kube.slots import NoLockError
from agent.system.waiting import now, until_deadline

_LOCK_LOOK = 5.0


class Orders:
    def __init__(
        self,
        coordinator: DrainCoordinator,
        watcher: ShutdownWatcher,
        inventory: Inventory,
        slots: SlotKeeper,
        boot_id: str,
    ) -> None:
        self._coordinator, self._watcher, self._inventory = coordinator, watcher, inventory
        self._slots, self._boot_id = slots, boot_id
        self._expected: tuple[Intent, float, float] | None = None  # and its limit, and until when
        self._resumes = 0

    def request_for_shutdown(self) -> DrainRequest:
        """For logind's signal, which may be the answer to `reboot --now`."""
        expected, self._expected = self._expected, None
        if not expected or now() > expected[2]:
            return DrainRequest(Trigger.LOGIND, limit=self._watcher.limit)
        return DrainRequest(
            Trigger.LOGIND, True, min(self._watcher.limit, expected[1]), expected[0]
        )

    def drain(self, intent: Intent, deadline: float | None, *, whole: bool) -> None:
        drain = self._coordinator.active
        self._require_draining()
        if not whole and not self._coordinator.settings.evict:
            raise HostError("with evict: false there is nothing to evict", "Use --all.")
        if intent.keep_budgets and whole:
            raise HostError("a drain cannot both keep the budgets and stop every pod")
        if intent.keep_budgets and not (drain and drain.whole):
            self._plan(intent, deadline)
            return
        if drain and drain.patient and drain.intent.action:
            hint = "Cancel it first with 'nodegrace resume'."
            raise HostError(f"a planned {drain.intent.action} is under way", hint)
        self._coordinator.request(DrainRequest(Trigger.MANUAL, whole, deadline, intent))

    async def shut_down(self, intent: Intent, deadline: float | None, *, at_once: bool) -> None:
        if not at_once:
            self._require_draining()
            resumes = self._resumes
            await self._require_lock(intent)
            if self._resumes != resumes:  # the later call wins, however slow the API server is
                raise HostError("root asked to resume before it could begin")
        drain = self._coordinator.active
        if drain and drain.shutting_down:
            limit = deadline if at_once else None
            self._coordinator.request(DrainRequest(Trigger.MANUAL, True, limit))
        elif at_once or (drain and drain.whole):  # with every pod stopped, nothing is left to spare
            limit = (deadline if at_once else None) or DEFAULT_PATIENCE
            self._expected = intent, limit, now() + RESUME_WAIT
            try:
                await self._watcher.shut_down(intent.action or Action.REBOOT)
            except HostError:
                self._expected = None
                raise
        else:
            self._plan(replace(intent, keep_budgets=True), deadline)

    async def resume(self) -> str:
        coordinator = self._coordinator
        drain, cordoned = coordinator.active, coordinator.stays_cordoned
        if drain and drain.shutting_down:
            raise HostError("the host is shutting down", "Cancel that with 'shutdown -c'.")
        self._resumes += 1
        coordinator.undo_all("root asked to resume")
        await coordinator.wait_until_restored(RESUME_WAIT)
        return "The node is back in service" if drain or cordoned else "There is no drain to undo"

    async def pending(self, *, pods: bool) -> list[str]:
        """What keeps the node from being back. With `pods`, the Node and its pods count too."""
        coordinator = self._coordinator
        if drain := coordinator.active:
            return [f"the {drain.cause} that is under way"]
        found = await not_ready(self._inventory, self._boot_id) if pods else []
        if not coordinator.restored.is_set():
            found.append("the cordon to be lifted")
        if self._slots.own and not coordinator.stays_cordoned:
            found.append("the reboot slot to be given back")
        return found

    def _plan(self, intent: Intent, deadline: float | None) -> None:
        """A second such request takes over from the first, and keeps what that asked for."""
        limit, drain = deadline or DEFAULT_PATIENCE, self._coordinator.active
        if drain and drain.patient and (drain.intent.action or drain.phase is not Phase.DRAINED):
            limit = min(limit, max(1, drain.gives_up_at - now()))
            if not intent.action:
                intent = replace(intent, in_place=drain.intent.in_place)
        self._coordinator.request(DrainRequest(Trigger.MANUAL, False, limit, intent))

    def _require_draining(self) -> None:
        if not self._coordinator.settings.enabled:
            raise HostError("draining is off", "Set shutdownGracePeriod, and reload the agent.")

    async def _require_lock(self, intent: Intent) -> None:
        if self._coordinator.settings.max_unavailable and not intent.in_place:
            try:
                await until_deadline(now() + _LOCK_LOOK, self._slots.look())
            except NoLockError:
                raise
            except ApiError:
                return  # the request waits for the API server
