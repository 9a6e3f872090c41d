"""NUT's own monitor powers the node off when its dummy UPS runs low."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import TRIO, TRIO_ORDER
from tests.rig import host

pytestmark = pytest.mark.extended

PACKAGES = "nut-server nut-client libupsclient6 libnutscan2 libltdl7 libnspr4 libnss3 libusb-1.0-0"
FILES = {
    "nut.conf": "MODE=standalone\n",
    "ups.conf": "[ups]\ndriver = dummy-ups\nport = ups.seq\n",
    "ups.seq": "ups.status: OL\n",  # a .seq file is read again and again
    "upsd.conf": "LISTEN 127.0.0.1\n",
    "upsd.users": "[monitor]\npassword = rig\nupsmon primary\n",
    "upsmon.conf": (
        "MONITOR ups@127.0.0.1 1 monitor rig primary\nPOLLFREQ 1\nFINALDELAY 0\n"
        'SHUTDOWNCMD "/usr/bin/nodegrace poweroff --now --in-place"\n'
    ),
}


def install_nut(node):
    def download(folder):
        host.debian_mirror()
        host.apt("download", *PACKAGES.split(), cwd=folder)

    for package in host.cached("nut", PACKAGES, download).glob("*.deb"):
        node.shell.write(f"/tmp/nut/{package.name}", package.read_bytes())
    # Unpacked only: their scripts would enable units, and a boot would then power off again.
    node.run("for p in /tmp/nut/*; do dpkg-deb --fsys-tarfile $p | tar -xhC /; done; ldconfig")
    for name, text in FILES.items():
        node.shell.write(f"/etc/nut/{name}", text, mode=0o600)
    node.run("""
        mkdir -p /run/nut
        systemd-run --quiet --unit=ups -p Type=forking /lib/nut/dummy-ups -a ups -u root
        systemd-run --quiet --unit=upsd /lib/nut/upsd -F -u root
    """)
    host.until("the UPS", lambda: node.shell.attempt("upsc ups@127.0.0.1").stdout.count(": OL"))
    node.run("systemd-run --quiet --unit=upsmon /lib/nut/upsmon -F -p")


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("ups", TRIO) as node:
        install_nut(node)
        down = shutdown.reboot(node, "echo 'ups.status: OB LB' >/etc/nut/ups.seq")
        return SimpleNamespace(
            down=down, after=shutdown.aftermath(node, TRIO), pods=node.cluster.pods()
        )


def test_the_pods_stop_in_place_and_in_order_and_the_host_powers_off(run):
    promises.assert_stopped_gracefully(run.down.records, TRIO)
    promises.assert_order(run.down.records, *TRIO_ORDER)
    assert run.down.journal.saying("System is powering down")


def test_the_same_pods_run_again_after_the_boot(run):
    assert run.after == shutdown.RESTORED
    uids = [{pod["metadata"]["uid"] for pod in pods} for pods in (run.down.pods_before, run.pods)]
    assert uids[0] == uids[1]
