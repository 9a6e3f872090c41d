"""logind's lock is the writing end of a pipe: it is released when the last copy is closed."""

import os
import select
import threading

import pytest

from agent.host.systemd.lock import Lock


class DescriptorStore:
    """systemd's side of the notification socket."""

    inherited = ()

    def __init__(self):
        self.copies = {}

    def send(self, verb, name, *_, descriptor=None):
        if verb == "FDSTORE=1":
            self.copies[name] = os.dup(descriptor)
        else:
            os.close(self.copies.pop(name))


@pytest.fixture
def held():
    """The lock, and logind's end of it."""
    logind, ours = os.pipe()
    lock = Lock(DescriptorStore())
    lock.replace(ours)
    yield lock, logind
    lock.release()
    os.close(logind)


def released(logind, patience):
    return bool(select.select([logind], [], [], patience)[0])


def test_the_deadline_releases_both_copies_while_the_main_thread_is_stuck(held):
    lock, logind = held
    assert not released(logind, 0)
    lock.release_after(0.01)
    assert released(logind, 30)


def test_a_deadline_that_is_called_off_releases_nothing(held):
    lock, logind = held
    before = set(threading.enumerate())
    lock.release_after(3600)
    (timer,) = set(threading.enumerate()) - before
    lock.release_after(None)
    timer.join(30)
    assert not timer.is_alive()
    assert not released(logind, 0)
