"""A real PostgreSQL under writes moves to a second real node, with its volume."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from tests.node import shutdown
from tests.rig import deploy, host, postgres, storage
from tests.rig.agent import Agent
from tests.rig.apps import NODE_CRITICAL
from tests.rig.node import Node

pytestmark = pytest.mark.extended

DATABASE = postgres.Database(claim="data")
PLUGIN = storage.Plugin(priority_class=NODE_CRITICAL, replicas=2)
FORCED_DETACH = 360


@pytest.fixture(scope="module")
def run(guests, tmp_path_factory):
    guests.discard()  # two guests fill the machine
    disks = postgres.disk(), postgres.empty_volume(tmp_path_factory.mktemp("database") / "volume")
    run = SimpleNamespace()
    with Node(disks=disks, memory="2G") as first, contextlib.ExitStack() as cleanup:
        second = first.add_guest()
        for node in (first, second):
            postgres.install(node, "/dev/vdb")
            manifests = storage.install(node, data="/dev/vdc")
        cleanup.enter_context(storage.attacher(first))
        second.cluster.set_cordon(True)
        deploy.create(first, *manifests, PLUGIN.manifest(), DATABASE.manifest())
        Agent(first).install()
        host.until("PostgreSQL", lambda: postgres.query(first, "select 1"), 600, every=2)
        host.until("the second plugin", lambda: second.records().of("csi").times("start"), 300)
        second.cluster.set_cordon(False)
        Agent(first).await_pods(2)

        with postgres.writing(first) as run.acknowledged:
            boot = first.boot_id
            first.begin_shutdown()
            first.await_power_off()
        off_at = time.monotonic()

        def rows():
            return postgres.query(second, "select id from rows")

        run.rows = host.until("the successor", rows, FORCED_DETACH + 120, every=2)
        run.moved_after = time.monotonic() - off_at
        host.say(f"the successor answered {run.moved_after:.0f} s after the power-off")
        run.log = second.run("cat /var/lib/kubelet/plugins/kubernetes.io/csi/*/*/globalmount/log")
        first.boot()
        run.journal = first.journal(boot)
        host.until(
            "the first node's return", lambda: not shutdown.marked(first.cluster.node()), 240
        )
    return run


def test_its_log_shows_a_clean_shutdown_and_no_recovery(run):
    assert "received fast shutdown request" in run.log
    assert "database system is shut down" in run.log
    assert run.log.count("database system was shut down at") == 2
    assert "recovery" not in run.log


def test_every_acknowledged_row_is_there(run):
    assert len(run.acknowledged) > 20
    assert set(run.acknowledged) <= set(run.rows)


def test_the_successor_runs_while_the_first_node_is_off_without_a_forced_detach(run):
    assert run.moved_after < FORCED_DETACH / 2
    assert not run.journal.events("volume-stuck") + run.journal.events("pod-killed")
