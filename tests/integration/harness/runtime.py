"""A CRI server. Like containerd, it signals a container once, however often it is asked."""

import asyncio
import json
import signal

from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from agent.runtime.cri import METHODS  # the node tests hold these against containerd
from tests.integration.harness.waiting import cancel

POD_ADDRESS = "127.0.0.2"
RUNNING, EXITED = 1, 2


class _Server(Server):
    """Ends its connections when it closes, as a process that exits would."""

    def __init__(self, handlers):
        super().__init__(handlers)
        self._protocols = []

    def _protocol_factory(self):
        self._protocols.append(super()._protocol_factory())
        return self._protocols[-1]

    def close(self):
        super().close()
        for protocol in self._protocols:
            protocol.connection.close()


class Runtime:
    def __init__(self, scratch):
        self._socket = scratch.place("/run/containerd/containerd.sock")
        self._server = None
        self.containers = {}
        self.listings = 0
        self.hanging = set()  # IDs of containers about which no call is answered
        self.hangs = False  # nor is any other
        self.name, self.stops = "containerd", set()

    async def start(self):
        self._server = _Server([self])
        await self._server.start(path=str(self._socket))

    async def stop(self):
        if server := self._server:
            self._server = None
            server.close()
            await server.wait_closed()
        await cancel(*self.stops)

    async def stop_container(self, container, grace):
        if grace and not container.told_to_stop:
            container.told_to_stop = True
            container.process.signal(signal.Signals[container.stop_signal])
        try:
            await asyncio.wait_for(container.process.ended.wait(), grace)
        except TimeoutError:
            await container.process.kill()

    def __mapping__(self):
        methods = {
            "Version": self._version,
            "ListContainers": self._containers,
            "ListPodSandbox": self._sandboxes,
            "StopContainer": self._stop,
            "ExecSync": self._execute,
            "ContainerStatus": self._status,
            "PodSandboxStatus": self._sandbox_status,
            "ImageStatus": self._image,
        }
        return {path: self._handler(*kinds, methods[n]) for n, (path, *kinds) in METHODS.items()}

    def _handler(self, asked, answered, method):
        async def handle(stream):
            request = await stream.recv_message()
            if self.hangs or getattr(request, "container_id", None) in self.hanging:
                await asyncio.Event().wait()
            await stream.send_message(answered(**await method(request)))

        return Handler(handle, Cardinality.UNARY_UNARY, asked, answered)

    async def _version(self, _request):
        return {"runtime_name": self.name, "runtime_version": "1.7.0"}

    async def _containers(self, _request):
        self.listings += 1
        listed = [
            {
                "id": each.id,
                "pod_sandbox_id": each.uid,
                "metadata": {"name": "main"},
                "image_ref": each.stop_signal,
                "annotations": each.annotations(),
            }
            for each in self.containers.values()
            if not each.process.ended.is_set()
        ]
        return {"containers": listed}

    async def _sandboxes(self, _request):
        listed = [
            {
                "id": each.uid,
                "metadata": {k: each.pod["metadata"][k] for k in ("name", "uid", "namespace")},
                "labels": each.pod["metadata"].get("labels", {}),
            }
            for each in self.containers.values()
        ]
        return {"items": listed}

    async def _stop(self, request):
        stop = self.stop_container(self.containers[request.container_id], request.timeout)
        if self.name == "cri-o":  # its wait for the kill outlasts the call
            self.stops.add(task := asyncio.create_task(stop))
            stop = asyncio.shield(task)
        await stop
        return {}

    async def _execute(self, request):
        self.containers[request.container_id].executed.append(list(request.cmd))
        return {"exit_code": 0}

    async def _status(self, request):
        status = self.containers[request.container_id].process.status
        return {"status": {"state": RUNNING if status is None else EXITED, "exit_code": status}}

    async def _sandbox_status(self, _request):
        return {"status": {"network": {"ip": POD_ADDRESS}}}

    async def _image(self, request):
        """An image is named after its stop signal."""
        info = {"imageSpec": {"config": {"StopSignal": request.image.image}}}
        return {"info": {"info": json.dumps(info)}}
