"""The command line: parse it, run one command, and turn a failure into a message and a status."""

import argparse
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from agent import __version__
from agent.core import errors
from agent.core.tasks import add_task_options
from agent.core.text import printable
from agent.host.paths import Paths

# From sysexits.h.
EXIT_CODES = {
    errors.InputError: 65,
    errors.NotRunningError: 69,
    errors.NeedsRootError: 77,
    errors.SettingsError: 78,
}
_EPILOG = (
    "Exit status: 0 fine, 1 a failure or a finding, 2 bad usage, 65 bad input, "
    "69 the agent is not running, 77 needs root, 78 bad settings. See nodegrace(8)."
)
_FLAGS = {
    "--now": "no check, turn or waiting: an ordinary shutdown, within the deadline",
    "--in-place": "evict nothing and take no turn, since the whole cluster is going down",
    "--if-required": "do nothing unless an update is waiting for a reboot",
    "--skip-check": "go on even if the kubelet seems unable to come back",
    "--unattended": "refuse unless the cluster is set up for its nodes to take turns",
    "--dry-run": "only list what would hold it up now",
}
_KEXEC = "skip the firmware, where the kernel can be loaded"


def parser() -> argparse.ArgumentParser:
    about = "Stop a Kubernetes node's pods in a safe order when the host shuts down."
    top = argparse.ArgumentParser(prog="nodegrace", description=about, epilog=_EPILOG)
    top.add_argument("--version", action="version", version=f"nodegrace {__version__}")
    commands = top.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )

    def command(name: str, summary: str, more: str) -> argparse.ArgumentParser:
        about = f"{summary[0].upper()}{summary[1:]}. {more}"
        made = commands.add_parser(name, help=summary, description=about, epilog=_EPILOG)
        default = "the settings (default: /etc/nodegrace/config.yaml, if it exists)"
        made.add_argument("--config", type=Path, metavar="FILE", help=default)
        if name != "run":
            formats, form = ("table", "json"), "a table (the default) or JSON"
            made.add_argument("-o", "--output", choices=formats, default="table", help=form)
        return made

    run = command(
        "run", "run the agent", "The systemd unit does this. SIGHUP reloads the settings."
    )
    validate = "only read the settings, and exit 78 if they are bad"
    run.add_argument("--validate", action="store_true", help=validate)

    plan = command("plan", "show what a shutdown would do", "It changes nothing.")
    dump = "plan for the output of 'kubectl get pods,services -o json' or yaml, not for this node; "
    plan.add_argument("--pods", metavar="FILE", help=dump + "- is standard input")
    several = "with --pods: the node to plan for, if the dump holds the pods of several"
    plan.add_argument("--node", metavar="NAME", help=several)

    check = command(
        "check",
        "tell whether this node is protected, and whether it will come back from a reboot",
        "Each finding comes with its fix. It changes nothing, and exits 1 on a failure.",
    )
    table = "judge this mount table, and not /proc/mounts"
    check.add_argument("--mounts", type=Path, metavar="FILE", help=table)
    only = "ask only whether the node will come back, as a planned reboot does"
    check.add_argument("--before-reboot", action="store_true", help=only)

    command("status", "show the running agent's state", "It exits 1 if the node is unprotected.")

    report = command(
        "report",
        "show the last drain as a timeline",
        "It exits 1 unless the drain was completed with nothing skipped or overridden, and every "
        "pod exited by itself.",
    )
    which = report.add_mutually_exclusive_group()
    which.add_argument("--list", action="store_true", help="list the drains that are kept")
    earlier = "show the Nth drain before the last, as --list numbers them"
    which.add_argument("--back", type=int, default=0, metavar="N", help=earlier)

    drain = command(
        "drain",
        "cordon the node and evict its workloads, with no shutdown",
        "It waits for unfinished work, budgets and graces, and gives up at the deadline. Undo it "
        "with 'nodegrace resume'.",
    )
    scope = drain.add_mutually_exclusive_group()
    whole = "run the whole plan, and stop the kubelet; undone if no shutdown follows in 4 minutes"
    scope.add_argument("--all", action="store_true", help=whole)
    keeps = "the default; with no-, it overrides budgets and cuts graces, as a shutdown does"
    scope.add_argument("--keep-budgets", action=argparse.BooleanOptionalAction, help=keeps)
    shrink = "give up after this (default: 1h); if it keeps no budgets, end within this"
    drain.add_argument("--deadline", metavar="DURATION", help=shrink)
    _add_request_options(drain)

    for name, verb in (("reboot", "reboot"), ("poweroff", "power off")):
        more = (
            "It breaks no budget and cuts no grace. If it cannot go on, it puts the node back and "
            "exits 1. The agent runs it, so it goes on if you leave."
        )
        shutdown = command(name, f"{verb} once the node's work has moved or ended", more)
        _add_shutdown_options(shutdown)
        shutdown.set_defaults(kexec=False)
        if name == "reboot":
            shutdown.add_argument("--kexec", action="store_true", help=_KEXEC)

    task = command(
        "task",
        "run a task of /etc/nodegrace/tasks on the drained node",
        "It takes its turn as a planned reboot does, and goes on if you leave. If the task fails "
        "once it has begun to run, the node stays cordoned.",
    )
    _add_task_options(task)

    wait = command("wait", "wait until the node is back and its pods are ready", "Needs root.")
    give_up = "exit 1 after this time (default: 15m)"
    wait.add_argument("--timeout", metavar="DURATION", default="15m", help=give_up)

    trial = command(
        "trial",
        "show a new kernel's trial, and the kernels that have failed theirs",
        "Planned reboots leave a kernel alone once it has failed.",
    )
    change = trial.add_mutually_exclusive_group()
    again = "let the next planned reboot try a failed kernel again"
    change.add_argument("--retry", action="store_true", help=again)
    forget = "end a trial, forget the failures, and boot the loader's own default next"
    change.add_argument("--clear", action="store_true", help=forget)

    resume = command(
        "resume", "undo a drain", "It starts the kubelet and lifts the agent's own cordon."
    )
    direct = "do it without the agent, when that is not running"
    resume.add_argument("--direct", action="store_true", help=direct)
    return top


