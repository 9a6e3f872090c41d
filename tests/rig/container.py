"""The one container image: busybox and the recorder. The guest can reach no registry."""

import hashlib
import io
import json
import tarfile

from tests.rig import debian, host

NAME = "rig.invalid/recorder:1"
RECORDER = host.PROJECT / "tests/rig/guest/recorder.sh"


def _tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def archive(name=NAME, **settings):
    """The image as `ctr images import` reads it. Its default command makes it a pause image."""
    # In busybox 1.38 the recorder's trap does not run, so every guest gets Debian 12's.
    busybox = (debian.tree(12) / "usr/bin/busybox").read_bytes()
    links = [(f"bin/{applet}", "busybox") for applet in ("sh", "sleep", "mkfifo", "httpd")]
    # With these, a pod that mounts the guest's /usr can run the guest's Python.
    links += [("lib", "usr/lib"), ("lib64", "usr/lib64")]
    layer = _tar({"bin/busybox": busybox, "bin/recorder": RECORDER.read_bytes()}, links)
    config = {
        "os": "linux",
        "architecture": "amd64",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        "config": {
            "Env": ["PATH=/bin:/usr/bin"],
            # Like the real pause, it ends on SIGTERM, which a bare `sleep` as PID 1 would ignore.
            "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; sleep 1000000 & wait"],
            **settings,
        },
    }
    index = [{"RepoTags": [name], "Config": "config", "Layers": ["layer"]}]
    documents = {"config": config, "manifest.json": index}
    return _tar({"layer": layer} | {file: json.dumps(d).encode() for file, d in documents.items()})
