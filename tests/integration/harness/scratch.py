"""The folder that stands for `/`, and the processes that show in its /proc and its cgroups."""

import shutil
import tempfile
import uuid
from pathlib import Path

from tests.integration.harness.child import Child


class Scratch:
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="ng-"))  # short: a socket's path has 107 bytes
        self.root.chmod(0o755)
        self._children = []
        self.write("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu memory pids\n")
        self.write("/proc/1/mountinfo", "")
        self("/sys/fs/cgroup/kubepods.slice").mkdir()
        self.new_boot()

    def __call__(self, path):
        return self.root / path.lstrip("/")

    def place(self, path):
        """A path whose folder exists."""
        self(path).parent.mkdir(parents=True, exist_ok=True)
        return self(path)

    def write(self, path, text, mode=0o644):
        self.place(path).write_text(text)
        self(path).chmod(mode)
        return self(path)

    def new_boot(self):
        self.write("/proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")
        shutil.rmtree(self("/run/nodegrace"), ignore_errors=True)

    def spawn(self, argv, output, **options):
        child = Child(argv, self.place(output), **options)
        self._children.append(child)
        return child

    def show(self, child, cgroup, **proc_files):
        """The agent learns of process IDs here alone, so it can signal no others."""
        folder = f"/proc/{child.pid}"
        self.place(f"{folder}/stat").symlink_to(child.proc / "stat")
        for name, text in {"cgroup": f"0::/{cgroup}\n", **proc_files}.items():
            self.write(f"{folder}/{name}", text)
        members = self.write(f"/sys/fs/cgroup/{cgroup}/cgroup.procs", f"{child.pid}\n")

        def hide():
            shutil.rmtree(members.parent)
            shutil.rmtree(self(folder))

        child.on_end = hide

    def close(self):
        while self._children:
            self._children.pop().close()
        shutil.rmtree(self.root)
