"""A plain Debian tree with the packages that a node needs."""

import os

from tests.rig import host

TESTING = 14
SUITES = {12: "bookworm", 13: "trixie", TESTING: "forky"}
PACKAGES = """
    busybox-static ca-certificates containerd containernetworking-plugins curl dbus iproute2
    iptables kmod linux-image-cloud-amd64 man-db openssh-server procps python3
    rpm runc systemd systemd-sysv tiny-initramfs udev
""".split()  # noqa: SIM905


def tree(release):
    packages = [*PACKAGES, "mount"] if release == TESTING else PACKAGES
    # Testing's index expires in a week, and a mirror may be older. Its signature is still checked.
    options = ['--aptopt=Acquire::Check-Valid-Until "false"'] if release == TESTING else []

    def bootstrap(folder):
        host.need("mmdebstrap", "debian-archive-keyring")
        host.run(
            "mmdebstrap",
            "--variant=apt",
            "--mode=unshare",  # its mounts then vanish with it, however it ends
            f"--include={','.join(packages)}",
            "--dpkgopt=force-unsafe-io",
            *options,
            SUITES[release],
            folder / "root",
            host.debian_mirror(),
            timeout=1800,
            env=os.environ | {"INITRD": "No"},  # the rig makes a smaller one
        )

    return host.cached(f"debian{release}", packages, bootstrap) / "root"
