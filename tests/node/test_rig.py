"""The rig gets past an emulator that hangs, which would otherwise fail some test at random."""

import pytest

from tests.rig import machine

pytestmark = pytest.mark.extended


def test_a_kernel_that_hangs_as_it_starts_is_started_again(guests, monkeypatch):
    with guests.scenario("hung-kernel") as node:
        process, extras = machine.Process, [["-S"], []]  # -S: the CPUs never run
        monkeypatch.setattr(
            machine, "Process", lambda argv, *rest: process([*argv, *extras.pop(0)], *rest)
        )
        before = node.boot_id
        node.run("sync")
        node.cut_power()
        node.boot()
        assert extras == []
        assert node.boot_id != before
