"""A client for the container runtime's CRI socket."""

import asyncio
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from agent.core.errors import ContainerError
from agent.core.pods import CRITICAL_PRIORITY, ROLE_ANNOTATION, Pod
from agent.system.grpc import load_methods

TIMEOUT = 3.0
_RUNNING, _EXITED = 1, 2  # ContainerState
METHODS = load_methods(Path(__file__).with_name("cri.binpb"))


@dataclass(frozen=True)
class Listed:
    """A running container."""

    id: str
    name: str
    pod_uid: str = ""
    sandbox_id: str = ""
    image: str = ""
    hook: str = ""  # the preStop handler, as JSON
    ports: str = ""  # as JSON


@dataclass(frozen=True)
class Listing:
    containers: list[Listed]
    sandboxes: set[str]
    pods: dict[str, Pod]  # those with a running container, by UID


class Cri:
    def __init__(self, socket: str | None) -> None:
        self._socket = socket
        self._channel: Channel | None = None

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    async def version(self) -> tuple[str, str]:
        reply = await self._call("Version")
        return reply.runtime_name, reply.runtime_version

    async def list_running(self) -> Listing:
        found = await self._call("ListContainers", filter={"state": {"state": _RUNNING}})
        sandboxes = {box.id: box for box in (await self._call("ListPodSandbox")).items}
        listing = Listing([], set(sandboxes), {})
        for container in found.containers:
            if (sandbox := sandboxes.get(container.pod_sandbox_id)) is None:
                continue
            notes = container.annotations
            listed = Listed(
                container.id,
                container.metadata.name,
                sandbox.metadata.uid,
                sandbox.id,
                container.image_ref,
                notes.get("io.kubernetes.container.preStopHandler", ""),
                notes.get("io.kubernetes.container.ports", ""),
            )
            listing.containers.append(listed)
            grace = notes.get("io.kubernetes.pod.terminationGracePeriod", "")
            listing.pods[listed.pod_uid] = _guess_pod(sandbox, grace)
        return listing

    async def stop(self, container_id: str, grace: int) -> None:
        """The runtime signals the container, unless it already has, and kills it after `grace`."""
        await self._call("StopContainer", grace + TIMEOUT, container_id=container_id, timeout=grace)

    async def execute(self, container_id: str, command: Sequence[str], seconds: float) -> int:
        reply = await self._call(
            "ExecSync", seconds, container_id=container_id, cmd=command, timeout=math.ceil(seconds)
        )
        return int(reply.exit_code)

    async def exit_code(self, container_id: str) -> int | None:
        """Return None until the runtime has seen the container exit."""
        status = (await self._call("ContainerStatus", container_id=container_id)).status
        return int(status.exit_code) if status.state == _EXITED else None

    async def address(self, sandbox_id: str) -> str:
        """Return the pod's IP address, which is empty for a pod on the host's network."""
        reply = await self._call("PodSandboxStatus", pod_sandbox_id=sandbox_id)
        return str(reply.status.network.ip)

    async def stop_signal(self, image: str) -> str | None:
        """The image's STOPSIGNAL, or None if the runtime does not show it."""
        reply = await self._call("ImageStatus", image={"image": image}, verbose=True)
        try:
            config = json.loads(reply.info["info"])["imageSpec"]["config"]
            return str(config.get("StopSignal") or "SIGTERM")
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    async def _call(self, name: str, wait: float = TIMEOUT, **fields: object) -> Any:
        if not self._socket:
            raise ContainerError("no CRI socket was found", "Set containerRuntimeEndpoint.")
        self._channel = self._channel or Channel(path=self._socket)
        path, request, response = METHODS[name]
        call: Any = UnaryUnaryMethod(self._channel, path, request, response)
        try:
            async with asyncio.timeout(wait):
                return await call(request(**fields))
        except TimeoutError as error:
            raise ContainerError(f"the runtime did not answer {name} in time") from error
        except OSError as error:
            raise ContainerError(f"cannot reach {self._socket}: {error.strerror}") from error
        except GRPCError as error:
            raise ContainerError(f"{name} failed: {error.message or error.status.name}") from error
        except (StreamTerminatedError, ProtocolError, DecodeError) as error:
            raise ContainerError(f"the runtime broke off {name}: {error}") from error


def _guess_pod(sandbox: Any, grace: str) -> Pod:
    """CRI shows no priority and no owner, so the namespace and the labels stand in for them."""
    labels, notes, names = dict(sandbox.labels), sandbox.annotations, sandbox.metadata
    static = notes.get("kubernetes.io/config.source") in ("file", "http")
    return Pod(
        namespace=names.namespace,
        name=names.name,
        uid=names.uid,
        priority=CRITICAL_PRIORITY if names.namespace == "kube-system" else 0,
        grace=int(grace) if grace.isdecimal() else None,
        controller="DaemonSet" if "pod-template-generation" in labels else None,
        static_uid=names.uid if static else None,
        persistent=True,  # CRI shows no volumes, so have the drain look in the mount table
        role_claim=notes.get(ROLE_ANNOTATION),
        labels=labels,
        in_api=False,
    )
