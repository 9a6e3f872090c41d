"""The command works outside the checkout, however it got there."""

import json
import os
import sys

import pytest

from agent import __version__
from tests.packaging.packages import relocated_launcher, unpack
from tests.rig import ansible, binaries, host

UV = host.PROJECT / ".tools/bin/uv"
PINS = ("--constraint", host.PROJECT / "constraints.txt")
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"namespace": "shop", "name": "web", "uid": "1"},
    "spec": {"nodeName": "node", "containers": [{"name": "web", "image": "web"}]},
    "status": {"phase": "Running"},
}


def assert_works(command, folder, **options):
    (folder / "pods.json").write_text(json.dumps({"kind": "List", "items": [POD]}))
    (folder / "config.yaml").write_text("shutdownGracePeriod: 60s\n")
    assert __version__ in host.run(command, "--version", cwd=folder, **options)
    arguments = ("plan", "--pods", "pods.json", "--config", "config.yaml", "-o", "json")
    plan = json.loads(host.run(command, *arguments, cwd=folder, **options))
    assert [pod["name"] for step in plan["steps"] for pod in step["pods"]] == ["web"]


def test_from_the_deb_whatever_the_environment_holds(deb, tmp_path):
    launcher = relocated_launcher(unpack(deb, tmp_path / "root"), tmp_path / "nodegrace")
    (tmp_path / "json.py").write_text("raise SystemExit('imported from outside the package')")
    hostile = {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    assert_works(launcher, tmp_path, env=os.environ | hostile)


def test_the_packaged_plugin_prints_the_packaged_manifest(root, tmp_path):
    plugin = relocated_launcher(root, tmp_path / "plugin", program="kubectl-nodegrace")
    shipped = (root / "usr/share/nodegrace/reboot-lock.yaml").read_text()
    assert host.run(plugin, "setup", "--print") == shipped


def test_from_a_wheel(tmp_path):
    python = ("--python", sys.executable)
    host.run(UV, "build", *python, "--wheel", "--out-dir", tmp_path, host.PROJECT, timeout=300)
    [wheel] = tmp_path.glob("*.whl")
    host.run(UV, "venv", *python, tmp_path / "venv")
    host.run(UV, "pip", "install", "--python", tmp_path / "venv", *PINS, wheel, timeout=300)
    assert "ConfigMap" in host.run(tmp_path / "venv/bin/kubectl-nodegrace", "setup", "--print")
    assert_works(tmp_path / "venv/bin/nodegrace", tmp_path)


@pytest.mark.extended
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_plugin_with_pipx(tmp_path, source):
    host.need("pipx")
    if source == "wheel":
        host.run(UV, "build", "--wheel", "--out-dir", tmp_path, host.PROJECT, timeout=300)
    [what] = (
        tmp_path.glob("*.whl") if source == "wheel" else [f"git+file://localhost{host.PROJECT}"]
    )
    folders = {"PIPX_HOME": str(tmp_path / "pipx"), "PIPX_BIN_DIR": str(tmp_path / "bin")}
    host.run("pipx", "install", what, env=os.environ | folders, timeout=600)
    environment = {"PATH": f"{tmp_path}/bin:{os.defpath}", "HOME": str(tmp_path)}
    kubectl = binaries.kubernetes("kubectl")
    assert "--if-required" in host.run(kubectl, "nodegrace", "reboot", "--help", env=environment)


def test_the_plugin_imports_nothing_of_linux_or_of_a_node():
    script = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))  # so that an import of any of them fails
import agent.plugin.main, agent.plugin.display
with agent.plugin.display.live_display():
    print("imported")
"""
    absent = "fcntl", "termios", "pwd", "grp", "resource", "dbus_next", "pyroute2", "structlog"
    assert host.run(sys.executable, "-c", script, *absent) == "imported\n"


@pytest.mark.extended
def test_the_ansible_role_and_the_docs_play_are_valid(tmp_path):
    """This runs no task. tests/node/test_ansible.py runs both, against a guest."""
    for playbook in (ansible.INSTALL, ansible.reboot_play(tmp_path)):
        listed = host.run(*ansible.command(tmp_path, "--list-tasks", playbook))
        assert "TAGS" in listed.partition("tasks:")[2]


@pytest.mark.extended
def test_from_git_with_pip(tmp_path):
    host.run(sys.executable, "-m", "venv", tmp_path / "venv", timeout=120)
    source = f"git+file://{host.PROJECT}"
    host.run(tmp_path / "venv/bin/pip", "install", "--no-compile", *PINS, source, timeout=600)
    assert_works(tmp_path / "venv/bin/nodegrace", tmp_path)
