"""Whether an initramfs is whole. It is a row of cpio archives, each of which may be compressed.

lsinitramfs and lsinitrd unpack it all, which takes many seconds. So where a format gives the
length of each part, this only steps from one to the next.
"""

import enum
import lzma
import os
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

from agent.host.files import unreadable

_CHUNK = 1024 * 1024
_CPIO_HEADER = 110
_LZ4 = b"\x02\x21\x4c\x18"
_LZ4_LARGEST_BLOCK = 9 * 1024 * 1024


class Archive(enum.Enum):
    WHOLE = enum.auto()
    NO_INIT = enum.auto()  # it is whole, but has only such things as microcode
    DAMAGED = enum.auto()
    MISSING = enum.auto()
    UNKNOWN_FORMAT = enum.auto()


def examine(file: Path) -> Archive:
    try:
        with file.open("rb") as stream:
            return _walk(stream)
    except FileNotFoundError:
        return Archive.MISSING
    except (EOFError, ValueError, zlib.error, lzma.LZMAError):
        return Archive.DAMAGED
    except OSError as error:
        raise unreadable(error) from error


def _walk(stream: BinaryIO) -> Archive:
    size, has_init = os.fstat(stream.fileno()).st_size, False
    while magic := _next_magic(stream):
        if magic.startswith(b"07070"):
            has_init |= _pass_cpio(stream)
            continue
        if magic.startswith(b"\x28\xb5\x2f\xfd"):
            _pass_zstd(stream)
        elif magic.startswith(_LZ4):
            _pass_lz4(stream)
        elif magic.startswith(b"\x1f\x8b"):
            _pass_by_unpacking(stream, zlib.decompressobj(31))
        elif magic.startswith(b"\xfd7zXZ"):
            _pass_xz(stream)
        else:  # after the main archive, this may be the kernel's boot configuration
            return Archive.WHOLE if has_init else Archive.UNKNOWN_FORMAT
        has_init = True  # microcode is never compressed, so this is the main archive
    if stream.tell() > size:
        return Archive.DAMAGED
    return Archive.WHOLE if has_init else Archive.NO_INIT


def _next_magic(stream: BinaryIO) -> bytes:
    """Move past the zeros between two archives, and return how the next one begins."""
    while chunk := stream.read(_CHUNK):
        if rest := chunk.lstrip(b"\0"):
            return os.pread(stream.fileno(), 6, stream.seek(-len(rest), os.SEEK_CUR))
    return b""


def _take(stream: BinaryIO, count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise EOFError
    return data


def _pass_cpio(stream: BinaryIO) -> bool:
    """Return whether it has an init."""
    has_init, name = False, b""
    while name != b"TRAILER!!!":
        header = _take(stream, _CPIO_HEADER)
        size, name_size = int(header[54:62], 16), int(header[94:102], 16)
        name = _take(stream, min(name_size, _CHUNK)).rstrip(b"\0").removeprefix(b"./")
        stream.seek(-(_CPIO_HEADER + name_size) % 4 + size + -size % 4, os.SEEK_CUR)
        has_init |= name == b"init"
    return has_init


def _pass_zstd(stream: BinaryIO) -> None:
    """Step over one frame, as RFC 8878 lays it out."""
    flags = _take(stream, 5)[4]
    has_window = not flags & 0x20
    size_field = (0 if has_window else 1, 2, 4, 8)[flags >> 6]
    _take(stream, has_window + (0, 1, 2, 4)[flags & 3] + size_field)
    is_last = False
    while not is_last:
        # A crash can leave zeros in place of the data, and they would read as empty blocks.
        if not (header := int.from_bytes(_take(stream, 3), "little")):
            raise EOFError
        is_last, repeats_one_byte = bool(header & 1), header >> 1 & 3 == 1
        stream.seek(1 if repeats_one_byte else header >> 3, os.SEEK_CUR)
    _take(stream, 4 if flags & 4 else 0)


def _pass_lz4(stream: BinaryIO) -> None:
    """The kernel's form of LZ4 has no end mark. It ends at a length that no block can have."""
    _take(stream, len(_LZ4))
    while field := stream.read(4):
        if not 0 < (size := int.from_bytes(field, "little")) <= _LZ4_LARGEST_BLOCK:
            stream.seek(-len(field), os.SEEK_CUR)
            return
        stream.seek(size, os.SEEK_CUR)


def _pass_xz(stream: BinaryIO) -> None:
    """xz is slow to unpack, so a good footer at the end of the file stands for the rest."""
    start = stream.tell()
    stream.seek(max(start, stream.seek(0, os.SEEK_END) - _CHUNK))
    checksum, fields, magic = struct.unpack("<I6s2s", stream.read().rstrip(b"\0")[-12:].rjust(12))
    if (checksum, magic) != (zlib.crc32(fields), b"YZ"):
        stream.seek(start)
        _pass_by_unpacking(stream, lzma.LZMADecompressor())


def _pass_by_unpacking(
    stream: BinaryIO, unpacker: "zlib._Decompress | lzma.LZMADecompressor"
) -> None:
    while not unpacker.eof:
        if not (chunk := stream.read(_CHUNK)):
            raise EOFError
        unpacker.decompress(chunk)
    stream.seek(-len(unpacker.unused_data), os.SEEK_CUR)
