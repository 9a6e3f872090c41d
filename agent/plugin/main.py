"""The plugin's command line."""

import argparse
import signal
import sys
from collections.abc import Sequence

from agent import __version__
from agent.core.errors import NodegraceError
from agent.core.text import printable
from agent.core.turns import MOST_NODES
from agent.plugin import setup
from agent.plugin.kubectl import Kubectl


def parser() -> argparse.ArgumentParser:
    about = "Let a cluster's nodes take turns to reboot."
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
    for each in (top, command):
        # With no default, one that is given before the command is kept.
        each.add_argument("--kubeconfig", metavar="FILE", default=argparse.SUPPRESS)
        each.add_argument("--context", metavar="NAME", default=argparse.SUPPRESS)
    return top


def _number_of_nodes(given: str) -> int:
    if not (given.isdecimal() and len(given) < 5 and 0 < int(given) <= MOST_NODES):
        raise argparse.ArgumentTypeError(f"write a whole number from 1 to {MOST_NODES}")
    return int(given)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    given = vars(arguments)
    flags = [f"--{name}={given[name]}" for name in ("kubeconfig", "context") if name in given]
    try:
        arguments.run(Kubectl(flags), arguments)
    except NodegraceError as error:
        print(f"kubectl nodegrace: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
