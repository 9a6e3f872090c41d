"""The example that the packages ship keeps up with the settings."""

import re
from pathlib import Path

import yaml

from agent.core.settings import KEYS, Settings, parse_settings

EXAMPLE = Path(__file__).resolve().parents[3] / "packaging/files/config.example.yaml"


def test_it_has_every_key_at_its_default():
    assert sorted(yaml.safe_load(EXAMPLE.read_text())) == sorted(KEYS)
    assert parse_settings(EXAMPLE.read_bytes()) == Settings()


def test_each_example_in_its_comments_is_valid_and_changes_something():
    examples = yaml.safe_load("\n".join(re.findall(r"(?m)^#   (.*)", EXAMPLE.read_text())))
    assert "roles" in examples
    for key, value in examples.items():
        assert parse_settings(yaml.safe_dump({key: value}).encode()) != Settings(), key
