"""The kubelet's credentials, as they change and in their other forms."""

import json

import pytest

from tests.integration.harness import pods
from tests.integration.harness.cluster import TOKEN, TOKEN_NODE
from tests.integration.harness.kubelet import KUBECONFIG


def plugin(node, script):
    file = node.scratch.write("/usr/bin/credentials", f"#!/bin/sh\n{script}\n", 0o755)
    definition = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": str(file),
        "args": ["cluster-a"],
        "env": [{"name": "REGION", "value": "north"}],
    }
    node.write_kubeconfig({"exec": definition})


async def test_a_rotated_certificate_is_used_without_a_restart(node):
    await node.run(pods.replica("web"))
    await node.protect()
    node.issue_certificate()
    await node.shut_down()
    [eviction] = node.cluster.requests("create pods/eviction")
    assert eviction.status == 201
    assert eviction.credential != node.cluster.requests("list pods")[0].credential


async def test_an_expired_certificate_is_reported_and_its_successor_is_picked_up(node):
    node.issue_certificate(days=-1)
    await node.agent.start()
    await node.journal.awaits("degraded", "expired")
    node.issue_certificate()
    await node.protected()
    await node.journal.awaits("recovered")


@pytest.mark.extended
async def test_a_node_that_joins_after_the_start_is_picked_up(node):
    node.scratch(KUBECONFIG).unlink()
    await node.run(pods.replica("web"))
    await node.agent.start()
    await node.journal.awaits("degraded", KUBECONFIG)
    node.write_kubeconfig(node.user)
    await node.protected()


@pytest.mark.parametrize("node", [TOKEN_NODE], indirect=True)
async def test_an_exec_plugin_gives_a_token_and_is_asked_again_when_it_is_rejected(node):
    def answer(token):
        node.scratch.write("/test/answer", json.dumps({"status": {"token": token}}))

    calls = node.scratch("/test/calls")
    plugin(node, f'echo "$1 $REGION" >> {calls}; cat {node.scratch("/test/answer")}')
    answer("revoked")
    await node.run(pods.replica("web"))
    await node.agent.start()
    await node.journal.awaits("degraded", "rejects the kubelet's credentials")
    answer(TOKEN)
    await node.protected()
    before = calls.read_text()
    await node.shut_down()
    assert [each.status for each in node.cluster.requests("create pods/eviction")] == [201]
    assert calls.read_text() == before
    assert set(before.splitlines()) == {"cluster-a north"}


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        pytest.param("echo no role >&2; exit 3", "failed: no role", id="fails"),
        pytest.param("echo '{}'", "printed no ExecCredential", id="prints nothing of use"),
        pytest.param("exec sleep 60", "has not answered", id="hangs", marks=pytest.mark.extended),
    ],
)
async def test_a_plugin_that_fails_or_hangs_leaves_a_drain_in_place(node, script, reason):
    plugin(node, script)
    bare = await node.run(pods.bare("bare"))
    await node.agent.start()
    await node.shut_down()
    assert bare.stopped_gracefully
    [loss] = node.journal.said("api-lost")
    assert reason in loss
    assert await node.agent.stop() == 0
