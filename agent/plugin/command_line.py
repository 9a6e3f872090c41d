"""The plugin's commands and their flags."""

import argparse
from collections.abc import Sequence
from typing import Any

from agent import __version__
from agent.core.policy import MOST_NODES, SHARES, Share
from agent.core.tasks import add_task_options
from agent.plugin import aside, control, setup, show_history, start, status

_PASSED_ON = {
    "kubeconfig": "FILE",
    "context": "NAME",
    "cluster": "NAME",
    "user": "NAME",
    "server": "URL",
    "as": "USER",
    "as-group": "GROUP",
    "request-timeout": "DURATION",
}


def parser() -> argparse.ArgumentParser:
    about = "See a cluster's nodes, and reboot or upgrade them in turn."
    top = argparse.ArgumentParser(prog="kubectl nodegrace", description=about)
    top.add_argument("--version", action="version", version=f"nodegrace {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_add_setup, _add_status, _add_reboot, _add_run, _add_controls, _add_setting_aside):
        add(commands)
    for each in (top, *commands.choices.values()):
        group = each.add_argument_group("as for kubectl")
        for name, value in _PASSED_ON.items():
            # With no default, one that is given before the command is kept.
            options: Any = {"action": "append", "default": argparse.SUPPRESS}
            group.add_argument(f"--{name}", dest=f"--{name}", metavar=value, **options)
    return top


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """argparse leaves over the nodes that follow a flag, as in `run TASK --param K=V NODE`."""
    top = parser()
    arguments, rest = top.parse_known_args(argv)
    if rest and ("nodes" not in arguments or any(word.startswith("-") for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.nodes += rest
    return arguments


def _add_setup(commands: Any) -> None:
    about = (
        "Set the cluster up. Running it again is safe: it keeps the slots, the pause and the roll."
    )
    summary = "add the lock, the policy and the nodes' rights"
    command = commands.add_parser("setup", help=summary, description=about)
    command.set_defaults(run=setup.run)
    most = "how many nodes may be away at once, such as 3 or 10%% (default: as it is, or 1)"
    command.add_argument("--max-unavailable", type=_share, metavar="N|N%", help=most)
    soak = "how long a node has to stay well before the next goes (default: as it is, or 30s)"
    command.add_argument("--soak", metavar="DURATION", help=soak)
    window = "when rolls and the timer may begin a reboot, such as 'Sat 01:00-05:00 UTC'; or none"
    command.add_argument("--window", help=window)
    moves = "let nodes move pods, so that no request through an ingress fails"
    command.add_argument("--allow-moves", action="store_true", help=moves)
    what = command.add_mutually_exclusive_group()
    what.add_argument("--print", action="store_true", help="only print the manifest, for GitOps")
    what.add_argument("--remove", action="store_true", help="undo it, unless a slot is held")


def _add_status(commands: Any) -> None:
    about = "Show the policy, the slots, the roll, and what each node's agent has published."
    command = commands.add_parser("status", help="show every node's state", description=about)
    command.set_defaults(run=status.run)
    command.add_argument("-l", "--selector", help="show only the Nodes with these labels")
    _add_output(command)
    command.add_argument("-w", "--watch", action="store_true", help="keep showing changes")
    about = "Show the last ten rolls: who asked and why, and what became of each node."
    command = commands.add_parser("history", help="show the last ten rolls", description=about)
    command.set_defaults(run=show_history.run)
    _add_output(command)


def _add_reboot(commands: Any) -> None:
    about = (
        "Start a roll, in which the nodes take turns to reboot, and follow it. The agents run it, "
        "so it goes on if you leave. It stops at the first node that gives up or does not recover."
    )
    command = commands.add_parser("reboot", help="reboot nodes in turn", description=about)
    command.set_defaults(task=None)
    _add_roll_options(command)


def _add_run(commands: Any) -> None:
    about = (
        "Start a roll in which each node is drained, and runs a task that root has installed in "
        "/etc/nodegrace/tasks. It stops at the first node that fails."
    )
    command = commands.add_parser("run", help="run a task on nodes in turn", description=about)
    add_task_options(command)
    _add_roll_options(command)


def _add_roll_options(command: Any) -> None:
    command.set_defaults(run=start.run)
    command.add_argument("nodes", nargs="*", metavar="NODE", help="take these, in this order")
    command.add_argument("-l", "--selector", help="take the Nodes with these labels")
    for flag, summary in {
        "--all": "take every node",
        "--remaining": "take the nodes that the last roll has left",
        "--if-required": "leave a node alone unless an update is waiting for a reboot",
        "--keep-going": "go on past a node that will not drain, but never one that stays down",
        "--kexec": "skip the firmware, which some network cards and GPUs do not survive",
        "--dry-run": "only ask each agent what would stand in the way, and what would be lost",
    }.items():
        command.add_argument(flag, action="store_true", help=summary)
    for flag, summary in {
        "--soak": "how long a node has to stay well before the next goes (default: the policy's)",
        "--boot-timeout": "how long a node has to come back (default: 15m)",
        "--expires": "when the roll ends at the latest (default: 7d)",
    }.items():
        command.add_argument(flag, metavar="DURATION", help=summary)
    window = "when a turn may begin, such as 'Mon..Fri 23:00-05:00 UTC' (default: the policy's)"
    command.add_argument("--window", help=window)
    canary = "how many workers go first, each alone (default: 1)"
    command.add_argument("--canary", type=_canaries, default=1, metavar="N", help=canary)
    when = "when the control plane goes (default: last, but first for kubernetes-upgrade)"
    command.add_argument("--control-plane", choices=("first", "last"), help=when)
    _add_output(command)
    _add_turn_options(command)


def _add_controls(commands: Any) -> None:
    for name, run, summary in (
        ("pause", control.pause, "let no planned reboot begin, of a roll or of the timer"),
        ("unpause", control.unpause, "let planned reboots go on"),
        ("cancel", control.cancel, "end the roll, and put back the nodes that are not going down"),
    ):
        commands.add_parser(name, help=summary, description=summary).set_defaults(run=run)
    _add_for_nodes(commands, "skip", "let the roll go on without these nodes", run=control.skip)


def _add_setting_aside(commands: Any) -> None:
    for name, summary in {
        "drain": "empty nodes in turn, and set them aside: no other node waits for them",
        "poweroff": "drain nodes in turn, power them off, and set them aside",
    }.items():
        defaults = {"run": aside.set_aside, "power_off": name == "poweroff"}
        _add_turn_options(_add_for_nodes(commands, name, summary, **defaults))
    _add_for_nodes(commands, "resume", "take back nodes that are set aside", run=aside.resume)


def _add_for_nodes(commands: Any, name: str, summary: str, **defaults: object) -> Any:
    command = commands.add_parser(name, help=summary, description=summary)
    command.set_defaults(**defaults)
    command.add_argument("nodes", nargs="+", metavar="NODE")
    return command


def _add_output(command: Any) -> None:
    command.add_argument("-o", "--output", choices=("table", "json"), default="table")


def _add_turn_options(command: Any) -> None:
    command.add_argument("--reason", metavar="TEXT", help="for status, Events, journals and hooks")
    each = "a node gives up this long after it gets its slot (default: 1h)"
    command.add_argument("--deadline", metavar="DURATION", help=each)
    # These are spelt out, since an optional value would swallow a node's name.
    follows = "follow it to its end (the default)"
    command.add_argument("--wait", "--wait=true", action="store_true", default=True, help=follows)
    command.add_argument("--wait=false", action="store_false", dest="wait", help="only start it")


def _share(given: str) -> Share:
    if not (share := Share.parse(given)):
        raise argparse.ArgumentTypeError(f"write {SHARES}")
    return share


def _canaries(given: str) -> int:
    if not (given.isascii() and given.isdecimal() and len(given) < 5 and int(given) <= MOST_NODES):
        raise argparse.ArgumentTypeError(f"write a whole number from 0 to {MOST_NODES}")
    return int(given)


def flags_for_kubectl(arguments: argparse.Namespace) -> list[str]:
    given = vars(arguments)
    return [f"--{name}={value}" for name in _PASSED_ON for value in given.get(f"--{name}", ())]
