"""Which command line the kubelet's checks go by."""

import pytest

from agent.core.errors import HostError
from agent.core.layout import Layout
from agent.host.kubelet.command_line import KubeletUnit, command_line, minor_version, read_unit
from tests.unit.checks.hosts import CONFIG, PROGRAM


class Systemd:
    """Its side of the bus, for one unit."""

    def __init__(self, *words, **properties):
        usual = {"LoadState": "loaded", "UnitFileState": "enabled", "NeedDaemonReload": False}
        self._properties = {**usual, "ExecStart": [[words[0], list(words), False]], **properties}

    async def call(self, _target, member, *_):
        return ["/unit"] if member == "LoadUnit" else [self._properties]


def unit(*argv):
    return KubeletUnit("kubelet.service", argv, "enabled", stale=False)


def run_kubelet(host, *argv):
    host.write("/proc/7/comm", "kubelet\n")
    host.write("/proc/7/cgroup", "0::/system.slice/kubelet.service\n")
    host.write("/proc/7/cmdline", "\0".join(argv))


async def test_variables_are_expanded_as_systemd_does(host):
    lines = ["# A=commented", 'A="--a=1 \\', '--b=2"', "B=--c 'd e'", "NAME = 'two words'"]
    host.write("/etc/default/kubelet", "\n".join(lines))
    systemd = Systemd(
        *(PROGRAM, "$A", "$B", "$UNSET", "--name=${NAME}", "$C"),
        Environment=["A=overridden", "C=--f=g"],
        EnvironmentFiles=[["/absent", True], ["/etc/default/kube*", True]],
    )
    found = await read_unit(systemd, host.paths, "kubelet.service")
    assert found.argv == (PROGRAM, "--a=1", "--b=2", "--c", "d e", "--name=two words", "--f=g")


@pytest.mark.parametrize(
    ("properties", "says"),
    [({"Environment": ["A=--a='b"]}, "unclosed quote"), ({"LoadState": "not-found"}, "has no")],
)
async def test_a_unit_that_cannot_be_read_says_why(host, properties, says):
    with pytest.raises(HostError, match=says):
        await read_unit(Systemd(PROGRAM, "$A", **properties), host.paths, "kubelet.service")


def test_what_will_run_next_counts_and_not_what_runs_now(host):
    run_kubelet(host, PROGRAM, "--old")
    assert command_line(host.paths, Layout(), unit(PROGRAM, "--new")) == (PROGRAM, "--new")


def test_behind_a_launcher_the_running_kubelet_counts(host):
    run_kubelet(host, "kubelet", "--old")
    host.paths("/proc/7/exe").symlink_to("/opt/kubelet (deleted)")
    assert command_line(host.paths, Layout(), unit("/usr/bin/rke2")) == ("/opt/kubelet", "--old")


def test_behind_a_launcher_nothing_is_guessed(host):
    with pytest.raises(HostError, match="no kubelet"):
        command_line(host.paths, Layout(), unit("/usr/bin/rke2"))


def test_k3s_is_not_taken_for_a_kubelet(host):
    with pytest.raises(HostError, match="k3s"):
        command_line(host.paths, Layout(kubelet_unit="k3s.service"), None)


def test_without_systemd_kubeadms_file_counts(host):
    assert command_line(host.paths, Layout(), None) == (PROGRAM, f"--config={CONFIG}")


async def test_the_version_is_the_installed_programs(host):
    host.install(35)
    assert await minor_version(host.paths(PROGRAM)) == 35
    host.write(PROGRAM, "#!/bin/sh\nexit 1\n")
    with pytest.raises(HostError, match="not known"):
        await minor_version(host.paths(PROGRAM))
