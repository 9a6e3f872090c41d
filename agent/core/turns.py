"""The rules by which nodes take turns to reboot."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from agent.core.errors import InputError
from agent.core.obstacles import Obstacle
from agent.core.text import count

NAMESPACE, LOCK, POLICY = "kube-system", "nodegrace-reboot-lock", "nodegrace-policy"
MAX_UNAVAILABLE, MOST_NODES = "maxUnavailable", 5000
SETUP = "kubectl nodegrace setup"
HOW_TO_SET_UP = f"Run '{SETUP}' once, or 'kubectl apply -f /usr/share/nodegrace/reboot-lock.yaml'."
_HOUR, _DAY = 3600, 86400


@dataclass(frozen=True)
class Slot:
    """A holder describes itself, so that the nodes that wait need not read its Node."""

    since: float = 0  # since the epoch; 0 for a key that a person wrote
    boot_id: str = ""
    zone: str = ""
    control_plane: bool = False

    def encode(self) -> str:
        fields = {"since": self.since, "bootId": self.boot_id}
        return json.dumps({**fields, "zone": self.zone, "controlPlane": self.control_plane})

    @classmethod
    def decode(cls, text: str) -> "Slot":
        """Whatever a person has written there still counts as a slot that is held."""
        try:
            fields = json.loads(text)
            place = str(fields.get("zone", "")), bool(fields.get("controlPlane"))
            return cls(max(0, float(int(fields["since"]))), str(fields["bootId"]), *place)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            return cls()


@dataclass(frozen=True)
class NodeHealth:
    ready: bool
    control_plane: bool = False


def max_unavailable(own_setting: int | None, policy: Mapping[str, str]) -> int:
    """The lower of the node's and the policy's, or 1. Raises InputError if the policy's is bad."""
    if (given := policy.get(MAX_UNAVAILABLE)) is None:
        return own_setting or 1
    if not (re.fullmatch(r"[0-9]{1,4}", given.strip()) and 0 < int(given) <= MOST_NODES):
        wanted = f"a whole number from 1 to {MOST_NODES}"
        message = f"{MAX_UNAVAILABLE} in the ConfigMap {POLICY} is {given[:40]!r}, not {wanted}"
        raise InputError(message, f"Set it with '{SETUP} --max-unavailable 1'.")
    return min(int(given), own_setting or MOST_NODES)


def nodes_in_the_way(
    own: Slot, rivals: Mapping[str, Slot], others: Mapping[str, NodeHealth], most: int
) -> list[Obstacle]:
    """Why the node that `own` describes cannot go now. `rivals` hold slots already."""
    down = sorted(name for name, node in others.items() if not node.ready and name not in rivals)
    is_full = len(rivals) + len(down) >= most
    found = []
    for name, slot in sorted(rivals.items(), key=lambda item: (item[1].since, item[0])):
        control_plane = slot.control_plane or (name in others and others[name].control_plane)
        if is_full:
            rule = "" if slot.since else " (a key that no agent wrote)"
        elif own.control_plane or control_plane:
            rule = " (control-plane nodes go alone)"
        elif own.zone != slot.zone:
            rule = " (nodes that go together share a zone)"
        else:
            continue
        what = f"a reboot slot, held by {name}{held_for(slot.since, own.since)}{rule}"
        found.append(Obstacle("slot", what, how_to_free(name)))
    remedy = "Mend that Node or delete it, or reboot with --now."
    return found + [
        Obstacle("node", f"the Node {name} to be Ready", remedy)
        for name in down
        if is_full or (own.control_plane and others[name].control_plane)
    ]


def held_for(since: float, at: float) -> str:
    """A slot's age, once it is an hour old. It is coarse, so that a message seldom changes."""
    if not since or (age := at - since) < _HOUR:
        return ""
    length, unit = (_DAY, "day") if age >= _DAY else (_HOUR, "hour")
    return f" for {count(int(age // length), unit)}"


def how_to_free(node: str) -> str:
    patch = shlex.quote(json.dumps({"data": {node: None}}, separators=(",", ":")))
    command = f"kubectl -n {NAMESPACE} patch configmap {LOCK} --type merge -p {patch}"
    return f"If {node} will not recover, free its slot ({command})."
