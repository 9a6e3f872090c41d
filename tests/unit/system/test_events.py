import re
from pathlib import Path

from agent.system.events import Kind

CATALOG = (Path(__file__).parents[3] / "systemd/nodegrace.catalog").read_text()
ENTRIES = re.findall(r"(?ms)^-- (\w+)\n(.*?)\n\n(.*?)(?=^-- |\Z)", CATALOG)


def test_the_catalog_has_one_entry_for_each_kind_and_no_other():
    assert sorted(entry[0] for entry in ENTRIES) == sorted(kind.message_id for kind in Kind)


def test_each_entry_has_a_subject_and_an_explanation():
    whole = [found for found, top, body in ENTRIES if top.startswith("Subject: ") and body.strip()]
    assert len(whole) == len(Kind)


def test_the_entries_about_a_pod_name_it():
    naming = {found for found, top, _ in ENTRIES if "@POD@" in top}
    assert naming == {kind.message_id for kind in Kind if kind.startswith(("pod-", "budget-"))}


def test_the_ids_that_operators_filter_on_stay_as_they_are():
    assert Kind.DRAIN_STARTED.message_id == "7d5ea242f60b51ed89c9f4374697a2de"
    assert Kind.POD_KILLED.message_id == "5a009677302b5a21b290068b3e28f3df"
    assert Kind.CGROUP_V1.message_id == "468203afb8de525b8903ba81e363c0dd"
