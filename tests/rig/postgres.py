"""Debian's PostgreSQL in a StatefulSet, and a client that remembers which rows it was promised."""

import contextlib
import os
import subprocess
import threading
from dataclasses import dataclass

from tests.rig import container, host
from tests.rig.apps import App

IMAGE = "rig.invalid/postgres:1"
MOUNT = "/opt/postgres"
_UNUSED = ("usr/share/doc", "usr/share/locale", "usr/share/man", "usr/lib/*/libLLVM*")
_START = """
export PATH=/usr/lib/postgresql/15/bin:$PATH
[ -d /data/pg ] || {
    initdb --no-sync --no-locale --auth=trust /data/new
    echo 'host all all all trust' >>/data/new/pg_hba.conf
    busybox mv /data/new /data/pg; busybox sync
}
read -r boot </proc/sys/kernel/random/boot_id
echo "$boot 0 $APP $POD main start" >>/records/log
exec postgres -D /data/pg -h '*' -k /tmp -c jit=off -c log_timezone=UTC 2>>/data/log
"""
_USER = 999


def disk():
    """A file system that holds the server and its libraries."""

    def make(folder):
        host.need("mmdebstrap", "debian-archive-keyring", "e2fsprogs")
        root, only = folder / "root", ("--variant=extract", "--include=postgresql-15")
        host.run("mmdebstrap", *only, "bookworm", root, host.debian_mirror(), timeout=900)
        host.run("rm", "-rf", *(path for pattern in _UNUSED for path in root.glob(pattern)))
        for name in ("lib", "lib64"):  # the image looks for these under /usr
            if not (root / name).is_symlink():
                host.run("cp", "-a", root / name, root / "usr")
        (root / "passwd").write_text(f"postgres:x:{_USER}:{_USER}::/data:/bin/sh\n")
        host.run("mkfs.ext4", "-d", root, folder / "disk", "600M", timeout=300)
        host.run("rm", "-rf", root)

    return host.cached("postgres", _UNUSED, make) / "disk"


def empty_volume(path):
    host.run("mkfs.ext4", "-E", f"root_owner={_USER}:{_USER}", path, "256M")
    return path


def install(node, device):
    """`device` holds `disk()`. As in the published images, the stop signal is SIGINT."""
    host.need("postgresql-client")  # Queries run in the guest's network, where apt has no route.
    archive = container.archive(IMAGE, StopSignal="SIGINT")
    node.run("ctr --namespace k8s.io images import -", stdin=archive)
    node.run(f"""
        echo {device} {MOUNT} ext4 ro,x-mount.mkdir >>/etc/fstab
        mount {MOUNT}; touch /var/lib/records/log; chmod a+w /var/lib/records/log
    """)


@dataclass(frozen=True)
class Database(App):
    name: str = "db"
    kind: str = "StatefulSet"

    def spec(self):
        spec = super().spec() | {"securityContext": {"runAsUser": _USER, "runAsGroup": _USER}}
        (main,) = spec["containers"]
        main |= {"image": IMAGE, "command": ["sh", "-ec", _START]}
        for name, path in (("usr", "/usr"), ("passwd", "/etc/passwd")):
            spec["volumes"].append({"name": name, "hostPath": {"path": f"{MOUNT}/{name}"}})
            main["volumeMounts"].append({"name": name, "mountPath": path})
        spec["volumes"].append({"name": "tmp", "emptyDir": {}})
        main["volumeMounts"].append({"name": "tmp", "mountPath": "/tmp"})
        return spec


def _psql(node):
    return ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", node.seat.address, "-U", "postgres"]


def query(node, statement):
    """Its rows, or None if the server does not answer."""
    environment = os.environ | {"PGCONNECT_TIMEOUT": "10"}
    with node.network.entered(), contextlib.suppress(host.RigError):
        return host.run(*_psql(node), "-c", statement, env=environment).splitlines()
    return None


@contextlib.contextmanager
def writing(node):
    """Inserts rows until the server goes. Yields the list of those that it has acknowledged."""
    acknowledged = []
    query(node, "create table rows (id serial)")
    with node.network.entered():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        client = subprocess.Popen(_psql(node), text=True, **pipes)
    client.stdin.write("insert into rows default values returning id \\watch 0.05\n")
    client.stdin.close()
    reader = threading.Thread(
        target=lambda: acknowledged.extend(row for row in map(str.strip, client.stdout) if row)
    )
    reader.start()
    try:
        host.until("some rows", lambda: len(acknowledged) > 20)
        yield acknowledged
    finally:
        client.kill()
        client.wait(30)
        reader.join(30)
        client.stdout.close()
