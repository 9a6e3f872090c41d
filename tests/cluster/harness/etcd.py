"""A real etcd of several members with TLS, and the files that each kind of host has for one."""

import asyncio
import contextlib
import json
import signal
import ssl
import tempfile
from pathlib import Path

import aiohttp
import yaml

from tests.integration.harness.waiting import cancel, until
from tests.rig import binaries
from tests.rig.controlplane import free_ports
from tests.rig.pki import Pki
from tests.rig.process import Process

LAYOUTS = ("kubeadm", "kubespray", "k3s", "rke2", "unit")
WRITE_WAIT = 5  # an election takes a second or two
_FILES = ("trusted-ca-file", "cert-file", "key-file")


class Member:
    def __init__(self, name, pki, address, ports):
        self.name, self._pki, self.address = name, pki, address
        self.port, self.peer_port = ports
        self.url, self.peer_url = (f"https://{address}:{p}" for p in (self.port, self.peer_port))
        self.identity = pki.issue(name, f"/CN={name}", address=address)
        self.process = None

    def start(self, initial_cluster):
        self._initial_cluster = initial_cluster
        files = (self._pki.ca.certificate, self.identity.certificate, self.identity.key)
        flags = self._options(*files)
        flags |= {f"peer-{key}": flags[key] for key in _FILES}
        flags |= {"listen-client-urls": self.url, "listen-peer-urls": self.peer_url}
        flags |= {"experimental-peer-skip-client-san-verification": "true"}  # all call from one
        flags |= {"initial-advertise-peer-urls": self.peer_url}
        flags |= {"data-dir": self._pki.folder / f"{self.name}.data", "unsafe-no-fsync": "true"}
        argv = [binaries.etcd(), *(f"--{key}={value}" for key, value in flags.items())]
        self.process = Process(argv, self._pki.folder / f"{self.name}.log")

    async def stop(self):
        """As a host that shuts down, so that a leader hands over first."""
        self.process.signal(signal.SIGTERM)
        await until(f"{self.name} to stop", lambda: not self.process.running)

    def show_on(self, scratch, layout):
        """Write what a host of this layout has, with the member's own certificates."""
        sources = (self._pki.ca.certificate, self.identity.certificate, self.identity.key)
        files = [f"/etc/{layout}/pki/etcd/{source.name}" for source in sources]
        for source, file in zip(sources, files, strict=True):
            scratch.write(file, source.read_text(), 0o600)
        options = self._options(*files)
        flags = [f"--{key}={value}" for key, value in options.items()]
        variables = [f"ETCD_{k.upper().replace('-', '_')}={v}" for k, v in options.items()]
        if layout == "kubeadm":
            pod = {"kind": "Pod", "spec": {"containers": [{"command": ["etcd", *flags]}]}}
            scratch.write("/etc/kubernetes/manifests/etcd.yaml", yaml.safe_dump(pod))
        elif layout == "kubespray":
            scratch.write("/etc/etcd.env", "\n".join(["ETCD_PROXY=off", *variables, ""]))
        elif layout == "unit":
            shown = scratch.spawn(["sleep", "infinity"], "/test/etcd.log")
            proc = {"comm": "etcd\n", "cmdline": "/usr/bin/etcd", "environ": "\0".join(variables)}
            scratch.show(shown, "system.slice/etcd.service", **proc)
        else:
            options["client-transport-security"] = {key: options.pop(key) for key in _FILES}
            config = f"/var/lib/rancher/{layout}/server/db/etcd/config"
            scratch.write(config, yaml.safe_dump(options), 0o600)

    def _options(self, *files):
        own = {"name": self.name, "advertise-client-urls": self.url, "client-cert-auth": "true"}
        own["initial-cluster"] = self._initial_cluster
        return own | dict(zip(_FILES, map(str, files), strict=True))


class Etcd:
    def __init__(self, size=3):
        self._size = size

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="nodegrace-etcd-"))
            self._pki = pki = Pki(Path(folder))
            self.client = pki.issue("client", "/CN=client")
            # As on real hosts, each has an address of its own, and all have the same ports.
            numbers, ports = range(1, self._size + 1), free_ports(2)
            self.members = [Member(f"m{n}", pki, f"127.0.0.{n}", ports) for n in numbers]
            for member in self.members:
                member.start(",".join(f"{each.name}={each.peer_url}" for each in self.members))
                stack.callback(member.process.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def urls(self):
        return ",".join(member.url for member in self.members)

    @property
    def flags_of_an_api_server(self):
        files = {
            "ca": self._pki.ca.certificate,
            "cert": self.client.certificate,
            "key": self.client.key,
        }
        return [f"--etcd-{name}file={file}" for name, file in files.items()]

    async def ask(self, member, path, body):
        """Through the JSON gateway, which the agent does not use. None if that fails."""
        tls = ssl.create_default_context(cafile=self._pki.ca.certificate)
        tls.load_cert_chain(self.client.certificate, self.client.key)
        limit = aiohttp.ClientTimeout(total=WRITE_WAIT)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with (
                aiohttp.ClientSession(timeout=limit) as session,
                session.post(f"{member.url}/v3/{path}", data=json.dumps(body), ssl=tls) as answer,
            ):
                return await answer.json() if answer.ok else None
        return None

    async def write(self, member):
        return await self.ask(member, "kv/put", {"key": "dGVzdA==", "value": "eA=="})

    async def healthy(self, *members):
        for member in members or self.members:
            await until(f"{member.name} to be healthy", lambda member=member: self.write(member))

    @contextlib.asynccontextmanager
    async def writing(self):
        """Gives a list that gets, for each write, whether any member accepted it."""
        results = []

        async def keep_writing():
            while True:
                results.append(any(await asyncio.gather(*map(self.write, self.members))))
                await asyncio.sleep(0.25)

        task = asyncio.create_task(keep_writing())
        try:
            yield results
        finally:
            await cancel(task)
