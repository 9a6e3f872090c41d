"""The cluster as the plugin sees it: the Nodes, the lock and the policy. Raw JSON stops here."""

import contextlib
import enum
import functools
import queue
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from agent.core import flat
from agent.core.errors import ApiError
from agent.core.published import STATUS_MARK, STOPPED, Published
from agent.core.rolls import STOP_MARK, Stop
from agent.core.turns import LOCK, POLICY, Slot
from agent.plugin.kubectl import WATCH_LASTS, Kubectl

TICK, RETRY = 0.5, 2.0


class Agent(enum.StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    STALE = "stale"  # it last spoke in another boot, or its Node has fallen silent
    UNREADABLE = "unreadable"
    NONE = "none"


@dataclass(frozen=True)
class Node:
    name: str
    agent: Agent
    said: Published  # untrusted, and empty if there is no agent
    boot_id: str = ""  # as the kubelet has reported it
    ready: bool = True
    cordoned: bool = False

    @classmethod
    def parse(cls, item: Any) -> "Node":
        status, text = item.get("status", {}), _marks(item).get(STATUS_MARK)
        ready = {each["type"]: each["status"] for each in status.get("conditions") or []}.get(
            "Ready"
        )
        boot_id, said = status.get("nodeInfo", {}).get("bootID", ""), flat.decode(Published, text)
        # The boot's ID goes into a roll's entry, where a newline could name another node.
        if not (said and said.boot_id.replace("-", "").isalnum() and len(said.boot_id) <= 64):
            agent, said = Agent.NONE if text is None else Agent.UNREADABLE, Published()
        elif said.state == STOPPED:
            agent = Agent.STOPPED
        else:
            is_stale = ready == "Unknown" or boot_id not in ("", said.boot_id)
            agent = Agent.STALE if is_stale else Agent.RUNNING
        cordoned = bool(item.get("spec", {}).get("unschedulable"))
        return cls(item["metadata"]["name"], agent, said, boot_id, ready == "True", cordoned)


@dataclass
class Fleet:
    nodes: dict[str, Node] = field(default_factory=dict)
    selected: set[str] | None = None  # the names that match the selector, if there is one
    holders: dict[str, Slot] | None = None  # None if there is no lock
    stop: Stop | None = None
    policy: dict[str, str] | None = None
    policy_version: str = ""
    problem: str = ""  # why all this may be out of date

    @property
    def is_set_up(self) -> bool:
        return self.holders is not None and self.policy is not None

    def selection(self) -> list[Node]:
        names = self.nodes.keys() if self.selected is None else self.selected & self.nodes.keys()
        return [self.nodes[name] for name in sorted(names)]

    def note(self, item: Any, *, exists: bool = True) -> None:
        name, data = item["metadata"]["name"], item.get("data") or {}
        if item["kind"] == "Node" and exists:
            self.nodes[name] = Node.parse(item)
        elif item["kind"] == "Node":
            self.nodes.pop(name, None)
        elif name == POLICY:
            self.policy = data if exists else None
            self.policy_version = item["metadata"]["resourceVersion"]
        else:
            self.holders = (
                {key: Slot.decode(text) for key, text in data.items()} if exists else None
            )
            self.stop = flat.decode(Stop, _marks(item).get(STOP_MARK))

    def note_selected(self, item: Any, *, exists: bool = True) -> None:
        if self.selected is not None:
            (self.selected.add if exists else self.selected.discard)(item["metadata"]["name"])


def read_fleet(kubectl: Kubectl, selector: str | None = None) -> Fleet:
    """Every Node is read even with a selector, since a roll's progress depends on them all."""
    fleet = Fleet()
    if selector:
        names = kubectl.run("get", "nodes", f"--selector={selector}", "--output=name").split()
        fleet.selected = {name.removeprefix("node/") for name in names}
    for item in kubectl.get("nodes") + kubectl.get("configmap", LOCK, POLICY):
        fleet.note(item)
    return fleet


def watch_fleet(
    kubectl: Kubectl, fleet: Fleet, selector: str | None = None
) -> Generator[Fleet, None, None]:
    """Yield the fleet twice a second, starting from this one. It outlasts a lost API server."""
    while True:
        if not fleet.problem:
            yield from _until_a_watch_ends(kubectl, fleet, selector)
        time.sleep(RETRY)
        try:
            fleet = read_fleet(kubectl, selector)
        except ApiError as error:
            fleet.problem = error.message
            yield fleet


def _until_a_watch_ends(kubectl: Kubectl, fleet: Fleet, selector: str | None) -> Iterator[Fleet]:
    watches = {
        ("nodes",): fleet.note,
        ("configmap", f"--field-selector=metadata.name={LOCK}"): fleet.note,
        ("configmap", f"--field-selector=metadata.name={POLICY}"): fleet.note,
    }
    if selector:
        watches["nodes", f"--selector={selector}"] = fleet.note_selected
    events: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
    yield fleet
    with contextlib.ExitStack() as stack:
        for arguments, note in watches.items():
            on_event = functools.partial(lambda note, event: events.put((note, event)), note)
            stack.enter_context(kubectl.watching(arguments, on_event))
        ends_at = time.monotonic() + WATCH_LASTS
        while time.monotonic() < ends_at:
            time.sleep(TICK)
            for note, event in (events.get() for _ in range(events.qsize())):
                if not event or event["type"] == "ERROR":
                    return
                note(event["object"], exists=event["type"] != "DELETED")
            yield fleet


def _marks(item: Any) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}
