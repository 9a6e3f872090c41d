"""kubectl nodegrace pause, unpause and cancel, and the write to the policy that they share."""

import argparse
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from agent.core.errors import RefusalError
from agent.core.rolls import PAUSED, ROLL, is_paused
from agent.core.turns import POLICY, SETUP
from agent.plugin.display import say
from agent.plugin.kubectl import Kubectl

NOT_SET_UP = RefusalError("the cluster is not set up", f"Run '{SETUP}' once.")


def pause(kubectl: Kubectl, _arguments: argparse.Namespace) -> None:
    _read(kubectl)
    write_policy(kubectl, {PAUSED: "true"})
    say("Paused. No planned reboot begins, whether of a roll, of the timer or of root.")
    say("A node that is already evicting finishes. Go on with 'kubectl nodegrace unpause'.")


def unpause(kubectl: Kubectl, _arguments: argparse.Namespace) -> None:
    if is_paused(_read(kubectl)):
        write_policy(kubectl, {PAUSED: None})
        say("Planned reboots go on.")
    else:
        say("Planned reboots were not paused.")


def cancel(kubectl: Kubectl, _arguments: argparse.Namespace) -> None:
    if ROLL in (policy := _read(kubectl)):
        write_policy(kubectl, {ROLL: None})
        say("Removed the roll. Each node that is not going down yet is put back.")
    else:
        say("There is no roll to cancel.")
    if is_paused(policy):
        say("Planned reboots stay paused until 'kubectl nodegrace unpause'.")


def write_policy(kubectl: Kubectl, data: Mapping[str, str | None], version: str = "") -> None:
    """With `version`, it fails if the policy has changed since. None removes a key."""
    patch = {"metadata": {"resourceVersion": version} if version else {}, "data": data}
    with tempfile.TemporaryDirectory() as folder:  # a large roll would not fit on a command line
        (file := Path(folder, "patch.json")).write_text(json.dumps(patch))
        kubectl.run("patch", "configmap", POLICY, "--type=merge", f"--patch-file={file}")


def _read(kubectl: Kubectl) -> dict[str, str]:
    if not (policy := kubectl.config_map(POLICY)):
        raise NOT_SET_UP
    return policy.get("data") or {}
