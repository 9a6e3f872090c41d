"""Runs a command in this process, against a host that is only a folder."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from agent.cli.main import main

EXAMPLE = Path(__file__).parents[3] / "examples/pods.json"


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Command:
    def __init__(self, root, monkeypatch, capsys):
        self.root, self._monkeypatch, self._capsys = root, monkeypatch, capsys
        for name, value in {"NODEGRACE_ROOT": root, "COLUMNS": 80, "TERM": "xterm"}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("NO_COLOR", raising=False)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self.root / name

    def __call__(self, *arguments, terminal=False):
        self._monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Done(status, *self._capsys.readouterr())
