from pathlib import Path

import pytest

from agent.core.errors import SettingsError
from agent.core.settings import Settings
from agent.host.config import load_settings
from agent.host.paths import Paths


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "etc/nodegrace").mkdir(parents=True)
    return Paths(tmp_path)


def test_the_default_file_may_be_absent(paths):
    assert load_settings(paths, None) == Settings()


def test_a_named_file_replaces_the_default_one(paths):
    (paths.etc / "config.yaml").write_text("evict: false")
    (paths.root / "other.yaml").write_text("nodeName: n1")
    assert load_settings(paths, None) == Settings(evict=False)
    assert load_settings(paths, paths.root / "other.yaml") == Settings(node_name="n1")


@pytest.mark.parametrize(("name", "told"), [("none.yaml", "No such file"), ("etc", "Is a dir")])
def test_a_named_file_must_be_readable(paths, name, told):
    with pytest.raises(SettingsError, match=f"{name}: {told}"):
        load_settings(paths, paths.root / name)


def test_one_message_names_the_file_the_key_and_the_remedy(paths):
    (paths.etc / "config.yaml").write_text("evcit: false")
    with pytest.raises(SettingsError) as refusal:
        load_settings(paths, None)
    assert (
        str(refusal.value) == f"{paths.etc}/config.yaml: unknown key 'evcit'. Did you mean evict?"
    )


def test_an_endless_file_is_not_read_to_its_end(paths):
    with pytest.raises(SettingsError, match="larger than 64 KiB"):
        load_settings(paths, Path("/dev/zero"))
