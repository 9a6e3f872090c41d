"""Assertions that many scenarios share."""

import itertools

from tests.rig.apps import NEVER

MARGIN = 15  # how far past its total the agent may hold the host


def assert_stopped_gracefully(records, apps):
    """Each container had its hook once and one SIGTERM, left by itself, and never came back."""
    expected, seen = {}, {}
    for app in apps:
        for container in app.containers:
            hook = ["prestop", "prestop-done"] if app.hook and container == "main" else []
            end = [] if app.exits_after == NEVER else ["exit"]
            own = records.of(app.name, container=container)
            expected[app.name, container] = [*hook, "term", *end]
            seen[app.name, container] = [record.event for record in own if record.event != "pulse"]
    assert seen == expected, f"expected {expected}, but:\n{records}"


def assert_order(records, *groups):
    """Each group of apps was gone before anything happened to the next."""
    for earlier, later in itertools.pairwise(group.split() for group in groups):
        gone_at = records.of(*earlier).last_sign_of_life()
        touched_at = min(record.at for record in records.of(*later))
        assert gone_at <= touched_at, f"{later} did not wait for {earlier}:\n{records}"


def assert_nothing_held_systemd(shutdown):
    """A container left running costs a 90 s stop time-out."""
    assert not shutdown.journal.saying("timed out. Killing"), str(shutdown.journal.story())
    delay = shutdown.off_at - shutdown.records.last_sign_of_life()
    assert delay < 60, f"the host stayed up for {delay:.0f} s after its last container"


def disturbances(node, since):
    """Every sign that a drain began, or that a container was touched."""
    signs = [str(record) for record in node.records().since(since)]
    signs += [entry["MESSAGE"] for entry in node.journal(since=since).events("drain-started")]
    return signs + ["cordoned"] * node.cluster.cordoned()
