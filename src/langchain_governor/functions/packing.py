"""Keeps a session's repository in proportion to its file, though git stores every version of a file whole.

The file only grows, so each version is the start of the newest. One pack holds the newest, and for each of
the others a delta that copies that many bytes from it.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from dulwich.object_format import SHA1
from dulwich.objects import Blob
from dulwich.pack import REF_DELTA, UnpackedObject, load_pack_index, write_pack_data, write_pack_index_v2

PACK_EVERY = 32
_LONGEST_COPY = 0xFFFFFF
_VERSION = re.compile(rb"([0-9a-f]{40}) (\d+)\n")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file through a temporary name that `git fsck` ignores, as it does not dulwich's."""
    path.parent.mkdir(exist_ok=True)
    with open(path.with_name("tmp_obj_governor"), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def loose_path(git: Path, id: bytes) -> Path:
    """Return where git keeps an object that is in no pack."""
    return git / "objects" / id[:2].decode() / id[2:].decode()


def note_version(git: Path, blob: Blob) -> None:
    """List a committed version of the file, and pack them all at every `PACK_EVERY`th."""
    data = blob.data
    with open(git / "governor-versions", "a+b") as listing:
        listing.seek(0)
        lines = listing.readlines()
        if lines and not _is_start_of(data, lines[-1]):  # It was rewound or edited, or a line was cut short.
            listing.truncate(0)
            lines = []
        lines.append(b"%s %d\n" % (blob.id, len(data)))
        listing.write(lines[-1])
    if len(lines) % PACK_EVERY == 0:
        sizes = {id: int(size) for id, size in _VERSION.findall(b"".join(lines))}
        _pack(git, blob, sizes)
        for id in list(sizes)[-2 * PACK_EVERY :]:  # With those of a packing that was killed.
            loose_path(git, id).unlink(missing_ok=True)


def _is_start_of(data: bytes, line: bytes) -> bool:
    if not (version := _VERSION.fullmatch(line)):
        return False
    digest = hashlib.sha1(b"blob %s\0" % version[2], usedforsecurity=False)
    digest.update(memoryview(data)[: int(version[2])])
    return digest.hexdigest().encode() == version[1]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _start_delta(whole: int, size: int) -> list[bytes]:
    """Return git's delta for the first `size` bytes of `whole`: both lengths, then copy instructions."""
    copies = (
        b"\xff" + start.to_bytes(4, "little") + min(size - start, _LONGEST_COPY).to_bytes(3, "little")
        for start in range(0, size, _LONGEST_COPY)
    )
    return [_varint(whole), _varint(size), *copies]


def _pack(git: Path, newest: Blob, sizes: dict[bytes, int]) -> None:
    base, whole = bytes.fromhex(newest.id.decode()), newest.raw_length()
    records = [UnpackedObject(newest.type_num, sha=base, decomp_chunks=[newest.data])]
    records += (
        UnpackedObject(
            REF_DELTA,
            sha=bytes.fromhex(id.decode()),
            delta_base=base,
            decomp_chunks=_start_delta(whole, size),
        )
        for id, size in sizes.items()
        if id != newest.id
    )
    pack = git / "objects" / "pack" / f"pack-governor-{newest.id.decode()}.pack"
    with whole_file(pack) as file:
        places, checksum = write_pack_data(
            file.write, iter(records), SHA1, num_records=len(records), compression_level=1
        )
    with whole_file(pack.with_suffix(".idx")) as file:  # Git sees a pack only once it has an index.
        write_pack_index_v2(file, sorted((id, *place) for id, place in places.items()), checksum)

    for old in set(pack.parent.glob("pack-governor-*.pack")) - {pack}:
        if (index := old.with_suffix(".idx")).exists():
            with closing(load_pack_index(index, SHA1)) as held:
                if not sizes.keys() >= set(held):
                    continue
            index.unlink()
        old.unlink()
