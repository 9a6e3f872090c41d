"""The runtime libraries as one pure Python tree, cached under build/."""

import hashlib
import shutil
import sys
import tempfile
from importlib.metadata import Distribution, distributions
from pathlib import Path

from tools import ROOT, run

UNUSED = (
    # Commands, and other names for cattrs and yaml.
    "bin", "cattr", "_yaml",
    # rich's syntax highlighting and Markdown, which outweigh all the rest.
    "pygments*", "markdown_it*", "mdurl*",
    "rich/__main__.py", "rich/markdown.py", "rich/syntax.py", "rich/traceback.py",
    # Test helpers and code generators. structlog imports its own testing.py, so that stays.
    "aiohttp/pytest_plugin.py", "aiohttp/test_utils.py",
    "google/protobuf/compiler", "google/protobuf/testdata",
    "google/protobuf/internal/testing_refleaks.py",
    "grpclib/plugin", "grpclib/testing.py",
    "pyroute2/config/test_platform.py", "pyroute2/fixtures",
)  # fmt: skip
LICENCE_NAMES = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "AUTHORS")


def libraries() -> Path:
    """A folder that holds `lib`, the importable tree, and `licenses`, a folder a library."""
    inputs = (ROOT / "pyproject.toml", ROOT / "constraints.txt", Path(__file__))
    key = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:16]
    cached = ROOT / "build" / f"vendor-{key}"
    if not cached.exists():
        cached.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as work:
            fresh = Path(work, "vendor")
            _fetch(fresh / "lib")
            _drop_unused(fresh / "lib")
            _copy_licences(fresh / "lib", fresh / "licenses")
            _keep_only_python(fresh / "lib")
            try:
                fresh.rename(cached)
            except OSError:
                if not cached.exists():  # else a build beside this one was first
                    raise
    return cached


def bundled(lib: Path) -> list[Distribution]:
    return sorted(distributions(path=[str(lib)]), key=lambda library: library.name.lower())


def _fetch(lib: Path) -> None:
    # The oldest Python that is supported needs the most backports, so its set serves all.
    run(
        ROOT / ".tools/bin/uv", "pip", "install", "--link-mode=copy", "--target", lib,
        "--python", sys.executable, "--python-version=3.11",
        "--constraint", ROOT / "constraints.txt", "--requirement", ROOT / "pyproject.toml",
    )  # fmt: skip


def _drop_unused(lib: Path) -> None:
    for path in [path for pattern in UNUSED for path in lib.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _copy_licences(lib: Path, licences: Path) -> None:
    for info in lib.glob("*.dist-info"):
        folder = licences / info.name.partition("-")[0]
        folder.mkdir(parents=True)
        for path in info.rglob("*"):
            # What a wheel has under vendor/ covers its C code, which is not shipped.
            if path.name.startswith(LICENCE_NAMES) and "vendor" not in path.relative_to(info).parts:
                shutil.copyfile(path, folder / path.name)


def _keep_only_python(lib: Path) -> None:
    """Each library falls back to Python when its extension is missing, so any CPU will do."""
    for path in sorted(lib.rglob("*"), reverse=True):
        if path.is_dir():
            if not any(path.iterdir()):
                path.rmdir()
        # METADATA lets vulnerability scanners, and the libraries themselves, find the versions.
        elif path.suffix != ".py" and path.name != "METADATA":
            path.unlink()
