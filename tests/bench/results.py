"""The file of raw results, one run a line, and the table made from it."""

import json
import statistics

from tests.bench.contenders import CONTENDERS
from tests.bench.loads import LOADS
from tests.rig import host

FILE = host.BUILD / "bench.jsonl"
FIGURES = {
    "first_sigterm": "Signal to first SIGTERM (s)",
    "between_steps": "Last regular exit to first critical SIGTERM (s)",
    "release": "Last exit to lock release (s)",
    "power_off": "Signal to power-off (s)",
    "dead": "Dead pods afterwards",
    "ready": "Boot to all pods ready (s)",
    "lock": "Unit start to lock held, at boot (s)",
    "resident": "Idle: resident memory (MiB)",
    "cpu": "Idle: CPU (% of a core)",
    "sent": "Idle: API traffic sent (bytes a minute)",
    "received": "Idle: API traffic received (bytes a minute)",
    "written": "Idle: disk writes (bytes a minute)",
}


def append(run):
    FILE.parent.mkdir(exist_ok=True)
    with FILE.open("a") as file:
        file.write(json.dumps(run) + "\n")


def read():
    return [json.loads(line) for line in FILE.read_text().splitlines()] if FILE.exists() else []


def _select(runs, load, contender):
    return [run for run in runs if (run["load"], run["contender"]) == (load, contender)]


def median(runs, load, contender, figure):
    values = [run[figure] for run in _select(runs, load, contender) if figure in run]
    return statistics.median(values) if values else None


def loads_in(runs):
    return [load for load in LOADS if any(run["load"] == load for run in runs)]


def _cell(value, digits=1):
    return "-" if value is None else f"{value:.{digits}f}"


def table(runs):
    """Medians and their ratios, as Markdown."""
    lines = []
    for load in loads_in(runs):
        heads = [f"{name} (n={len(_select(runs, load, name))})" for name in CONTENDERS]
        rows = [(f"Load: {load}", *heads, "ratio"), ("-" * 48, *["-" * 14 + ":"] * 3)]
        for figure, title in FIGURES.items():
            theirs, ours = (median(runs, load, name, figure) for name in CONTENDERS)
            ratio = ours / theirs if ours is not None and theirs and theirs > 0 else None
            if (theirs, ours) != (None, None):
                rows.append((title, _cell(theirs), _cell(ours), _cell(ratio, 2)))
        lines += ["| {:48} | {:>15} | {:>15} | {:>15} |".format(*row) for row in rows] + [""]
    return "\n".join(lines)
