"""A container runtime that hangs or is gone, and the preStop hooks that the agent runs itself."""

import asyncio
import shutil
import socket

import pytest
from aiohttp import web

from tests.integration.harness import pods
from tests.integration.harness.promises import assert_drained_in_order
from tests.integration.harness.runtime import POD_ADDRESS
from tests.integration.harness.waiting import until


def hide_processes(node):
    """As Kata and gVisor do, which leaves the agent with CRI alone."""
    for container in node.runtime.containers.values():
        container.process.on_end = lambda: None
    shutil.rmtree(node.scratch("/sys/fs/cgroup/kubepods.slice"))


async def test_containers_whose_processes_are_hidden_are_stopped_through_cri(node):
    containers = await node.run_all(pods.mixed())
    hide_processes(node)
    await node.protect()
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert all(each.told_to_stop for each in containers)


@pytest.mark.extended
async def test_one_pod_whose_cri_calls_hang_is_named_and_the_others_finish(node):
    """talos#7854"""
    node.configure(shutdownGracePeriod="8s", shutdownGracePeriodCriticalPods="4s")
    stuck, *others = await node.run_all([pods.bare("stuck"), pods.bare("ok"), pods.critical("dns")])
    hide_processes(node)
    node.runtime.hanging.add(stuck.id)
    await node.protect()
    await node.shut_down()
    assert all(each.stopped_gracefully for each in others)
    outcomes = {name: pod["outcome"] for name, pod in (await node.report()).items()}
    assert outcomes == {"stuck": "unknown", "ok": "exited", "dns": "exited"}
    assert [entry["POD"] for entry in node.journal.of("pod-unknown")] == [f"{node.name}/stuck"]


@pytest.mark.extended
async def test_a_hanging_hook_call_does_not_cost_the_pod_its_signal(node):
    """talos#7854"""
    hook = pods.pre_stop(exec={"command": ["flush"]})
    stuck = await node.run(pods.bare("stuck", grace=1, container=hook))
    dns = await node.run(pods.critical("dns"))
    node.runtime.hanging.add(stuck.id)
    await node.protect()
    await node.shut_down()
    assert_drained_in_order(node, [stuck, dns])


@pytest.mark.parametrize("fault", ["gone", pytest.param("hanging", marks=pytest.mark.extended)])
async def test_with_no_runtime_the_containers_are_found_by_their_cgroups(node, fault):
    containers = await node.run_all([pods.bare("bare", grace=9), pods.critical("dns", grace=9)])
    if fault == "gone":
        await node.runtime.stop()
    else:
        node.runtime.hangs = True
    await node.protect()
    await node.journal.awaits("degraded", "Cannot list the node's containers")
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert {each.signalled_by for each in containers} == {node.agent.process.pid}


@pytest.mark.extended
async def test_a_restarted_runtime_is_used_again(node):
    await node.protect()
    await node.runtime.stop()
    await node.runtime.start()
    hook = pods.pre_stop(exec={"command": ["flush", "--now"]})
    bare = await node.run(pods.bare("bare", container=hook))
    await node.protected()
    await node.shut_down()
    assert (bare.executed, bare.stopped_gracefully) == ([["flush", "--now"]], True)


async def test_a_pod_that_ignores_its_signal_is_dead_before_the_lock_goes(node):
    bare = await node.run(pods.bare("bare", grace=1), stubborn=True)
    await node.protect()
    await node.shut_down()
    assert (len(bare.signals), bare.process.status, node.left_running) == (1, 137, [])
    assert "terminationGracePeriodSeconds" in await node.journal.awaits("pod-killed")
    assert (await node.agent.command("report")).status == 1


@pytest.mark.parametrize("scheme", ["HTTP", pytest.param("HTTPS", marks=pytest.mark.extended)])
async def test_an_http_hook_goes_straight_to_the_pod_and_stays_on_its_host(node, scheme):
    heard = []

    async def answer(request):
        heard.append((request.raw_path, dict(request.headers), bare.signals))
        onward = "/moved" if request.path == "/quit" else "http://127.0.0.1:8080/elsewhere"
        return web.Response(status=302, headers={"Location": onward})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    with node.network.entered():
        listener = socket.create_server((POD_ADDRESS, 8080))
    await web.SockSite(runner, listener).start()
    try:
        # A request through this proxy would show as a whole URL.
        proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY"), f"http://{POD_ADDRESS}:8080")
        node.agent.environment |= proxies
        action = {"path": "/quit", "port": "admin", "httpHeaders": [{"name": "X-A", "value": "b"}]}
        action["scheme"] = scheme  # the server speaks HTTP either way
        ports = {"ports": [{"name": "admin", "containerPort": 8080}]}
        bare = await node.run(pods.bare("bare", container=pods.pre_stop(httpGet=action) | ports))
        await node.protect()
        await node.shut_down()
    finally:
        await runner.cleanup()
    [(path, headers, signals_by_then), (second, _, _)] = heard
    assert second == "/moved"
    assert (path, headers["X-A"], signals_by_then) == ("/quit", "b", [])
    assert "Authorization" not in headers
    assert bare.stopped_gracefully


@pytest.mark.extended
async def test_a_pod_is_not_ready_while_its_hook_sleeps(node):
    """kubernetes#116965"""
    bare = await node.run(pods.bare("bare", container=pods.pre_stop(sleep={"seconds": 1})))
    await node.protect()
    await node.logind.announce()
    [marking] = await until("the mark", lambda: node.cluster.requests("patch pods/status"))
    await node.released()
    assert marking.body["status"]["conditions"][0]["status"] == "False"
    assert marking.at < bare.signalled_at
    assert (await node.report())["bare"]["seconds"] >= 1


async def test_moving_away_from_a_hanging_runtime_does_not_end_the_inventory(node):
    node.runtime.hangs = True
    await node.protect()  # sooner than the runtime's first call times out
    node.configure(containerRuntimeEndpoint=f"unix://{node.scratch('/run/other.sock')}")
    node.agent.reload()
    await node.journal.awaits("settings-reloaded")
    await node.journal.awaits("degraded", "other.sock")


async def test_under_cri_os_rules_a_cancelled_drain_kills_nothing(node):
    node.runtime.name = "cri-o"
    # Only the runtime knows this signal's number, so the stop has to go through it.
    options = {"stubborn": True, "stop_signal": "SIGRTMIN+3"}
    bare = await node.run(pods.bare("bare", grace=2), **options)
    bare.told_to_stop = True  # the stand-in has no number for it either
    await node.protect()
    draining = node.agent.begin("drain", "--all")
    await until("the call", lambda: node.runtime.stops)
    assert (await node.agent.command("resume")).status == 0
    await draining.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(bare.process.ended.wait(), 3)
    assert (await node.agent.command("drain", "--all")).status == 1
    assert (bare.process.status, (await node.report())["bare"]["outcome"]) == (137, "killed")
