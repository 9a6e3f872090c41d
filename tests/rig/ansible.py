"""Debian's Ansible, with a guest as its only host."""

import json
import re

from tests.rig import host, image
from tests.rig.process import Process
from tests.rig.shell import OPTIONS

INSTALL = host.PROJECT / "packaging/ansible/install.yaml"


def reboot_play(folder):
    """The play as docs/reboots.md shows it."""
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (host.PROJECT / "docs/reboots.md").read_text())
    [text] = [block for block in blocks if "ansible.builtin.reboot" in block]
    (play := folder / "reboot.yaml").write_text(text)
    return play


def command(folder, *arguments):
    host.need("ansible-core", "openssh-client")
    environment = f"HOME={folder}", "LC_ALL=C.UTF-8", "PATH=/usr/bin:/bin"
    return ["env", "-i", *environment, "ansible-playbook", *arguments]


class Play:
    """It runs in the guest's network namespace, where there is nothing else to reach."""

    def __init__(self, node, folder, playbook, **variables):
        key = image.build(node.release, node.seat, node.kubernetes) / "key"
        options = [*OPTIONS, "ServerAliveInterval=10"]  # a guest that is off closes no connection
        guest = {
            "ansible_host": node.seat.address,
            "ansible_user": "root",
            "ansible_ssh_private_key_file": str(key),
            "ansible_ssh_common_args": " ".join(["-F none", *(f"-o{each}" for each in options)]),
            "ansible_ssh_transfer_method": "piped",  # the guest's sshd has no sftp
            "ansible_ssh_timeout": 60,
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        inventory, self._log = folder / "inventory.json", folder / "ansible.log"
        inventory.write_text(json.dumps({"workers": {"hosts": {node.seat.name: guest}}}))
        self._log.unlink(missing_ok=True)
        argv = command(folder, "-i", inventory, "-e", json.dumps(variables), playbook)
        self._process = Process(argv, self._log, node.network.entered)

    @property
    def running(self):
        return self._process.running

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def recap(self, timeout=420):
        """Wait for its end, and return the counts of ok, changed, failed and so on."""
        try:
            host.until("Ansible", lambda: not self.running, timeout)
        finally:
            self._process.kill()
            print(self.output)
        counts = re.findall(r"(\w+)=(\d+)", self.output.partition("PLAY RECAP")[2])
        return {name: int(number) for name, number in counts}
