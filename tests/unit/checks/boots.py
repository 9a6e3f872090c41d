"""Kernels and boot loaders' files, in the forms that the distributions write."""

import gzip
import random
import struct

OLD, NEW = "6.1.0-9-amd64", "6.1.0-10-amd64"
ROOT_UUID = "0a1b-2c3d"
EFI_VARIABLE = "/sys/firmware/efi/efivars/{}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"

HEADER = """\
if [ "${{next_entry}}" ] ; then
   set default="${{next_entry}}"
else
   set default="{}"
fi
function load_video {{
  insmod all_video
}}
"""


def bz_image(version):
    image = bytearray(4 * 512 + 4096)
    struct.pack_into("<B2xI", image, 0x1F1, 3, 4096 // 16)
    struct.pack_into("<4s8xH", image, 0x202, b"HdrS", 0x200)
    text = f"{version} (builder) #1 SMP".encode()
    image[0x400 : 0x400 + len(text)] = text
    return bytes(image)


def unified_image(version):
    sections = {b".uname": version.encode(), b".initrd": b"i", b".linux": b"k"}
    head = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4s2xH12xH2x", 0x40, b"PE", len(sections), 0)
    for number, name in enumerate(sections, 1):
        head += struct.pack("<8s8xII16x", name, 512, 512 * number)
    return b"".join(part.ljust(512, b"\0") for part in (head, *sections.values()))


def cpio(*names):
    archive = b""
    for name in (*names, "TRAILER!!!"):
        data = b"" if name == "TRAILER!!!" else random.Random(name).randbytes(300_001)
        fields = [0] * 6 + [len(data)] + [0] * 4 + [len(name) + 1, 0]
        head = f"070701{''.join(f'{each:08X}' for each in fields)}{name}\0".encode()
        archive += b"".join(part + bytes(-len(part) % 4) for part in (head, data))
    return archive + bytes(-len(archive) % 512)


INITRAMFS = gzip.compress(cpio("init"), 1)


def put(host, path, data):
    file = host.write(path, "")
    file.write_bytes(data)
    return file


def install(host, version, modules=("kernel/fs/ext4/ext4.ko",)):
    put(host, f"/boot/vmlinuz-{version}", bz_image(version))
    put(host, f"/boot/initrd.img-{version}", INITRAMFS)
    host.write(f"/lib/modules/{version}/modules.dep", "".join(f"{m}:\n" for m in modules))


def menu_entry(title, version, folder="/boot", root=f"UUID={ROOT_UUID}", initrd=True):
    lines = [f"menuentry '{title}' --class os $menuentry_id_option 'id-{title}' {{"]
    lines += [f"\tlinux\t{folder}/vmlinuz-{version} root={root} ro"]
    lines += [f"\tinitrd\t{folder}/initrd.img-{version}"] * initrd
    return "\n".join([*lines, "}\n"])


def grub_menu(host, default="0", file="/boot/grub/grub.cfg", **options):
    inner = menu_entry("new", NEW, **options) + menu_entry("old", OLD, **options)
    submenu = f"submenu 'Advanced options' $menuentry_id_option 'advanced' {{\n{inner}}}\n"
    host.write(file, HEADER.format(default) + menu_entry("Linux", NEW, **options) + submenu)


def booted(host, image=f"/boot/vmlinuz-{OLD}"):
    host.write("/proc/sys/kernel/osrelease", f"{OLD}\n")
    host.write("/proc/cmdline", f"BOOT_IMAGE={image} " * bool(image) + f"root=UUID={ROOT_UUID} ro")


def patched(host):
    """The host runs the old kernel, and GRUB will boot the new one."""
    booted(host)
    install(host, OLD)
    install(host, NEW)
    grub_menu(host)
    return host


def set_variable(host, name, value):
    put(host, EFI_VARIABLE.format(name), b"\7\0\0\0" + f"{value}\0".encode("utf-16-le"))
