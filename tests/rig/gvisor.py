"""gVisor's two programs. Debian packages `runsc` without its shim, so that is built from source."""

import os
import re
import shutil

from tests.rig import debian, host

SOURCE = "pool/main/g/golang-gvisor-gvisor/golang-gvisor-gvisor_0.0~20240729.0.orig.tar.gz"
# The shim is written for containerd 1.4's library, and Debian 12 has the nearest to that.
GO, RELEASE = "1.19", 12
PACKAGES = (
    f"golang-{GO}-go",
    "golang-github-burntsushi-toml-dev",
    "golang-github-containerd-containerd-dev",
    "golang-gvisor-gvisor-dev",
)
CHANGES = {
    # For containerd 1.6's library.
    r"(CopyConsole\(ctx, console, )": r'\1"", ',
    r"(CopyConsole\(ctx context\.Context, console console\.Console, )": r"\1_, ",
    r"StartShim\(ctx context\.Context, id, .*": (
        "StartShim(ctx context.Context, opts shim.StartOpts) (string, error) {\n"
        "id, containerdBinary, containerdAddress := opts.ID, opts.ContainerdBinary, opts.Address"
    ),
    r"shim\.SetScore": "shim.AdjustOOMScore",
    # Debian's library lacks the vDSO that this reads, and the shim has no use for it.
    r"(var vdsoSigreturnOffset = func\(\) uint64 {)": r"\1 return 0",
}


def _graft(source, library):
    """Put the shim's code into Debian 12's gVisor library, with the one function that it lacks."""
    for part in ("shim", "pkg/shim"):
        shutil.copytree(source / part, library / part)
    for file in [*(library / "pkg/shim").rglob("*.go"), library / "pkg/sentry/loader/vdso.go"]:
        text = file.read_text()
        for old, new in CHANGES.items():
            text = re.sub(old, new, text)
        file.write_text(text)
    helpers = "runsc/specutils/specutils.go"
    function = re.search(r"(?ms)^func ChangeMountType\(.*?^}\n", (source / helpers).read_text())
    with (library / helpers).open("a") as file:
        file.write(function[0])


def _extract(release, packages, root):
    debian.bootstrap(release, packages, root, "--variant=extract")


def runsc():
    """Debian 13's. Testing's build of the same version panics at a container's first exec."""
    folder = host.cached("runsc", 13, lambda folder: _extract(13, ["runsc"], folder / "root"))
    return folder / "root/usr/bin/runsc"


def shim():
    def build(folder):
        host.need("curl")
        mirror, root = host.debian_mirror(), folder / "root"
        _extract(RELEASE, PACKAGES, root)
        archive, source = root / "source.tar.gz", root / "source"
        source.mkdir()
        host.run("curl", "--fail", "--location", "--output", archive, mirror + SOURCE, timeout=300)
        host.run("tar", "--extract", "--strip-components=1", "--file", archive, cwd=source)
        go, packages = root / f"usr/lib/go-{GO}", root / "usr/share/gocode"
        library = packages / "src/gvisor.dev/gvisor"
        _graft(source, library)
        places = {"GOROOT": go, "GOPATH": packages, "GOCACHE": root / "cache"}
        environment = os.environ | places | {"GO111MODULE": "off", "CGO_ENABLED": "0"}
        command = (go / "bin/go", "build", "-o", folder / "shim", "./shim")
        host.run(*command, cwd=library, env=environment, timeout=900)
        shutil.rmtree(root)

    return host.cached("gvisor", (SOURCE, PACKAGES, CHANGES), build) / "shim"
