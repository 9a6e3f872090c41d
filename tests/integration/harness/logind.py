"""A logind that hands out real descriptors, and reads its limit from the drop-ins."""

import asyncio
import os
import re
import time

from dbus_next import Message, MessageType

from tests.integration.harness.bus import Peer, RefusalError

PATH, INTERFACE = "/org/freedesktop/login1", "org.freedesktop.login1.Manager"


def prepare_for_shutdown(signature, body, destination=None):
    place = (destination, PATH, INTERFACE, "PrepareForShutdown")
    return Message(*place, MessageType.SIGNAL, signature=signature, body=body)


class Logind(Peer):
    name = "org.freedesktop.login1"

    def __init__(self, daemon, scratch):
        super().__init__(daemon)
        self._scratch = scratch
        self._locks = {}  # our end of each pipe, and Inhibit's arguments
        self.others = []  # locks of other programs, as ListInhibitors gives them
        self.limit = 5
        self.preparing = False
        self.reloads_at_once = True
        self.granted = 0
        self.asked_for = []  # Reboot or PowerOff
        self.releases = []  # each moment at which the last lock went
        self.on_release = lambda: None

    @property
    def locks(self):
        return list(self._locks.values())

    async def connect(self):
        self.read_settings()
        await super().connect()

    async def restart(self):
        """Locks outlast it, as the real ones do."""
        await self.disconnect()
        await self.connect()

    async def close(self):
        await self.disconnect()
        for descriptor in list(self._locks):
            self._drop(descriptor)

    def read_settings(self):
        pattern = "systemd/logind.conf.d/*.conf"
        folders = map(self._scratch, ("/usr/lib", "/run", "/etc"))
        files = {file.name: file for folder in folders for file in folder.glob(pattern)}
        text = "\n".join(files[name].read_text() for name in sorted(files))
        self.limit = int([5, *re.findall(r"InhibitDelayMaxSec=(\d+)", text)][-1])

    def hang_up(self):
        if self.reloads_at_once:
            self.read_settings()

    async def announce(self, active=True):
        self.preparing = active
        await self.send(prepare_for_shutdown("b", [active]))

    def properties(self):
        return {
            "InhibitDelayMaxUSec": ("t", self.limit * 10**6),
            "PreparingForShutdown": ("b", self.preparing),
        }

    def do_inhibit(self, call):
        if self.preparing:
            raise RefusalError("the operation is already running")
        ours, theirs = os.pipe()
        self._locks[ours] = tuple(call.body)
        self.granted += 1
        asyncio.get_running_loop().add_reader(ours, self._drop, ours)
        sent = self.send(Message.new_method_return(call, "h", [0], [theirs]))
        sent.add_done_callback(lambda _: os.close(theirs))

    def do_reboot(self, call):
        skips = call.member.endswith("WithFlags") and call.body[0] & 16
        if any(lock[3] == "block" for lock in self.others) and not skips:  # as from systemd 257
            raise RefusalError("Operation denied due to active block inhibitor")
        self.asked_for.append(call.member)
        self._announcing = asyncio.ensure_future(self.announce())
        self.preparing = True
        return "", []

    do_poweroff = do_rebootwithflags = do_poweroffwithflags = do_reboot

    def do_listinhibitors(self, _call):
        return "a(ssssuu)", [[*([*lock, 0, 1] for lock in self.locks), *self.others]]

    def _drop(self, descriptor):
        asyncio.get_running_loop().remove_reader(descriptor)
        os.close(descriptor)
        del self._locks[descriptor]
        if not self._locks:
            self.releases.append(time.monotonic())
            self.on_release()
