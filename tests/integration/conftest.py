import pytest

from tests.integration.harness.cluster import audited_plane
from tests.integration.harness.node import Node


@pytest.fixture(scope="package")
def plane():
    with audited_plane() as started:
        yield started


@pytest.fixture
async def node(plane, request):
    """A node with no pods, whose agent has not started. A parameter gives its name."""
    async with Node(plane, getattr(request, "param", None)) as made:
        yield made
        for entry in made.journal.entries:  # pytest shows this if the test has failed
            print(entry["PRIORITY"], entry["MESSAGE"], entry.get("EXCEPTION", ""))
        print(made.agent.notified)
        # Stray tracebacks, leaked sockets and forgotten tasks all end up in one of these.
        assert made.agent.stderr.read_text() == ""
        assert [entry for entry in made.journal.entries if "EXCEPTION" in entry] == []
