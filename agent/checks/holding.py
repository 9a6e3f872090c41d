"""Will a shutdown be held, and for long enough?"""

import math
from pathlib import Path

from agent.checks.facts import Facts
from agent.checks.verdict import Verdict, fail, known, ok, skip, warn
from agent.core.errors import NotRunningError
from agent.core.status import State
from agent.core.text import seconds
from agent.host.systemd import logind_limit

_START = "systemctl enable --now nodegrace"
_RELOAD = "systemctl reload-or-restart nodegrace"
_READ_LOG = "journalctl -x -b -u nodegrace"
_RELOAD_LOGIND = "systemctl kill --signal=HUP --kill-who=main systemd-logind"
_TURN_ON = "Set shutdownGracePeriod above 0s, and run 'systemctl reload nodegrace'."


def agent(facts: Facts) -> Verdict:
    if isinstance(facts.status, NotRunningError):
        return fail("the agent is not running, so a shutdown drains nothing", _START)
    status = known(facts.status)
    summary = status.summary[:1].lower() + status.summary[1:]
    match status.state:
        case State.PROTECTED | State.STANDBY:
            return ok(summary)
        case State.DRAINING | State.DRAINED:
            return warn(summary, "If no shutdown is meant to follow, run 'nodegrace resume'.")
        case State.DISABLED:
            return fail(summary, _TURN_ON)
        case State.UNPROTECTED:
            return fail(summary, _READ_LOG)


def settings(facts: Facts) -> Verdict:
    if error := facts.settings_error:
        fix = filter(None, [error.hint, _RELOAD])
        return fail(f"{error.message}; the last good settings still apply", *fix)
    if known(facts.status).settings != "ok":
        return warn("the agent refused its settings file, and has not read it since", _RELOAD)
    return ok("the settings file is good")


def lock(facts: Facts) -> Verdict:
    if "nodegrace" in known(facts.holders):
        return ok("nodegrace holds a delay lock on shutdown")
    message = "nodegrace holds no lock, so logind will not wait for it"
    if not facts.settings.enabled:
        return fail(message, _TURN_ON)
    return fail(message, _START if isinstance(facts.status, NotRunningError) else _READ_LOG)


def time_limit(facts: Facts) -> Verdict:
    if not facts.settings.enabled:
        return skip("draining is off")
    limit, wanted = known(facts.limit), facts.settings.wanted
    last = next(reversed(logind_limit.sources(facts.paths)), None)
    on_disk = last.seconds if last else logind_limit.DEFAULT
    where = f"set in {last.file}" if last else "its default"
    if min(limit, on_disk) >= wanted:
        allowed = "any time" if math.isinf(on_disk) else seconds(limit)
        return ok(f"logind allows {allowed} ({where}), and {seconds(wanted)} is wanted")
    if on_disk >= wanted:
        return warn(
            f"logind allows {seconds(limit)}, and has not read the limit {where}", _RELOAD_LOGIND
        )
    tense = "allows" if math.isclose(limit, on_disk) else "will, once it reloads, allow"
    message = (
        f"logind {tense} {seconds(on_disk)} ({where}) of the {seconds(wanted)} wanted, "
        f"so grace periods shrink to {on_disk / wanted:.0%}"
    )
    if last and _overrides_ours(last.file, facts.paths(logind_limit.OURS)):
        raise_it = f"In {last.file}, remove InhibitDelayMaxSec or set it to {math.ceil(wanted)}."
        return warn(message, raise_it, _RELOAD_LOGIND)
    return warn(message, _RELOAD)


def _overrides_ours(file: Path, ours: Path) -> bool:
    return file != ours and file.name >= ours.name  # logind reads drop-ins in order of name
