"""An initramfs that only mounts the disk. Debian's own starts udev, which is slow to emulate."""

import lzma
import shutil
import tempfile
from pathlib import Path

from tests.rig import host

MOUNTED = "The disk is mounted"
INIT = f"""#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
until [ -b /dev/vda ]; do /busybox sleep 0.05; done
/busybox mount -t ext4 -o noatime /dev/vda /disk
echo {MOUNTED}
exec /busybox switch_root /disk /lib/systemd/systemd
"""
DRIVERS = ("virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4")


def modules(root, names=DRIVERS):
    """The files of these modules and of those that they need, in the order of loading."""
    (version,) = (folder.name for folder in (root / "usr/lib/modules").iterdir())
    modprobe = ("modprobe", "--dirname", root, "--set-version", version, "--show-depends")
    # The newest kernels have no crc32c_generic, and need none.
    lines = host.run(*modprobe, "--all", *names, check=False).splitlines()
    return dict.fromkeys(Path(line.split()[1]) for line in lines if line.startswith("insmod"))


def unpacked(module):
    code = module.read_bytes()
    return lzma.decompress(code) if module.suffix == ".xz" else code


def write(root, target, init=INIT):
    host.need("kmod", "cpio")
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        for folder in ("dev", "disk", "modules"):
            (tree / folder).mkdir()
        shutil.copy(root / "usr/bin/busybox", tree)
        (tree / "init").write_text(init)
        (tree / "init").chmod(0o755)
        for position, module in enumerate(modules(root)):
            (tree / f"modules/{position:02}.ko").write_bytes(unpacked(module))
        names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
        host.run("cpio", "--create", "--format=newc", "-O", target, stdin=names, cwd=tree)
