"""Which proxy the kubelet uses for its API server, by Go's reading of its environment."""

import contextlib
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(server: str, https_proxy: str, no_proxy: str) -> str | None:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or 443
    exempt = ["localhost", "127.0.0.0/8", "::1", *no_proxy.lower().replace(" ", "").split(",")]
    if not https_proxy or any(_matches(entry, host, port) for entry in exempt if entry):
        return None
    return https_proxy if "://" in https_proxy else f"http://{https_proxy}"


def _matches(entry: str, host: str, port: int) -> bool:
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    # An entry with a leading dot matches subdomains, but not the domain itself.
    return entry == "*" or host == name or host.endswith(f".{name.removeprefix('.')}")
