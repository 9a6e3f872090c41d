"""Print tables and JSON. Control codes and markup in the values have no effect on a terminal."""

import io
import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.core.text import printable

_PIPE_WIDTH = 1000  # in a pipe, a row stays on one line for grep


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def say(value: object, style: str = "") -> None:
    # A wrapped command could not be pasted. The flush is for progress that goes into a pipe.
    print(_render(text(value, style), wrap=False), flush=True)


def note(message: str) -> None:
    print(f"nodegrace: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    print(_render(table, wrap=True))


def _render(content: Text | Table, *, wrap: bool) -> str:
    # rich writes to a string, because it would exit with status 1 if stdout were a closed pipe.
    out, terminal = io.StringIO(), sys.stdout.isatty()
    console = Console(file=out, force_terminal=terminal, width=None if terminal else _PIPE_WIDTH)
    console.print(content, soft_wrap=not wrap)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
