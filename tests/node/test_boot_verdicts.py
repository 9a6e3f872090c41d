"""The host fails to come back exactly when `nodegrace check` says that it will.

The guest boots through GRUB, with a menu from grub-mkconfig. Each case is staged and checked in
one boot, and kept as a snapshot of the disk. Each test then boots its own snapshot.
"""

import shlex

import pytest

from tests.node.verdicts import findings
from tests.rig import grub, host, initramfs
from tests.rig.agent import Agent
from tests.rig.node import Node

pytestmark = pytest.mark.extended

HOST_CHECKS = ("boot-kernel", "initramfs", "kernel-modules", "packages", "boot-mounts")
PANIC, EMERGENCY = "Kernel panic", "You are in emergency mode"
GONE = "UUID=11111111-2222-3333-4444-555555555555"
UPDATE_GRUB = "grub-mkconfig -o /boot/grub/grub.cfg"
OLD_IS_DEFAULT = "grub-editenv /boot/grub/grubenv set saved_entry='1>1'"
KEPT = "boot usr/lib/modules/$NEW etc/fstab etc/hostname var/lib/dpkg/status"

INSTALL = f"""
tar --extract --keep-directory-symlink --no-overwrite-dir --directory / --file /opt/rig/kit.tar
echo "UUID=$(blkid -s UUID -o value /dev/vda) / ext4 noatime 0 0" >/etc/fstab
cp /opt/rig/initrd.img-$OLD /boot/
for version in $OLD $NEW; do
    install -D -t /lib/modules/$version/updates/dkms /opt/rig/$version/{grub.MODULE}.ko
done
depmod $OLD
dpkg --install {grub.PACKAGE}
{UPDATE_GRUB}
grub-editenv /boot/grub/grubenv create
tar --create --directory / --file /opt/rig/good.tar {KEPT}
"""
USE_THE_MODULE = f"""
modprobe {grub.MODULE}
systemd-run sh -c 'exec sleep infinity 3</dev/net/tun'
until grep -q '^{grub.MODULE} [0-9]* [1-9]' /proc/modules; do sleep 0.2; done
"""
RESET = f"""
rm -f {grub.LAST_HOOK_FAILS}
tar --extract --directory / --file /opt/rig/good.tar
if [ -L /etc/systemd/system/containerd.service ]; then systemctl unmask containerd; fi
"""
FINGERPRINT = """
find /boot /etc /usr/lib/modules /var/lib/{dpkg,kubelet} /run/blkid -printf '%p %C@\\n' | sort
cat /proc/mounts; cut -d' ' -f1 /proc/modules
"""


def in_fstab(*lines):
    return "".join(f"echo '{line}' >>/etc/fstab\n" for line in lines)


def halve(file):
    return f"truncate --size=$(($(stat --format=%s {file}) / 2)) {file}\n"


SWAP_IMAGE = "head -c 4M /dev/zero >/var/disk.img; mkswap /var/disk.img\n"
NOT_BUILT = "rm -r /lib/modules/$NEW/updates; depmod $NEW\n"

