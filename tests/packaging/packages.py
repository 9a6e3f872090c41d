"""Builds packages and unpacks them. Nothing here installs one: the node tests do that."""

import re
import subprocess
import sys

from tests.rig import host


def build(kind, folder, *options, umask=0o022):
    # Under a fixed time, a commit between two builds does not set them apart.
    command = ["env", "SOURCE_DATE_EPOCH=1750000000", sys.executable, "packaging/build.py", kind]
    host.run(*command, "--output", folder, *options, timeout=900, cwd=host.PROJECT, umask=umask)
    [package] = folder.glob(f"*.{kind}")
    return package


def unpack(package, folder):
    if package.suffix == ".deb":
        host.run("dpkg-deb", "--extract", package, folder)
    else:
        host.need("rpm2cpio", "cpio")
        script = 'set -o pipefail; rpm2cpio "$0" | cpio --extract --make-directories'
        host.run("bash", "-c", script, package, cwd=folder)
    return folder


def relocated_launcher(root, target, bin_folder="/usr/bin", program="nodegrace"):
    """A copy of the launcher that uses the unpacked tree, and the Pythons in `bin_folder`."""
    text = (root / "usr/bin" / program).read_text()
    text = text.replace("/usr/bin/python", f"{bin_folder}/python")
    target.write_text(text.replace("/usr/lib/nodegrace", f"{root}/usr/lib/nodegrace"))
    target.chmod(0o755)
    return target


def attempt(*argv, timeout=60, **options):
    """Runs a command whose exit status or error output matters."""
    return subprocess.run(
        argv, capture_output=True, text=True, timeout=timeout, check=False, **options
    )


def words(text):
    return set(re.findall(r"[\w-]+", text))
