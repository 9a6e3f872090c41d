"""The ways in which real clusters stand between a kubelet and its API server."""

import asyncio
import json
import socket
import time

import pytest

from agent.core.layout import Layout
from agent.kube.client import Client
from tests.integration.harness import pods
from tests.integration.harness.cluster import TOKEN, TOKEN_NODE
from tests.integration.harness.waiting import until
from tests.integration.harness.wire import PORT
from tests.integration.test_credentials import plugin
from tests.rig import host
from tests.rig.controlplane import ControlPlane
from tests.rig.pki import NEW_KEY


@pytest.mark.extended
async def test_a_clusters_authority_may_be_an_intermediate(tmp_path):
    pki = tmp_path / "plane/pki"
    pki.mkdir(parents=True)
    root = ("-keyout", tmp_path / "root.key", "-out", tmp_path / "root.crt", "-subj", "/CN=root")
    host.run("openssl", "req", "-x509", *NEW_KEY, *root)
    signed = ("-CA", tmp_path / "root.crt", "-CAkey", tmp_path / "root.key", "-subj", "/CN=cluster")
    files = ("-keyout", pki / "ca.key", "-out", pki / "ca.crt")
    host.run("openssl", "req", *NEW_KEY, *signed, *files, "-addext", "keyUsage=keyCertSign")
    host.run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", pki / "tokens.key")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        (tmp_path / "port").write_text(str(spare.getsockname()[1]))
    with ControlPlane(saved=tmp_path) as plane:
        client = Client(Layout(kubeconfig=str(plane.node_kubeconfig)))
        try:
            assert (await client.request("GET", "/version"))["major"] == "1"
        finally:
            await client.close()


async def test_the_kubelets_https_proxy_is_used(node):
    asked = []

    async def relay(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        answers, requests = await asyncio.open_connection("127.0.0.1", node.plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            relay(reader, requests), relay(answers, writer), return_exceptions=True
        )

    with node.network.entered():
        listener = socket.create_server(("127.0.0.1", 3128))
    environ = "HTTPS_PROXY=http://127.0.0.1:3128\0NO_PROXY=10.0.0.0/8\0"
    node.scratch.write(f"/proc/{node.kubelet.process.pid}/environ", environ)
    node.write_kubeconfig(node.user, "https://api.invalid:6443")
    async with await asyncio.start_server(tunnel, sock=listener):
        await node.run(pods.replica("web"))
        await node.protect()
        await node.shut_down()
        await node.agent.stop()
    assert asked[0] == [b"CONNECT", b"api.invalid:6443"]
    assert [each.status for each in node.cluster.requests("create pods/eviction")] == [201]


@pytest.mark.extended
@pytest.mark.parametrize("node", [TOKEN_NODE + "-eks"], indirect=True)
async def test_a_short_lived_token_is_renewed_while_idle_and_not_in_the_drain(node):
    calls, answer = node.scratch("/test/calls"), node.scratch.place("/test/answer")

    def issue(seconds):
        expiry = time.strftime("%FT%TZ", time.gmtime(time.time() + seconds))
        answer.write_text(
            json.dumps({"status": {"token": f"{TOKEN}-eks", "expirationTimestamp": expiry}})
        )

    plugin(node, f"echo called >>{calls}; cat {answer}")
    issue(44)
    await node.run(pods.replica("web"))
    await node.protect()
    issue(900)
    await until("the renewal", lambda: calls.read_text().count("called") == 2)
    await node.shut_down()
    assert calls.read_text().count("called") == 2
    assert [each.status for each in node.cluster.requests("create pods/eviction")] == [201]


async def test_the_pod_that_listens_on_the_api_address_stops_after_the_network(node):
    on_host = {"hostNetwork": True}
    admin = {"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}
    relay, cni = await node.run_all(
        [pods.daemon("a", **on_host), pods.daemon("b", container=admin, **on_host)]
    )
    node.scratch.write("/proc/net/tcp", f"0: 0100007F:{PORT:04X} 00000000:0000 0A 0 0 0 0 0 4711\n")
    node.scratch.place(f"/proc/{relay.process.pid}/fd/3").symlink_to("socket:[4711]")
    await node.protect()
    assert "the way to the API server" in (await node.agent.command("plan")).output
    await node.shut_down()
    assert cni.signalled_at < relay.signalled_at
    assert node.journal.warnings() == []
