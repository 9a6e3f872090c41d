"""etcd's members and its one key, behind the agent's real client."""

import asyncio
from types import SimpleNamespace as Message

from agent.core.errors import EtcdError
from agent.core.etcd import EtcdSettings
from agent.etcd import client
from agent.system.waiting import now


class Etcd:
    def __init__(self, names, latency):
        self.names, self.latency = names, latency
        self.up = set(names)
        self._holder, self._revision, self._lapses_at = "", 0, 0

    @property
    def holder(self):
        return self._holder if now() < self._lapses_at else ""

    def serve(self, member, method, fields):
        if member not in self.up:
            raise EtcdError(f"{member}: Connection refused")
        header = Message(member_id=member)
        if method == "MemberList":
            listed = [Message(id=n, name=n, client_urls=[n], is_learner=False) for n in self.names]
            return Message(header=header, members=listed)
        has_quorum = len(self.up) > len(self.names) / 2
        if method == "Status":
            return Message(header=header, errors=["etcdserver: no leader"] * (not has_quorum))
        if not has_quorum:
            raise EtcdError(f"{member} did not answer in time")
        return self._serve_key(method, fields)

    def _serve_key(self, method, fields):
        revision = self._revision if self.holder else 0
        if method == "Range":
            key = Message(value=self.holder.encode(), mod_revision=revision)
            return Message(kvs=[key] * bool(self.holder))
        if method == "LeaseGrant":
            return Message(id=now() + fields["ttl"])  # its ID is when it lapses
        if succeeded := fields["compare"][0]["mod_revision"] == revision:
            put = fields["success"][0].get("request_put", {"value": "", "lease": 0})
            self._holder, self._lapses_at = put["value"], put["lease"]
            self._revision += 1
        return Message(succeeded=succeeded)


class Client(client.Etcd):
    """A member's URL is its name."""

    def __init__(self, etcd, name):
        super().__init__(EtcdSettings(name, name, tuple(n for n in etcd.names if n != name)))
        self._etcd = etcd

    async def _call(self, url, name, **fields):
        await asyncio.sleep(self._etcd.latency / 2)
        reply = self._etcd.serve(url, name, fields)
        await asyncio.sleep(self._etcd.latency / 2)
        return reply
