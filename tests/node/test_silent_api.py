"""An API server that takes connections and never answers (talos#9582)."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import LOGS, MONITOR, TRIO_ORDER
from tests.rig.apps import App

pytestmark = pytest.mark.extended

APPS = (App("web", sidecar=True), App("hooked", hook=1), LOGS, MONITOR)


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("silent-api", APPS) as node:
        down = shutdown.reboot(node, fault=node.plane.silent())
        return SimpleNamespace(down=down, after=shutdown.aftermath(node, APPS))


def test_the_first_sigterm_comes_within_eight_seconds(run):
    assert run.down.records.first("term") - run.down.journal.announced_at() <= 8


def test_the_pods_are_stopped_in_place_with_their_hooks_and_in_order(run):
    promises.assert_stopped_gracefully(run.down.records, APPS)
    promises.assert_order(run.down.records, "web hooked", *TRIO_ORDER[1:])


def test_a_sidecar_outlives_its_main_container(run):
    main, sidecar = (run.down.records.of("web", container=c) for c in ("main", "sidecar"))
    assert main.first("exit") <= sidecar.first("term")


def test_the_loss_is_reported(run):
    assert run.down.journal.events("api-lost")


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
