"""The hooks that can hold a planned reboot back, and the example against a real Prometheus."""

import contextlib
import json
import shutil

import pytest

from tests.integration.harness.waiting import until
from tests.integration.harness.wire import Wire
from tests.rig import binaries, host
from tests.rig.controlplane import free_ports
from tests.rig.process import Process

FOLDER = "/etc/nodegrace/may-reboot.d"


async def waits_for(node):
    done = await node.agent.command("reboot", "--dry-run", "--skip-check", "-o", "json")
    return done.json()["waitingFor"]


@pytest.mark.parametrize(
    ("script", "mode", "why"),
    [
        ("echo fine", 0o755, None),
        ("echo; echo a backup runs; echo more; exit 3", 0o755, "a backup runs"),
        ("echo $NODEGRACE_PHASE $NODEGRACE_CAUSE >&2; exit 1", 0o755, "may-reboot reboot"),
        ("exit 7", 0o755, "it exited with status 7"),
        ("kill -SEGV $$", 0o755, "it was ended by signal 11"),
        ("sleep 100", 0o755, "it did not end within 1s"),
        ("true", 0o644, "it is not an executable file. Run chmod +x on it, or remove it."),
    ],
)
async def test_a_hook_that_fails_in_any_way_means_not_now(node, script, mode, why):
    node.configure(hookTimeout="1s")
    node.scratch.write(f"{FOLDER}/mine", f"#!/bin/sh\n{script}\n", mode)
    assert await waits_for(node) == ([f"the hook mine ({why})"] if why else [])


async def test_it_is_asked_before_the_cordon_and_again_before_logind(node):
    busy = node.scratch.write("/test/busy", "")
    script = f"#!/bin/sh\ntest ! -e {busy} || {{ printf 'not \\033[2Jyet'; exit 1; }}\n"
    node.scratch.write(f"{FOLDER}/mine", script, 0o755)
    node.scratch.write("/etc/nodegrace/pre-drain.d/spoil", f"#!/bin/sh\ntouch {busy}\n", 0o755)
    await node.protect()
    command = node.agent.begin("reboot", "--skip-check")
    await node.journal.awaits("waiting", r"the hook mine (not \x1b[2Jyet)")
    assert not await node.cluster.cordoned()
    busy.unlink()
    await node.journal.awaits("waiting", "the hook mine", count=2)
    assert (await node.cluster.cordoned(), node.logind.asked_for) == (True, [])
    busy.unlink()
    assert await command.wait() == 0
    assert "\x1b" not in command.output.read_text()


@contextlib.contextmanager
def prometheus(folder, port, **alerts):
    """Each alert is given as its `for`."""
    rules = [{"alert": name, "expr": "vector(1)", "for": wait} for name, wait in alerts.items()]
    (folder / "rules").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    config = {"global": {"evaluation_interval": "200ms"}, "rule_files": ["rules"]}
    (folder / "config").write_text(json.dumps(config))
    flags = f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"
    argv = [binaries.prometheus(), *flags, f"--web.listen-address=127.0.0.1:{port}"]
    process = Process(argv, folder / "prometheus.log")
    try:
        yield
    finally:
        process.kill()


async def test_the_example_waits_for_alerts_that_fire(node, tmp_path):
    [port] = free_ports(1)
    shutil.copy(host.PROJECT / "packaging/files/prometheus-hook", node.scratch.place(f"{FOLDER}/p"))
    node.scratch.write("/etc/nodegrace/prometheus-url", f"\ufeffhttp://127.0.0.1:{port}/\r\n")
    assert "cannot ask Prometheus" in (await waits_for(node))[0]
    await (wire := Wire(port, port)).listen(node.network)

    async def gives(expected):
        return await waits_for(node) == expected

    with prometheus(tmp_path, port, DiskFull="0s", Pending="1h", Watchdog="0s"):
        await until("the alert", lambda: gives(["the hook p (alerts are firing: DiskFull)"]))
    with prometheus(tmp_path, port, Pending="1h", Watchdog="0s", NodegraceRebootRequired="0s"):
        await until("no alert", lambda: gives([]))
    await wire.refuse()
