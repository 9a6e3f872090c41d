"""Draw a drain in the terminal: a bar a pod, on one axis of time."""

import math

from rich.text import Text

from agent.cli.output import console, print_table, say, text
from agent.core.record import Outcome, PodEntry, Record
from agent.core.text import seconds

_STYLES = {Outcome.EXITED: "green", Outcome.KILLED: "red", Outcome.UNKNOWN: "yellow"}
_OTHER_COLUMNS = 32


def print_timeline(record: Record) -> None:
    if not record.pods:
        return
    longest = max(len(pod.ref) for pod in record.pods.values())
    width = max(16, min(48, console().width - longest - _OTHER_COLUMNS))
    rows: list[list[object]] = []
    slowest = []
    for index in sorted({pod.step for pod in record.pods.values()}):
        pods = [pod for pod in record.pods.values() if pod.step == index]
        title = record.steps[index].title if index < len(record.steps) else "not reached"
        rows.append([text(f"{index + 1} {title}", "bold")])
        last = max(pods, key=record.seconds_of)
        slowest.append(f"  {index + 1} {last.ref} ({seconds(record.seconds_of(last))})")
        for pod in pods:
            used = f"{seconds(record.seconds_of(pod))} of {pod.grace}s"
            outcome = text(pod.outcome.upper() if pod.outcome is Outcome.KILLED else pod.outcome)
            outcome.stylize(_STYLES[pod.outcome])
            rows.append([f"  {pod.ref}", _bar(record, pod, width), used, outcome])
    print()
    print_table(["", "0s" + seconds(record.seconds).rjust(width - 2), "USED", "OUTCOME"], rows)
    print()
    say("# time used   . grace not needed   X killed   ? not seen to stop", "dim")
    say("Slowest in each step:")
    for line in slowest:
        say(line)
    for pod in record.pods.values():
        if pod.outcome is Outcome.KILLED:
            say(
                f"{pod.ref} was killed. To give it more than {pod.grace}s, raise {pod.limited_by}.",
                "red",
            )
        if pod.note:
            say(f"{pod.ref}: {pod.note}", "yellow")


def _bar(record: Record, pod: PodEntry, width: int) -> Text:
    if pod.began_at is None:
        return Text(" " * width)
    cell = max(record.seconds, 0.1) / width
    began = max(0, pod.began_at - record.head.started_at)
    start = min(width - 1, int(began / cell))
    used = min(width - start, max(1, round(record.seconds_of(pod) / cell)))
    spare = max(0, min(width - start, math.floor(pod.grace / cell)) - used)
    end = {Outcome.KILLED: "X", Outcome.UNKNOWN: "?"}.get(pod.outcome, "#")
    bar = Text.assemble(" " * start, ("#" * (used - 1) + end, _STYLES[pod.outcome]))
    bar.append("." * spare, "dim")
    bar.pad_right(width - len(bar))
    return bar