# The checks that must fail, the set-up, and the words with which the boot stops. A kernel that is
# cut off has none: GRUB starts it, and the machine resets.
NO_BOOT = {
    "a kernel that is cut off": ({"boot-kernel"}, halve("/boot/vmlinuz-$NEW"), None),
    "a root that is gone": (
        {"boot-kernel"},
        f"sed -i 's/root=UUID=[^ ]*/root={GONE}/' /boot/grub/grub.cfg",
        grub.NO_ROOT,
    ),
    "no initramfs": ({"initramfs"}, f"rm /boot/initrd.img-$NEW; {UPDATE_GRUB}", PANIC),
    "an initramfs that is cut off": ({"initramfs"}, halve("/boot/initrd.img-$NEW"), PANIC),
    "a kernel that dpkg only unpacked, beside an earlier one's initramfs": (
        {"packages"},
        f"cp /boot/initrd.img-$OLD /boot/initrd.img-$NEW; dpkg --unpack {grub.PACKAGE}",
        grub.NO_ROOT,
    ),
    "a device that is gone": (
        {"boot-mounts"},
        in_fstab(f"{GONE} /data ext4 x-systemd.device-timeout=5s 0 0"),
        EMERGENCY,
    ),
    "another type on the disk": (
        {"boot-mounts"},
        SWAP_IMAGE + in_fstab("/var/disk.img /data ext4 loop 0 0"),
        EMERGENCY,
    ),
}
# The checks that must fail, the set-up, and a command that succeeds if the boot shows the harm.
HARMED = {
    "a kernel with no modules": ({"boot-kernel"}, "rm -r /lib/modules/$NEW", "! modprobe overlay"),
    "a module that was not built": ({"kernel-modules"}, NOT_BUILT, f"! modprobe {grub.MODULE}"),
    "the root under an old UUID": (
        {"boot-mounts"},
        f"sed -i 's/^UUID=[^ ]*/{GONE}/' /etc/fstab",
        "touch /var/lib/kubelet/new 2>&1 | grep Read-only",
    ),
    "a masked runtime": (
        {"runtime-unit"},
        "systemctl mask containerd",
        "journalctl --boot --unit=kubelet | grep 'command failed.*containerd.sock'",
    ),
    "a new host name": (
        {"node-name"},
        "echo renamed >/etc/hostname",
        "journalctl --boot --unit=kubelet | grep 'Unable to register node.*forbidden'",
    ),
}
# The kernel that must boot, and the set-up.
HARMLESS = {
    "faults that the boot goes past": (
        "new",
        halve("/boot/vmlinuz-$OLD")
        + halve("/boot/initrd.img-$OLD")
        + f"touch {grub.LAST_HOOK_FAILS}; dpkg --install {grub.PACKAGE} || true\n"
        + "dpkg --audit | grep 'half configured'\n"
        + "tr a-z A-Z </etc/hostname >/tmp/name; cp /tmp/name /etc/hostname\n"
        + "systemctl disable containerd\n"  # the kubelet's unit wants it
        + SWAP_IMAGE
        + in_fstab(
            f"{GONE} /data ext4 nofail,x-systemd.device-timeout=5s 0 0",
            f"{GONE} /spare ext4 noauto 0 0",
            "/var/disk.img /image ext4 loop,nofail 0 0",
            "/srv/absent /srv/bound none bind 0 0",
            "a stray line",
        ),
    ),
    "a broken kernel that is not the default": (
        "old",
        f"{halve('/boot/vmlinuz-$NEW')}rm /boot/initrd.img-$NEW\n{NOT_BUILT}{OLD_IS_DEFAULT}",
    ),
}
SET_UPS = {name: case[1] for name, case in (NO_BOOT | HARMED | HARMLESS).items()}


def sandbox():
    """A command that runs another as the agent's own unit would."""
    unit = (host.PROJECT / "systemd/nodegrace.service").read_text()
    lines = unit[unit.index("CapabilityBoundingSet=") : unit.index("[Install]")].splitlines()
    lines.append("ReadWritePaths=/run/nodegrace")  # the unit has it as its RuntimeDirectory
    settings = [f"--property={line}" for line in lines if line and not line.startswith("#")]
    return shlex.join(["systemd-run", "--quiet", "--wait", "--pipe", "--collect", *settings])


