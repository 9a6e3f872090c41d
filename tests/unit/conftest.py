import os

import pytest


@pytest.fixture(autouse=True)
def _own_files_count_as_roots(monkeypatch):
    """A made-up /proc belongs to whoever runs the tests, and only root's kubelet is believed."""
    monkeypatch.setattr("agent.host.kubelet.discovery.ROOT_UID", os.geteuid())
