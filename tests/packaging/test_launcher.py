"""/usr/bin/nodegrace and the tree that it starts."""

import subprocess
import sys

import pytest

from tests.packaging.packages import attempt, relocated_launcher
from tests.rig import binaries, host

LIBRARIES = [
    "aiohttp", "cattrs", "dbus_next.aio", "durationpy", "google.protobuf.descriptor_pb2",
    "grpclib.client", "prometheus_client", "pyroute2", "rich.live", "rich.progress", "rich.table",
    "structlog", "yaml",
]  # fmt: skip


def launcher_among(pythons, default, root, folder):
    """A launcher on a host whose Pythons print their name, process ID and arguments."""
    for version in pythons:
        fake = folder / f"python{version}"
        fake.write_text(f'#!/bin/sh\nprintf "%s\\n" {version} $$ "$@"\n')
        fake.chmod(0o755)
    (folder / "python3").symlink_to(f"python{default}")
    return relocated_launcher(root, folder / "nodegrace", bin_folder=folder)


@pytest.mark.parametrize(
    ("pythons", "default", "chosen"),
    [
        (["3.11", "3.13"], "3.11", "3.11"),
        (["3.9", "3.11", "3.12"], "3.9", "3.12"),
        (["3.10", "3.11"], "3.10", "3.11"),
        (["3.14", "3.15"], "3.15", "3.14"),
        (["3.15"], "3.15", "3.15"),
    ],
)
def test_it_picks_a_suitable_python(root, tmp_path, pythons, default, chosen):
    assert host.run(launcher_among(pythons, default, root, tmp_path)).split()[0] == chosen


def test_it_says_so_when_no_python_will_do(root, tmp_path):
    done = attempt(launcher_among(["3.9", "3.10"], "3.9", root, tmp_path))
    assert (done.returncode, done.stdout) == (1, "")
    assert "Python 3.11 or later" in done.stderr


def test_python_takes_over_the_process_and_its_arguments(root, tmp_path):
    launcher = launcher_among(["3.11"], "3.11", root, tmp_path)
    with subprocess.Popen([launcher, "plan", "a b"], stdout=subprocess.PIPE, text=True) as process:
        _, pid, *arguments = process.communicate(timeout=10)[0].splitlines()
    assert int(pid) == process.pid
    assert arguments == ["-I", "-S", f"{root}/usr/lib/nodegrace", "plan", "a b"]


def assert_imports(python, root):
    lib = str(root / "usr/lib/nodegrace")
    script = f"import sys; sys.path.insert(0, {lib!r})\n" + "".join(
        f"import {name}; print({name}.__file__)\n" for name in LIBRARIES
    )
    found = host.run(python, "-I", "-S", "-B", "-c", script).splitlines()
    assert [path.startswith(lib) for path in found] == [True] * len(LIBRARIES)
    every_module = host.run(python, "-I", "-S", "-B", host.PROJECT / "packaging/reach.py", lib)
    assert "agent/core/plan.py" in every_module.split()


def test_the_tree_imports_with_no_site_packages(root):
    host.need("python3")
    assert_imports("/usr/bin/python3", root)


@pytest.mark.extended
@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14"])
def test_the_tree_imports_on_later_pythons(root, version):
    def fetch(folder):
        host.run(sys.executable, "-c", binaries.FETCH, folder, f"python {version}.*", timeout=900)

    assert_imports(host.cached("python", version, fetch) / f"bin/python{version}", root)


def test_what_the_agent_imports_is_listed_for_compiling(root):
    lib = root / "usr/lib/nodegrace"
    listed = set((lib / "precompile.list").read_text().split())
    assert listed >= {"agent/cli/main.py", "aiohttp/client.py", "yaml/loader.py"}
    assert listed < {str(path.relative_to(lib)) for path in lib.rglob("*.py")}
