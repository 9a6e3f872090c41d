"""Run a container's preStop hook, as the kubelet would have."""

import asyncio
import json
from typing import Any

import aiohttp
from yarl import URL

from agent.core.errors import ContainerError
from agent.runtime.cri import Cri, Listed

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10


async def run_prestop(
    cri: Cri, container: Listed, pod_address: str, seconds: float, ran_for: float | None
) -> None:
    """If an earlier agent began the hook `ran_for` seconds ago, only a sleep is resumed."""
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
    target = f"{place}:{port}/{action.get('path', '').removeprefix('/')}"
    headers = [(header["name"], header["value"]) for header in action.get("httpHeaders") or []]
    # A new session has no credentials or proxy. Like the kubelet, it retries a TLS error over HTTP.
    async with aiohttp.ClientSession(headers={"User-Agent": "kube-lifecycle/nodegrace"}) as session:
        try:
            await _follow(session, URL(f"{scheme}://{target}"), headers)
        except aiohttp.ClientSSLError:
            plain = [(name, value) for name, value in headers if name.lower() != "authorization"]
            await _follow(session, URL(f"http://{target}"), plain)


async def _follow(session: aiohttp.ClientSession, url: URL, headers: list[tuple[str, str]]) -> None:
    """Like the kubelet, follow redirects on one host, and accept any certificate and status."""
    for _ in range(_MOST_REDIRECTS):
        async with session.get(url, headers=headers, allow_redirects=False, ssl=False) as response:
            location = response.headers.get("Location")
            if response.status not in _REDIRECTS or not location:
                return
        if (following := url.join(URL(location))).host != url.host:
            return
        url = following
