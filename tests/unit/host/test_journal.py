import asyncio
import json
import os
import socket
import struct

import pytest
import structlog

from agent.core.settings import Settings
from agent.host.systemd.journal import MAX_VALUE, Log, encode
from agent.system.events import Kind


def decode(data):
    """The fields of an entry, in the length-prefixed form of journald's native protocol."""
    fields = {}
    while data:
        name, _, data = data.partition(b"\n")
        end = 8 + struct.unpack_from("<Q", data)[0]
        assert data[end : end + 1] == b"\n"
        fields[name.decode()], data = data[8:end].decode(), data[end + 1 :]
    return fields


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a Log, whose journal is a socket in `tmp_path`, and a logger that writes to it."""
    before, made = structlog.get_config(), []

    def make(stream="0:0", **settings):
        monkeypatch.setenv("JOURNAL_STREAM", stream)
        made.append(log := Log(tmp_path / "journal"))
        log.settings = Settings(**settings)
        log.install()
        return log, structlog.get_logger()

    yield make
    structlog.configure(**before)
    for log in filter(lambda log: log._journal, made):
        log._socket.close()


@pytest.fixture
def journal(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as made:
        made.bind(str(tmp_path / "journal"))
        yield made


def own_stream():
    stderr = os.fstat(2)
    return f"{stderr.st_dev}:{stderr.st_ino}"


def test_an_entry_has_its_priority_id_and_fields():
    assert decode(encode("warning", "Killed", Kind.POD_KILLED, {"pod": "a/b", "seconds": 1.5})) == {
        "MESSAGE": "Killed",
        "PRIORITY": "4",
        "SYSLOG_IDENTIFIER": "nodegrace",
        "MESSAGE_ID": "5a009677302b5a21b290068b3e28f3df",
        "EVENT": "pod-killed",
        "POD": "a/b",
        "SECONDS": "1.5",
    }


def test_no_value_passes_for_another_field():
    fields = decode(encode("info", "Hi", None, {"pod": "é\nPRIORITY=0\n", "priority": 0}))
    assert (fields["POD"], fields["PRIORITY"]) == ("é\nPRIORITY=0\n", "6")


def test_a_long_or_broken_value_is_cut_to_fit():
    fields = decode(encode("info", "\udcff" + "x" * 10**6, None, {}))
    assert fields["MESSAGE"] == "?".ljust(MAX_VALUE, "x")


def test_under_systemd_an_entry_is_one_datagram_on_one_line(install, journal, capsys):
    _, logger = install(own_stream())
    logger.error("100% of\nit")
    fields = decode(journal.recv(65536))
    assert (fields["MESSAGE"], fields["PRIORITY"]) == (r"100% of\nit", "3")
    assert capsys.readouterr().err == ""


async def test_a_stuck_journal_blocks_nothing_and_gets_its_entries_later(install, journal):
    _, logger = install(own_stream())
    for number in range(600):  # more than a socket's queue holds
        logger.info(str(number))
    journal.setblocking(False)
    for number in range(600):
        entry = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(journal, 65536), 60)
        assert decode(entry)["MESSAGE"] == str(number)


def test_elsewhere_an_entry_is_a_line_of_text(install, capsys):
    install()[1].warning("Careful")
    assert capsys.readouterr().err.split()[1:] == ["warning", "Careful"]


def test_or_a_line_of_json(install, capsys):
    install(log_format="json")[1].info("Gone", kind=Kind.POD_EXITED, pod="a/b")
    line = json.loads(capsys.readouterr().err)
    assert line.pop("time")
    assert line == {"level": "info", "message": "Gone", "event": "pod-exited", "pod": "a/b"}


@pytest.mark.parametrize(("verbosity", "shown"), [(1, False), (2, True)])
def test_debug_entries_need_verbosity_2(install, capsys, verbosity, shown):
    install(verbosity=verbosity)[1].debug("Detail")
    assert ("Detail" in capsys.readouterr().err) is shown


def test_the_listener_hears_only_the_entries_of_a_kind(install):
    (log, logger), heard = install(), []
    log.repeat_to(lambda *entry: heard.append(entry))
    logger.info("Aside")
    logger.info("Gone", kind=Kind.POD_EXITED, pod="a/b")
    assert heard == [(Kind.POD_EXITED, "a/b", "Gone")]
