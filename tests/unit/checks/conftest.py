import pytest

from tests.unit.checks.hosts import Host


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)
