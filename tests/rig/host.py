"""What the rig asks of the machine that it runs on: commands, packages, a cache and locks."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CACHE = Path(os.environ.get("NODEGRACE_CACHE", "/var/tmp/nodegrace-rig"))
PROJECT = Path(__file__).resolve().parents[2]
BUILD = PROJECT / "build"


class RigError(Exception):
    """The rig, not the agent, could not do what was asked."""


def say(message):
    print(f"[{time.strftime('%H:%M:%S')}] {message}", file=sys.stderr, flush=True)


def run(*argv, timeout=60, stdin="", check=True, **options):
    """Run a command to its end and return its output."""
    words = [str(word) for word in argv]
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    if check and done.returncode:
        raise RigError(f"{' '.join(words)}: exit {done.returncode}\n{done.stderr[-3000:]}")
    return done.stdout


def until(what, probe, timeout=120, every=0.25):
    """Return the first true value of `probe()`."""
    give_up_at = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(every)
    return value


def settle(probe, timeout, every=0.25):
    """Give `probe()` time to turn false, and return its last value."""
    give_up_at = time.monotonic() + timeout
    while (value := probe()) and time.monotonic() < give_up_at:
        time.sleep(every)
    return value


@contextlib.contextmanager
def exclusive(name, timeout=3600):
    """Hold a lock that all checkouts share. The kernel frees it if the holder dies."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:

        def take():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        if not take():
            say(f"waiting for another run to release {file.name}")
            until(f"the {name} lock", take, timeout)
        yield


def _installed(package):
    status = run("dpkg-query", "-Wf", "${db:Status-Status}", package, check=False)
    return status == "installed"


def apt(*argv, **options):
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    patience = "-oDPkg::Lock::Timeout=300"
    return run("apt-get", "-qq", patience, *argv, timeout=900, env=environment, **options)


def refresh_apt():
    # One broken third-party source must not fail the run. The next command shows what is missing.
    apt("update", check=False)


def need(*packages):
    """Install whichever of these Debian packages are missing."""
    if all(map(_installed, packages)):
        return
    with exclusive("apt"):
        if missing := [package for package in packages if not _installed(package)]:
            say(f"installing {' '.join(missing)}")
            refresh_apt()
            apt("install", "--yes", "--no-install-recommends", *missing)


def debian_mirror():
    """The Debian archive that this machine's apt uses."""

    def known():
        fields = ("Origin: Debian", "Label: Debian")
        return run("apt-get", "indextargets", "--format", "$(REPO_URI)", *fields).split()

    if not known():
        refresh_apt()
    if not (mirrors := known()):
        raise RigError("apt knows no Debian archive; the rig needs a Debian host")
    return mirrors[0]


def cached(name, recipe, make):
    """The folder that `make(folder)` fills, made once for each recipe."""
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    folder = CACHE / f"{name}-{digest}"
    finished = folder / ".finished"
    if not finished.exists():
        with exclusive(name):
            if not finished.exists():
                say(f"preparing {name}, once")
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                finished.touch()
    return folder
