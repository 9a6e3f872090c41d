"""Tables for people and JSON for programs. Other people's text stays text in both."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.core.text import printable

_UNBOUNDED = 1000  # in a pipe, a row stays on one line for grep


def console() -> Console:
    """Colour on a terminal only."""
    terminal = sys.stdout.isatty()
    width = None if terminal else _UNBOUNDED
    return Console(force_terminal=terminal, width=width, markup=False, emoji=False, highlight=False)


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def say(value: object, style: str = "") -> None:
    console().print(text(value, style), soft_wrap=True)  # unbroken, so that it can be pasted


def note(message: str) -> None:
    print(f"nodegrace: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
