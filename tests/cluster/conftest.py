import pytest

from tests.cluster.harness.etcd import Etcd
from tests.cluster.harness.site import Site, show_and_check
from tests.integration.harness.cluster import audited_plane


@pytest.fixture(scope="package")
def plane():
    # A Node with no machine behind it then stays as a test has set it.
    patient = ["--node-monitor-grace-period=1h"]
    with audited_plane(controllers=True, scheduler=True, controller_flags=patient) as started:
        yield started


@pytest.fixture
async def site(plane):
    async with Site(plane) as made:
        yield made
        show_and_check(made)


@pytest.fixture
async def etcd():
    with Etcd() as started:
        await started.healthy()
        yield started
