"""Builds the deb or the rpm. The same sources give the same bytes."""

import argparse
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import formats
import tree
from tools import ROOT, BuildError, Release, run

FORMATS = {"deb": formats.deb, "rpm": formats.rpm}


def source_time() -> int:
    """The time to stamp on every file: that of the last commit to what is packaged."""
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(given)
    sources = ["agent", "packaging", "systemd", "constraints.txt"]
    if (ROOT / ".git").exists() and shutil.which("git"):
        return int(run("git", "-C", ROOT, "log", "-1", "--format=%ct", "--", *sources))
    # `git archive` gives every file the time of its commit.
    return int((ROOT / "pyproject.toml").stat().st_mtime)


def build(kind: str, release: Release, output: Path) -> Path:
    with tempfile.TemporaryDirectory(prefix="nodegrace-build-") as work:
        staged = Path(work, "tree")
        tree.stage(staged, release)
        made = FORMATS[kind](staged, release)
        target = output if output.suffix == made.suffix else output / made.name
        target.parent.mkdir(parents=True, exist_ok=True)
        # A test may be reading the previous package, so it is replaced in one step.
        shutil.copyfile(made, target.with_name(f".{target.name}.{os.getpid()}")).replace(target)
    return target


def main() -> None:
    version = runpy.run_path(str(ROOT / "agent/__init__.py"))["__version__"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=FORMATS)
    parser.add_argument("--version", default=version, help="instead of %(default)s")
    parser.add_argument(
        "--output",
        type=Path,
        default=ROOT / "dist",
        help="a folder, or a file that ends in .deb or .rpm (default: dist)",
    )
    args = parser.parse_args()
    os.umask(0o022)
    try:
        print(build(args.kind, Release(args.version, source_time()), args.output))
    except BuildError as error:
        sys.exit(f"build.py: {error}")


if __name__ == "__main__":
    main()
