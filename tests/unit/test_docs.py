"""The docs name only what is there."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_each_fault_names_a_test_that_exists():
    text = (PROJECT / "docs/faults.md").read_text()
    named, on_a_node = re.findall(r"`(\S+\.py)::(\w+)`", text), re.findall(r"\(`(\w+\.py)`\)", text)
    assert named
    assert on_a_node
    for file, test in named:
        assert f"def {test}(" in (PROJECT / "tests" / file).read_text()
    assert [file for file in on_a_node if not (PROJECT / "tests/node" / file).exists()] == []
