"""What every part of the build uses: outside programs and the templates in this folder."""

import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
MAINTAINER = "The nodegrace maintainers <maintainers@nodegrace.invalid>"


class BuildError(Exception):
    """A step failed. The message holds all that the user needs."""


@dataclass(frozen=True)
class Release:
    version: str
    epoch: int

    def date(self, layout: str) -> str:
        return time.strftime(layout, time.gmtime(self.epoch))


def run(*command: str | Path, timeout: float = 300, **environment: str) -> str:
    try:
        done = subprocess.run(
            command,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(str(error)) from error
    if done.returncode:
        raise BuildError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def need(program: str, package: str) -> None:
    if shutil.which(program):
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise BuildError(f"{program} is missing: install it (on Debian, the package {package})")
    apt = ["apt-get", "-o", "DPkg::Lock::Timeout=300", "--yes", "--no-install-recommends"]
    run(*apt, "update")
    run(*apt, "install", package, timeout=900, DEBIAN_FRONTEND="noninteractive")


def render(name: str, release: Release, **values: str) -> str:
    """Reads a template. A line `#include FILE` becomes shell/FILE, and @NAME@ its value."""
    values |= {
        "VERSION": release.version,
        "DATE": release.date("%Y-%m-%d"),
        "MAINTAINER": MAINTAINER,
    }
    text = re.sub(
        r"(?m)^#include (\S+)\n",
        lambda match: render(f"shell/{match[1]}", release),
        (HERE / name).read_text(),
    )
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text)
