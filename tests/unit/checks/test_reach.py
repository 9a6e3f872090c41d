from pathlib import Path

import pytest

from agent.core.errors import ApiError, ApiRefusedError, ApiUnreachableError, ContainerError
from agent.host.network.networkmanager import Connection


@pytest.mark.parametrize(("settings", "status"), [("", "fail"), ("evict: false", "warn")])
def test_no_api_is_a_failure_unless_nothing_would_be_evicted(host, settings, status):
    error = ApiUnreachableError("it rejects the credentials", "Have they expired?")
    verdict = host.verdict("api", settings, api_failure=error)
    assert (verdict.status, verdict.fix) == (status, ("Have they expired?",))


@pytest.mark.parametrize(
    ("error", "status", "begins"),
    [
        (None, "ok", "allowed to cordon, evict"),
        (ApiRefusedError(403, "no"), "fail", "not allowed to evict: no"),
        (ApiRefusedError(404, "gone"), "skip", "could not try to evict: gone"),
        (ApiError("late"), "skip", "could not try to evict: late; allowed to cordon"),
    ],
)
def test_only_a_refusal_shows_that_a_permission_is_missing(host, error, status, begins):
    verdict = host.verdict("permissions", dry_runs={"cordon": None, "evict": error})
    assert verdict.status == status
    assert verdict.message.startswith(begins)


@pytest.mark.parametrize(
    ("address", "failure", "status"),
    [("192.0.2.1", None, "ok"), ("192.0.2.1", "no carrier", "fail"), (None, None, "skip")],
)
def test_the_route(host, address, failure, status):
    assert host.verdict("route", address=address, route_failure=failure).status == status


@pytest.mark.parametrize(
    ("cause", "status"), [(ConnectionRefusedError(), "fail"), (PermissionError(), "skip")]
)
def test_a_socket_that_is_closed_to_the_user_says_nothing_of_the_runtime(host, cause, status):
    error = ContainerError("cannot reach the socket")
    error.__cause__ = cause
    assert host.verdict("runtime", runtime=error).status == status


@pytest.mark.parametrize("early", [None, []])
def test_a_network_that_stays_up_is_fine(host, early):
    assert host.verdict("network-manager", early_connections=early).status == "ok"


def test_down_on_poweroff_is_mended_where_it_was_set(host):
    early = [Connection("uplink", "1-2", None), Connection("storage", "3-4", Path("/nm.conf"))]
    verdict = host.verdict("network-manager", early_connections=early)
    assert verdict.status == "warn"
    assert "uplink, storage" in verdict.message
    assert verdict.fix[0] == "nmcli connection modify uuid 1-2 connection.down-on-poweroff no"
    assert "/nm.conf" in verdict.fix[1]
