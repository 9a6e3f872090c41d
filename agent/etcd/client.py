"""Ask etcd for its members' health, and hold the lease that lets one member's node reboot.

This speaks gRPC, because k3s and RKE2 serve etcd's JSON gateway on the loopback address alone.
"""

import asyncio
import contextlib
import errno
import math
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from agent.core.errors import EtcdError
from agent.core.etcd import EtcdMember, EtcdSettings
from agent.system.grpc import load_methods

LEASE_KEY = "/nodegrace/reboot"
TIMEOUT = 3.0
_METHODS = load_methods(Path(__file__).with_name("etcd.binpb"))
_BY_MOD_REVISION = 2  # Compare.CompareTarget


class Etcd:
    """Every method raises EtcdError. No connection is kept, since the calls are few."""

    def __init__(self, settings: EtcdSettings) -> None:
        self._settings = settings
        self._urls = [settings.url, *settings.peer_urls]  # the first is the last that answered

    async def members(self) -> list[EtcdMember]:
        """Ask every member itself, since a list of members says nothing of their health."""
        listing = await self._call_any("MemberList")
        asked_local = self._urls[0] == self._settings.url

        async def examine(member: Any) -> EtcdMember:
            same_name = member.name == self._settings.name
            is_local = member.id == listing.header.member_id if asked_local else same_name
            name = member.name or ", ".join(member.peer_urls)
            return EtcdMember(name, is_local, not member.is_learner, await self._problem_of(member))

        return await asyncio.gather(*map(examine, listing.members))

    async def lease_holder(self) -> str:
        """The name of the node that has the lease, which is empty if none has."""
        return (await self._read_lease())[0]

    async def take_lease(self, node: str, seconds: float) -> bool:
        """Take or renew it, unless another node has it. It lapses after `seconds`."""
        holder, revision = await self._read_lease()
        if holder not in ("", node):
            return False
        lease = await self._call_any("LeaseGrant", ttl=math.ceil(seconds))
        put = {"key": LEASE_KEY, "value": node, "lease": lease.id}
        return await self._change_lease(revision, request_put=put)

    async def give_back_lease(self, node: str) -> None:
        holder, revision = await self._read_lease()
        if holder == node:
            await self._change_lease(revision, request_delete_range={"key": LEASE_KEY})

    async def _read_lease(self) -> tuple[str, int]:
        found = (await self._call_any("Range", key=LEASE_KEY)).kvs
        return (
            (found[0].value.decode(errors="replace"), found[0].mod_revision) if found else ("", 0)
        )

    async def _change_lease(self, revision: int, **operation: object) -> bool:
        unchanged = {"key": LEASE_KEY, "target": _BY_MOD_REVISION, "mod_revision": revision}
        reply = await self._call_any("Txn", compare=[unchanged], success=[operation])
        return bool(reply.succeeded)

    async def _problem_of(self, member: Any) -> str:
        problem = "it has not started"
        for url in member.client_urls:
            try:
                status = await self._call(url, "Status")
                if status.header.member_id != member.id:  # as when each advertises localhost
                    raise EtcdError(f"another member answers at {url}")
                if not (status.errors or member.is_learner):
                    # It can answer this only once it has caught up with a quorum.
                    await self._call(url, "Range", key=LEASE_KEY)
            except EtcdError as error:
                problem = error.message
            else:
                return ", ".join(" ".join(each.split()) for each in status.errors)
        return problem

    async def _call_any(self, name: str, **fields: object) -> Any:
        failures = []
        for url in self._urls:
            try:
                reply = await self._call(url, name, **fields)
            except EtcdError as error:
                failures.append(error)
            else:
                self._urls.sort(key=lambda each: each != url)
                return reply
        raise failures[0]

    async def _call(self, url: str, name: str, **fields: object) -> Any:
        path, request, response = _METHODS[name]
        try:
            place = urlsplit(url)
            tls = self._tls() if place.scheme == "https" else None
            with contextlib.closing(Channel(place.hostname, place.port, ssl=tls)) as channel:
                call: Any = UnaryUnaryMethod(channel, path, request, response)
                async with asyncio.timeout(TIMEOUT):
                    return await call(request(**fields))
        except TimeoutError as error:
            raise EtcdError(f"{url} did not answer in time") from error
        except GRPCError as error:
            raise EtcdError(f"{url} says: {error.message or error.status.name}") from error
        except (StreamTerminatedError, ProtocolError, DecodeError) as error:
            raise EtcdError(f"{url} broke off. Does it trust this member's certificate?") from error
        except (OSError, ValueError) as error:
            cause = str(error)
            if isinstance(error, ConnectionError):  # asyncio's own words leave the reason out
                cause = os.strerror(error.errno or errno.ECONNRESET)
            raise EtcdError(f"{url}: {cause}") from error

    def _tls(self) -> ssl.SSLContext:
        settings, context = self._settings, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.set_alpn_protocols(["h2"])
        try:
            context.load_verify_locations(settings.authority or settings.certificate)
            context.load_cert_chain(settings.certificate, settings.key, password="")
        except OSError as error:
            files = ", ".join(
                filter(None, [settings.authority, settings.certificate, settings.key])
            )
            raise EtcdError(f"cannot use its certificates ({files}): {error.strerror}") from error
        return context
