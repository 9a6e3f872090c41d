"""Have the installed kubelet validate its next command line, in a sandbox.

It has no dry run. But it validates its flags, files, gates and TLS settings first, and only then
objects to a lock that has no file. That objection therefore means that all the rest is valid.
"""

import os
import re
from collections.abc import Mapping, Sequence

from agent.core.errors import HostError, NeedsRootError
from agent.host.paths import Paths
from agent.host.systemd.transient import run_as_unit

TIMEOUT = 60
_STOP_EARLY = ("--exit-on-lock-contention", "--lock-file=", "--cert-dir=/tmp/certs")
_VALID = "cannot exit on lock file contention"
_SANDBOX = (
    "PrivateNetwork=yes",
    "PrivateTmp=yes",
    "ProtectSystem=strict",
    "ProtectHome=read-only",
    "ProtectKernelTunables=yes",
    "ProtectControlGroups=yes",
    "InaccessiblePaths=-/run/dbus -/run/systemd/private",
    "NoNewPrivileges=yes",
    "CapabilityBoundingSet=CAP_DAC_READ_SEARCH",
)
# The last error runs to the next line of the log, or to a stack trace or the usage text.
_ERROR = re.compile(
    r"^(?:panic:|Error:|[EF]\d{4} [^\]\n]*\]|\{[^\n]*?(?=\"err\":))\s*"
    r"(.+?)(?=^goroutine |^Usage:|^[IWEF]\d{4} |^\{|\Z)",
    re.MULTILINE | re.DOTALL,
)
_WRAPPING = re.compile(r'^(?:"command failed" err=|"err":)[<"]?|["}>]+$')
_MAX_QUOTED = 600


async def complaint_of(
    paths: Paths, argv: Sequence[str], environment: Mapping[str, str]
) -> str | None:
    """Return the kubelet's error, or None if it has none. Raise if it could not be run."""
    if os.geteuid():
        raise NeedsRootError("only root can ask the kubelet", "Run this as root.")
    done = await run_as_unit(paths, [*argv, *_STOP_EARLY], TIMEOUT, environment, _SANDBOX)
    said = (done.stdout + done.stderr).decode(errors="replace")
    if _VALID in said:
        return None
    if not (errors := _ERROR.findall(said)):
        raise HostError(f"the kubelet could not be asked: {done.output or 'it said nothing'}")
    complaint = _WRAPPING.sub("", " ".join(errors[-1].split())).replace('\\"', '"').strip()
    return complaint.partition(", path: &TypeMeta")[0][:_MAX_QUOTED]
