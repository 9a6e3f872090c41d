import pytest

from tests.packaging.packages import build, unpack


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    return build("deb", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="session")
def rpm(tmp_path_factory):
    return build("rpm", tmp_path_factory.mktemp("rpm"))


@pytest.fixture(scope="session")
def root(deb, tmp_path_factory):
    """The deb's files. Tests leave them as they are."""
    return unpack(deb, tmp_path_factory.mktemp("root"))
