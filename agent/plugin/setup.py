"""kubectl nodegrace setup"""

import argparse
import functools
import json
from importlib import resources

from agent.core.errors import InputError, RefusalError
from agent.core.text import count, printable, some_of
from agent.core.turns import LOCK, MAX_UNAVAILABLE, NAMESPACE, POLICY, how_to_free, max_unavailable
from agent.plugin import grant
from agent.plugin.kubectl import Kubectl

GRANTS = f"""\
Every node (the group system:nodes) may now:
  read, watch and change the ConfigMap {NAMESPACE}/{LOCK}
  read and watch, but not change, the ConfigMap {NAMESPACE}/{POLICY}
  read every Node
Nothing runs in the cluster. A node that is compromised could hold up planned reboots, stop a
roll, or free a slot early. It could not start one."""


def run(kubectl: Kubectl, arguments: argparse.Namespace) -> None:
    if arguments.print:
        print(manifest(arguments.max_unavailable), end="")
        print(f"---\n{grant.manifest()}" * arguments.allow_moves, end="")
    elif not arguments.remove:
        _set_up(kubectl, arguments.max_unavailable)
        if arguments.allow_moves:
            grant.allow(kubectl, functools.partial(_apply, kubectl))
    elif arguments.max_unavailable:
        raise InputError("--remove takes no --max-unavailable")
    else:
        if not arguments.allow_moves:
            _remove(kubectl)
        _remove_grant(kubectl)


def manifest(most: int | None = None) -> str:
    text = resources.files("agent.plugin").joinpath("setup.yaml").read_text("utf-8")
    policy = f"  name: {POLICY}\n"
    return (
        text.replace(policy, f'{policy}data:\n  {MAX_UNAVAILABLE}: "{most}"\n', 1) if most else text
    )


def _apply(kubectl: Kubectl, text: str) -> None:
    # An apply leaves alone what the manifest does not name: the slots, and the policy's values.
    flags = "--server-side", "--force-conflicts", "--field-manager=nodegrace-setup", "--filename=-"
    print(kubectl.run("apply", *flags, given=text), end="")


def _set_up(kubectl: Kubectl, most: int | None) -> None:
    _apply(kubectl, manifest())
    if most:
        patch = json.dumps({"data": {MAX_UNAVAILABLE: str(most)}})
        kubectl.run("patch", "configmap", POLICY, "--type=merge", f"--patch={patch}")
    print(GRANTS)
    if holders := sorted(kubectl.config_map(LOCK).get("data") or {}):
        print(printable(f"Kept the slots of {some_of(holders)}."))
    allowed = max_unavailable(None, kubectl.config_map(POLICY).get("data") or {})
    print(f"Planned reboots now take {count(allowed, 'node')} at a time.")


def _remove(kubectl: Kubectl) -> None:
    if holders := sorted((kubectl.config_map(LOCK) or {}).get("data") or {}):
        message = f"nothing was removed, since a slot is held by {some_of(holders)}"
        raise RefusalError(message, f"Wait until it is back. {how_to_free(holders[0])}")
    # A node that takes a slot just now misses the lock at its last look, and does not reboot.
    kubectl.run("delete", "--ignore-not-found", "--filename=-", given=manifest())
    print("Removed the lock, the policy and the nodes' rights. Unattended reboots now refuse.")


def _remove_grant(kubectl: Kubectl) -> None:
    still_out = grant.remove(kubectl)
    print("Nodes may not move pods.")
    if still_out:
        message = f"no ReplicaSet has taken back {', '.join(still_out)}"
        raise RefusalError(message, "If a pod's Deployment has gone, delete the pod.")
