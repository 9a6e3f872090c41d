"""What the header of a kernel's file says about it."""

import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from agent.host.files import unreadable

_HEAD = 64 * 1024
_SECTION = struct.Struct("<8s8xII16x")  # of a PE file: its name, size and offset
_PADDING = 16  # a bzImage counts its size in these


@dataclass(frozen=True)
class Image:
    version: str | None = None
    is_whole: bool | None = None  # None if the format does not give its own size
    has_initramfs: bool = False  # a unified kernel image does


def read_image(file: Path) -> Image | None:
    """Return None if there is no such file."""
    try:
        with file.open("rb") as stream:
            return _parse(stream, os.fstat(stream.fileno()).st_size)
    except FileNotFoundError:
        return None
    except struct.error:
        return Image(is_whole=False)
    except OSError as error:
        raise unreadable(error) from error


def _parse(stream: BinaryIO, size: int) -> Image:
    head = stream.read(_HEAD)
    if head[0x202:0x206] == b"HdrS":  # x86's boot protocol
        sectors, paragraphs, version_at = struct.unpack_from("<B2xI22xH", head, 0x1F1)
        promised = (sectors + 1) * 512 + (paragraphs - 1) * _PADDING
        return Image(_version(head[version_at + 0x200 :]), size >= promised)
    if head.startswith(b"MZ"):  # an EFI program, such as an Arm kernel or a unified kernel image
        [start] = struct.unpack_from("<I", head, 0x3C)
        count, skipped = struct.unpack_from("<6xH12xH", head, start)
        table = (start + 24 + skipped + n * _SECTION.size for n in range(count))
        rows = (_SECTION.unpack_from(head, at) for at in table)
        sections = {name.rstrip(b"\0"): (at, length) for name, length, at in rows}
        stream.seek(sections.get(b".uname", (size, 0))[0])
        is_whole = all(at + length <= size for at, length in sections.values())
        return Image(_version(stream.read(256)), is_whole, b".initrd" in sections)
    return Image(is_whole=None if head.strip(b"\0") else False)


def _version(text: bytes) -> str | None:
    found = re.match(rb"\d+\.\d+[!-~]*", text)
    return found[0].decode() if found else None
