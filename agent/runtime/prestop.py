"""Run a container's preStop hook, as the kubelet would have."""

import asyncio
import json
from typing import Any

import aiohttp

from agent.core.errors import ContainerError
from agent.runtime.cri import Cri, Listed


async def run_prestop(
    cri: Cri, container: Listed, pod_address: str, seconds: float, ran_for: float | None
) -> None:
    """`ran_for`: an earlier process began the hook that long ago. Only a sleep can go on."""
    try:
        hook = json.loads(container.hook)
        async with asyncio.timeout(seconds):
            if hook.get("sleep"):
                await asyncio.sleep(hook["sleep"].get("seconds", 0) - (ran_for or 0))
            elif ran_for is not None:
                return
            elif hook.get("exec"):
                # Its output stays out of the log, where a tenant's secrets do not belong.
                if status := await cri.execute(container.id, hook["exec"]["command"], seconds):
                    raise ContainerError(f"it exited with status {status}")
            elif hook.get("httpGet"):
                await _get(cri, container, pod_address, hook["httpGet"])
    except TimeoutError as error:
        raise ContainerError("it used up the grace period") from error
    except aiohttp.ClientError as error:
        raise ContainerError(f"its request failed: {type(error).__name__}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ContainerError("its definition is not understood") from error


async def _get(cri: Cri, container: Listed, pod_address: str, action: dict[str, Any]) -> None:
    # The runtime knows no address for a pod on the host's network, but the pod's status does.
    host = action.get("host") or pod_address or await cri.address(container.sandbox_id)
    if not host:
        raise ContainerError("the pod's IP address is not known")
    ports = json.loads(container.ports or "[]")
    named = {port.get("name"): port["containerPort"] for port in ports}
    port = int(named.get(action["port"], action["port"]))
    scheme = "https" if action.get("scheme") == "HTTPS" else "http"
    place = f"[{host}]" if ":" in host else host
    url = f"{scheme}://{place}:{port}/{action.get('path', '').removeprefix('/')}"
    headers = [(header["name"], header["value"]) for header in action.get("httpHeaders") or []]
    # A session of its own: no credentials, proxy or redirects. A pod's certificate is not
    # checked, and any status counts as delivered, as with the kubelet.
    async with (
        aiohttp.ClientSession(headers={"User-Agent": "kube-lifecycle/nodegrace"}) as session,
        session.get(url, headers=headers, allow_redirects=False, ssl=False),
    ):
        pass
