"""The plugin's command line."""

import argparse
import gc
import io
import signal
import sys
from collections.abc import Sequence
from typing import Any

from agent import __version__
from agent.core.errors import NodegraceError
from agent.core.turns import MOST_NODES
from agent.plugin import policy, reboot, setup, status
from agent.plugin.display import warn
from agent.plugin.kubectl import Kubectl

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
    about = "See a cluster's nodes, and reboot them in turn."
    top = argparse.ArgumentParser(prog="kubectl nodegrace", description=about)
    top.add_argument("--version", action="version", version=f"nodegrace {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    command = commands.add_parser(
        "setup",
        help="add the lock, the policy and the nodes' rights",
        description="Set the cluster up. Running it again is safe, and keeps slots that are held.",
    )
    command.set_defaults(run=setup.run)
    most = "how many nodes may be away at once (default: as it is, or 1)"
    command.add_argument("--max-unavailable", type=_number_of_nodes, metavar="N", help=most)
    moves = "let nodes move pods, so that no request through an ingress fails"
    command.add_argument("--allow-moves", action="store_true", help=moves)
    what = command.add_mutually_exclusive_group()
    what.add_argument("--print", action="store_true", help="only print the manifest, for GitOps")
    what.add_argument("--remove", action="store_true", help="undo it, unless a slot is held")
    _add_status(commands)
    _add_reboot(commands)
    for name, run, summary in (
        ("pause", policy.pause, "let no planned reboot begin, of a roll or of the timer"),
        ("unpause", policy.unpause, "let planned reboots go on"),
        ("cancel", policy.cancel, "end the roll, and put back the nodes that are not going down"),
    ):
        commands.add_parser(name, help=summary, description=summary).set_defaults(run=run)
    for each in (top, *commands.choices.values()):
        group = each.add_argument_group("as for kubectl")
        for name, value in _PASSED_ON.items():
            # With no default, one that is given before the command is kept.
            options: Any = {"action": "append", "default": argparse.SUPPRESS}
            group.add_argument(f"--{name}", dest=f"--{name}", metavar=value, **options)
    return top


def _add_status(commands: Any) -> None:
    about = "Show the policy, the slots, the roll, and what each node's agent has published."
    command = commands.add_parser("status", help="show every node's state", description=about)
    command.set_defaults(run=status.run)
    command.add_argument("-l", "--selector", help="show only the Nodes with these labels")
    command.add_argument("-o", "--output", choices=("table", "json"), default="table")
    command.add_argument("-w", "--watch", action="store_true", help="keep showing changes")


def _add_reboot(commands: Any) -> None:
    about = (
        "Start a roll, in which the nodes take turns to reboot, and follow it. The agents run it, "
        "so it goes on if you leave. It stops at the first node that gives up or does not return."
    )
    command = commands.add_parser("reboot", help="reboot nodes in turn", description=about)
    command.set_defaults(run=reboot.run)
    command.add_argument("nodes", nargs="*", metavar="NODE", help="reboot these nodes")
    command.add_argument("-l", "--selector", help="reboot the Nodes with these labels")
    for flag, summary in {
        "--all": "reboot every node",
        "--if-required": "leave a node alone unless an update is waiting for a reboot",
        "--dry-run": "only list the nodes",
    }.items():
        command.add_argument(flag, action="store_true", help=summary)
    command.add_argument("--reason", metavar="TEXT", help="for Events, journals and hooks")
    each = "a node gives up this long after it gets its slot (default: 1h)"
    command.add_argument("--deadline", metavar="DURATION", help=each)
    # These are spelt out, since an optional value would swallow a node's name.
    follows = "follow the roll to its end (the default)"
    command.add_argument("--wait", "--wait=true", action="store_true", default=True, help=follows)
    command.add_argument("--wait=false", action="store_false", dest="wait", help="only start it")


def _number_of_nodes(given: str) -> int:
    if not (given.isdecimal() and len(given) < 5 and 0 < int(given) <= MOST_NODES):
        raise argparse.ArgumentTypeError(f"write a whole number from 1 to {MOST_NODES}")
    return int(given)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    gc.set_threshold(100_000)  # or parsing thousands of Nodes would walk them again and again
    given = vars(arguments)
    flags = [f"--{name}={value}" for name in _PASSED_ON for value in given.get(f"--{name}", ())]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale lacks
    try:
        arguments.run(Kubectl(flags), arguments)
    except NodegraceError as error:
        warn(str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        sys.stdout = None  # or Python tries the flush again, and complains
        return 141  # as for SIGPIPE, which Windows lacks
    return 0
