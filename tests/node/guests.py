"""Lends the one guest to each scenario in turn, and takes it back clean."""

import contextlib
import subprocess

from tests.node.shutdown import await_agent
from tests.rig import deploy, host
from tests.rig.agent import DEB, Agent, built
from tests.rig.binaries import KUBERNETES
from tests.rig.node import Node

LOGS = host.BUILD / "node"
RIG_FAILURES = (host.RigError, OSError, subprocess.TimeoutExpired)


class Guests:
    def __init__(self):
        self._node = None
        self._cleanup = contextlib.ExitStack()
        self.last_log = None

    def discard(self):
        self._node = None
        self._cleanup.close()

    @contextlib.contextmanager
    def scenario(self, name, apps=(), *, release=12, kubernetes=KUBERNETES, **settings):
        """A node that runs `apps` under an agent with `settings`.

        The scenario undoes its own changes to the guest. If it fails, it cannot be trusted to have
        done so, and the next one gets a new guest.
        """
        self.last_log = None
        try:
            node = self._provide(release, kubernetes)
            boots_before, since = len(node.boots) - 1, node.now()
            try:
                Agent(node).configure(**settings)
                start(node, apps)
                yield node
            finally:
                self._save(node, name, boots_before, since)
            deploy.clear(node)
        except BaseException:
            self.discard()
            raise

    def _provide(self, release, kubernetes):
        if not self._node or (self._node.release, self._node.kubernetes) != (release, kubernetes):
            self.discard()
            built(DEB)
            self._node = self._cleanup.enter_context(Node(release, kubernetes=kubernetes))
            try:
                Agent(self._node).install()
            except RIG_FAILURES:
                self._save(self._node, "install", 0, 0)
                raise
        return self._node

    def _save(self, node, name, boots_before, since):
        LOGS.mkdir(parents=True, exist_ok=True)
        self.last_log = LOGS / f"{name}.log"
        with self.last_log.open("w") as log:
            try:
                _make_reachable(node)
                for boot in node.boots[boots_before:]:
                    journal, records = node.journal(boot, since), node.records(boot)
                    print(
                        f"== boot {boot}",
                        journal.story(),
                        "-- records",
                        records,
                        sep="\n",
                        file=log,
                    )
                    since = 0
            except RIG_FAILURES as error:
                console = node.machine.console.read_text(errors="replace")
                print(f"== the guest is out of reach: {error}", console, sep="\n", file=log)


def _make_reachable(node):
    with contextlib.suppress(*RIG_FAILURES):
        node.run("true", timeout=15)
        return
    node.cut_power()
    node.boot()


def start(node, apps):
    """Start apps, and wait until the agent knows of every pod."""
    deploy.start(node, apps, 240 + 10 * sum(app.replicas for app in apps))
    await_agent(node)
