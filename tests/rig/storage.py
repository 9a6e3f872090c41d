"""A CSI driver for the guest: its node plugin, its volumes, and a stand-in for its attacher."""

import contextlib
import importlib.util
import io
import tarfile
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from tests.rig import deploy, host
from tests.rig.api import ApiError
from tests.rig.apps import App

DRIVER = "csi.rig.invalid"
HOME = "/opt/rig/csi"
LIBRARIES = ("grpclib", "h2", "hpack", "hyperframe", "multidict")
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
SIZE = {"storage": "8Mi"}


@dataclass(frozen=True)
class Plugin(App):
    name: str = "csi"
    kind: str = "DaemonSet"
    unmount_delay: float = 0

    def spec(self):
        spec = super().spec()
        (main,) = spec["containers"]
        main["command"] = ["python3", f"{HOME}/plugin.py"]
        main["securityContext"] = {"privileged": True}
        main["env"] += [
            {"name": "DRIVER", "value": DRIVER},
            {"name": "UNMOUNT_DELAY", "value": str(self.unmount_delay)},
        ]
        kubelet = [f"/var/lib/kubelet/{part}" for part in ("pods", "plugins", "plugins_registry")]
        for number, path in enumerate(["/usr", "/dev", HOME, *kubelet]):
            name, sharing = f"host{number}", "Bidirectional" if path in kubelet[:2] else "None"
            spec["volumes"].append({"name": name, "hostPath": {"path": path}})
            main["volumeMounts"].append(
                {"name": name, "mountPath": path, "mountPropagation": sharing}
            )
        return spec


def _bundle(volumes):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive, tempfile.TemporaryDirectory() as tmp:
        archive.add(host.PROJECT / "tests/rig/guest/csi_plugin.py", "plugin.py")
        for library in LIBRARIES:
            folder = Path(importlib.util.find_spec(library).origin).parent
            for source in folder.rglob("*.py"):
                archive.add(source, source.relative_to(folder.parent))
        for volume in volumes:
            host.run("mkfs.ext4", f"{tmp}/{volume}", "8M")
            archive.add(f"{tmp}/{volume}", f"{volume}.img")
    return buffer.getvalue()


def _manifests(volumes):
    yield {"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": DRIVER}}
    for name in volumes:
        head = {"apiVersion": "v1", "metadata": {"name": name}}
        access = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        source = {"capacity": SIZE, "csi": {"driver": DRIVER, "volumeHandle": name}}
        claim = {"volumeName": name, "resources": {"requests": SIZE}}
        yield head | {"kind": "PersistentVolume", "spec": access | source}
        yield head | {"kind": "PersistentVolumeClaim", "spec": access | claim}


def _attach(api, finished):
    while not finished.wait(0.5):
        with contextlib.suppress(ApiError, OSError):  # the next round tries again
            for attachment in api.items(ATTACHMENTS):
                if not attachment["status"]["attached"]:
                    path = f"{ATTACHMENTS}/{attachment['metadata']['name']}/status"
                    api.patch(path, {"status": {"attached": True}})


def volumes_in_use(node_object):
    return {name.rpartition("^")[2] for name in node_object["status"].get("volumesInUse", [])}


def install(node, *volumes, **devices):
    """Put the plugin and the volumes on the node, and return the manifests that offer them.

    A volume is a new file, or else one of the guest's `devices`.
    """
    links = "".join(f"; ln -s {device} {HOME}/{name}.img" for name, device in devices.items())
    node.run(f"mkdir -p {HOME}; tar -xzC {HOME}{links}", stdin=_bundle(volumes))
    return list(_manifests([*volumes, *devices]))


@contextlib.contextmanager
def attacher(node):
    finished = threading.Event()
    thread = threading.Thread(target=_attach, args=(node.plane.api, finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join(60)


@contextlib.contextmanager
def driver(node, *volumes):
    """Offer a claim for each volume name. A `Plugin` pod must run for any to be mounted."""
    with deploy.present(node, *install(node, *volumes)), attacher(node):
        yield