def _add_request_options(command: argparse.ArgumentParser) -> None:
    stay = "keep the cordon, across a boot too, until 'nodegrace resume'"
    command.add_argument("--stay-cordoned", action="store_true", help=stay)
    command.add_argument("--reason", metavar="TEXT", help="for the journal, report and hooks")


def _add_task_options(command: argparse.ArgumentParser) -> None:
    add_task_options(command)
    give_up = "give up after waiting for this long (default: 1h)"
    command.add_argument("--deadline", metavar="DURATION", help=give_up)
    for flag in ("--skip-check", "--unattended", "--dry-run"):
        command.add_argument(flag, action="store_true", help=_FLAGS[flag])
    command.add_argument("--kexec", action="store_true", help=_KEXEC)
    command.add_argument("--reason", metavar="TEXT", help="for the journal, report and hooks")
    command.set_defaults(now=False, in_place=False)


def _add_shutdown_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--deadline", metavar="DURATION", help="give up after this (default: 1h)")
    for flag, about in _FLAGS.items():
        command.add_argument(flag, action="store_true", help=about)
    _add_request_options(command)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale lacks
    if arguments.command == "run":
        # Until the daemon handles it, a reload would end the process.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        # structlog imports rich if it can, for a renderer that the daemon never uses.
        sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    try:
        # Imported here, so that each command loads only what it uses.
        name = "reboot" if arguments.command == "poweroff" else arguments.command
        command = importlib.import_module(f"agent.cli.{name}")
        status: int = command.main(Paths.from_environment(), arguments)
        sys.stdout.flush()
    except errors.NodegraceError as error:
        print(f"nodegrace: {printable(str(error))}", file=sys.stderr)
        return EXIT_CODES.get(type(error), 1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        sys.stdout = None  # or Python tries the flush again, and complains
        return 128 + signal.SIGPIPE
    return status
