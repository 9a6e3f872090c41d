import pytest

from tests.unit.cli.command import Command


@pytest.fixture
def nodegrace(tmp_path, monkeypatch, capsys):
    return Command(tmp_path, monkeypatch, capsys)
