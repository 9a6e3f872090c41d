"""Where the API server is, the kubelet's proxy to it, and how this node proves who it is."""

import base64
import contextlib
import json
import math
import os
import ssl
import time
from dataclasses import dataclass, field
from datetime import datetime
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from asn1crypto import pem, x509

from agent.core.documents import parse_documents
from agent.core.errors import ApiUnreachableError, HostError, InputError, NeedsRootError
from agent.system.processes import run_command

PLUGIN_TIMEOUT = 15.0
_NODE_PREFIX = "system:node:"


def proxy_for(server: str, https_proxy: str, no_proxy: str) -> str | None:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or 443
    exempt = ["localhost", "127.0.0.0/8", "::1", *no_proxy.lower().replace(" ", "").split(",")]
    if not https_proxy or any(_matches(entry, host, port) for entry in exempt if entry):
        return None
    return https_proxy if "://" in https_proxy else f"http://{https_proxy}"


@dataclass
class Credentials:
    server: str = ""
    server_name: str | None = None
    proxy: str | None = None
    tls: ssl.SSLContext | None = None
    token: str | None = None
    node_name: str | None = None  # from the client certificate
    expires: float = math.inf  # since the epoch
    certificate_ends: float | None = None  # since the epoch
    mtimes: dict[Path, int] = field(default_factory=dict)

    def stale(self) -> bool:
        """Whether the token is about to expire, or a file has been rotated."""
        try:
            changed = any(file.stat().st_mtime_ns != mtime for file, mtime in self.mtimes.items())
        except OSError:
            return False  # a file is being rotated, and the loaded credentials may still work
        return changed or time.time() > self.expires - 30

    def read(self, file: Path) -> bytes:
        self.mtimes[file] = file.stat().st_mtime_ns
        return file.read_bytes()


async def load_credentials(kubeconfig: Path) -> Credentials:
    try:
        return await _load(kubeconfig)
    except PermissionError as error:
        raise NeedsRootError(f"cannot read {error.filename}", "Run this as root.") from error
    except (OSError, InputError, ValueError) as error:
        raise ApiUnreachableError(f"cannot use {kubeconfig}: {error}") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise ApiUnreachableError(f"{kubeconfig} is not a complete kubeconfig") from error


async def _load(kubeconfig: Path) -> Credentials:
    found = Credentials()
    document = parse_documents(found.read(kubeconfig))[0]
    context = _named(document, "context", document.get("current-context"))
    cluster = _named(document, "cluster", context["cluster"])
    user = _named(document, "user", context["user"])

    def inline_or_file(entry: dict[str, Any], key: str) -> bytes:
        if inline := entry.get(f"{key}-data"):
            return base64.b64decode(inline)
        return found.read(kubeconfig.parent / entry[key]) if entry.get(key) else b""

    certificate = inline_or_file(user, "client-certificate")
    key = inline_or_file(user, "client-key")
    found.token = user.get("token") or inline_or_file(user, "tokenFile").decode().strip() or None
    if user.get("exec"):
        issued = await _run_plugin(user["exec"], kubeconfig.parent)
        found.token = issued.get("token")
        certificate = issued.get("clientCertificateData", "").encode() or certificate
        key = issued.get("clientKeyData", "").encode() or key
        if expiry := issued.get("expirationTimestamp"):
            found.expires = datetime.fromisoformat(expiry).timestamp()

    found.server = cluster["server"].rstrip("/")
    found.server_name = cluster.get("tls-server-name")
    found.proxy = cluster.get("proxy-url")
    if own := _first_certificate(certificate):
        name = str(own.subject.native.get("common_name"))
        found.node_name = name.removeprefix(_NODE_PREFIX) if name.startswith(_NODE_PREFIX) else None
        found.certificate_ends = own.not_valid_after.timestamp()
    found.tls = _tls(inline_or_file(cluster, "certificate-authority"), certificate, key)
    if cluster.get("insecure-skip-tls-verify"):
        found.tls.check_hostname = False
        found.tls.verify_mode = ssl.CERT_NONE
    return found


def _named(document: dict[str, Any], kind: str, name: str | None) -> Any:
    entries = {entry["name"]: entry[kind] for entry in document[f"{kind}s"]}
    return entries[name or document[f"{kind}s"][0]["name"]]


def _tls(authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # Not create_default_context(): from Python 3.13 it is stricter than older cluster CAs are.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts a cluster's CA as it is, even if it is an intermediate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if authority:
        context.load_verify_locations(cadata=authority.decode())
    else:
        context.load_default_certs()
    if certificate:
        # ssl loads a key only from a file, and a file in memory keeps the key off the disk.
        with os.fdopen(os.memfd_create("client-certificate"), "wb", buffering=0) as memory:
            memory.write(certificate + b"\n" + key)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    return context


def _first_certificate(chain: bytes) -> Any:
    """Return the client's own certificate. The PEM may also hold its issuers and its key."""
    blocks = pem.unarmor(chain, multiple=True) if chain else ()
    der = next((data for kind, _, data in blocks if kind == "CERTIFICATE"), None)
    return der and x509.Certificate.load(der)


async def _run_plugin(plugin: dict[str, Any], folder: Path) -> Any:
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential"}
    environment = {item["name"]: item["value"] for item in plugin.get("env") or []}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps({**request, "spec": {"interactive": False}})
    command = plugin["command"]
    argv = [str(folder / command) if "/" in command else command, *(plugin.get("args") or [])]
    try:
        done = await run_command(argv, PLUGIN_TIMEOUT, os.environ | environment)
    except HostError as error:
        raise InputError(f"{command} gave no credentials: {error}") from error
    if done.status:
        # Its standard output may hold a token, and so stays out of the message.
        said = done.stderr.decode(errors="replace").strip()[-300:]
        raise InputError(f"{command} failed: {said}")
    try:
        return json.loads(done.stdout)["status"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{command} printed no ExecCredential") from error


def _matches(entry: str, host: str, port: int) -> bool:
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    # An entry with a leading dot matches subdomains, but not the domain itself.
    return entry == "*" or host == name or host.endswith(f".{name.removeprefix('.')}")
