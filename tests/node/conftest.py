import pytest

from tests.node.guests import Guests

pytest.register_assert_rewrite("tests.node.promises")

GUESTS = pytest.StashKey()
TAIL = 120


@pytest.fixture(scope="package")
def guests(request):
    guests = request.config.stash[GUESTS] = Guests()
    yield guests
    guests.discard()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    guests = item.config.stash.get(GUESTS, None)
    if report.failed and guests and guests.last_log:
        lines = guests.last_log.read_text().splitlines()
        report.sections.append((f"end of {guests.last_log}", "\n".join(lines[-TAIL:])))
        guests.last_log = None  # once is enough for the tests that share a scenario
    return report


def pytest_collection_modifyitems(items):
    # These need newer guests, and going back to Debian 12 after them would cost another boot.
    last = [f"tests/node/test_{name}.py" for name in ("cancellation", "soft_reboot", "newest_host")]
    items.sort(key=lambda item: [item.nodeid.startswith(file) for file in reversed(last)])