class Guest:
    def __init__(self, node, kit):
        self.node, self.kit = node, kit
        self.statuses = {}  # by case

    def run(self, script):
        return self.node.run(f"OLD={self.kit.old} NEW={self.kit.new}\n{script}", timeout=300)

    def install_grub(self):
        self.node.shell.write("/opt/rig/kit.tar", self.kit.archive.read_bytes())
        self.run(f"{INSTALL}{OLD_IS_DEFAULT}\nfsfreeze --freeze /; fsfreeze --unfreeze /")
        self.statuses["from outside"] = findings(self.node)
        self.node.cut_power()
        self.node.machine.loader = self.kit.loader
        self.node.boot()
        assert self.run("uname -r") == self.kit.old
        self.run(f"systemctl stop kubelet\n{USE_THE_MODULE}{RESET}")

    def look_at_a_sound_host(self):
        before = self.run(FINGERPRINT)
        self.statuses["sound"] = findings(self.node)
        self.changes = set(self.run(FINGERPRINT).splitlines()) ^ set(before.splitlines())

    def try_to_reboot(self):
        self.run(RESET + SET_UPS["an initramfs that is cut off"])
        self.refusal = self.node.shell.attempt("nodegrace reboot", timeout=240)

    def stage(self, case):
        host.say(f"staging {case}")
        # GRUB does not read the journal, and a freeze empties that.
        self.run(f"{RESET}{SET_UPS[case]}\nfsfreeze --freeze /; fsfreeze --unfreeze /")
        self.node.machine.snapshot_disk(case)
        self.statuses[case] = findings(self.node, sandbox())

    def revert(self, case):
        """Return the checks that failed in that state."""
        self.node.cut_power()
        self.node.machine.revert_disk(case)
        return {name for name, status in self.statuses[case].items() if status == "fail"}


@pytest.fixture(scope="module")
def guest(guests, request):
    guests.discard()  # this one is of no use to another scenario afterwards
    kit = grub.kit()
    own = [item for item in request.session.items if item.module is request.module]
    with Node() as node:
        guest = Guest(node, kit)
        node.run("systemctl stop kubelet")  # it only takes the emulated CPU
        Agent(node).install()
        guest.install_grub()
        if any(not hasattr(item, "callspec") for item in own):
            guest.look_at_a_sound_host()
            guest.try_to_reboot()
        for case in (item.callspec.params["case"] for item in own if hasattr(item, "callspec")):
            try:
                guest.stage(case)
            except host.RigError as error:  # its own test then fails, and the others go on
                host.say(error)
        yield guest


def test_a_kernel_from_outside_is_not_judged(guest):
    assert [guest.statuses["from outside"][name] for name in HOST_CHECKS[:3]] == ["skip"] * 3


def test_a_sound_host_passes_and_is_left_as_it_was(guest):
    assert [guest.statuses["sound"][name] for name in HOST_CHECKS] == ["ok"] * 5
    assert not guest.changes


def test_a_planned_reboot_is_refused(guest):
    assert guest.refusal.returncode == 1
    assert "the node would not come back: the host will not boot" in guest.refusal.stderr


@pytest.mark.parametrize("case", HARMLESS)
def test_a_harmless_twin_passes_and_the_node_comes_back(guest, case):
    assert guest.revert(case) == set()
    assert "skip" not in [guest.statuses[case][name] for name in HOST_CHECKS]
    node = guest.node
    node.boot()
    assert node.run("uname -r") == getattr(guest.kit, HARMLESS[case][0])
    node.run(f"modprobe --all overlay {grub.MODULE}; touch /var/lib/kubelet/new")
    host.until("a Ready node", lambda: node.cluster.node_ready(node.boot_id), 180)


@pytest.mark.parametrize("case", NO_BOOT)
def test_a_cause_fails_its_check_and_stops_the_boot(guest, case):
    checks, _, words = NO_BOOT[case]
    failing, machine = guest.revert(case), guest.node.machine
    earlier = machine.console.stat().st_size

    def console():
        return machine.console.read_bytes()[earlier:].decode(errors="replace")

    machine.power_on_unwatched(guest.node.cgroup)
    host.settle(lambda: machine.on and not (words and words in console()), 120)
    if words:
        assert words in console()
    else:
        assert "Loading Linux" in console()
        assert not machine.on
        assert initramfs.MOUNTED not in console()
    assert failing == checks


@pytest.mark.parametrize("case", HARMED)
def test_a_cause_fails_its_check_and_the_boot_shows_the_harm(guest, case):
    checks, _, harm = HARMED[case]
    failing = guest.revert(case)
    guest.node.boot()
    host.until("the harm", lambda: guest.node.shell.attempt(harm).returncode == 0, 120, every=3)
    assert failing == checks
