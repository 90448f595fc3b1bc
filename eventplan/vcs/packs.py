"""Many objects in one file, with an index, as in gitformat-pack(5), so that git reads them too.

Each object is stored whole, never as a delta, and they stand in the order of their names. So one ends where the next
in the index begins, and damage to one spoils no other.
"""

import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha1
from itertools import accumulate
from typing import IO, Self

# Well short of 2 GiB, past which an index needs a second table of offsets.
MAX_PACK_BYTES = 1 << 30
# Joining holds a few hundred bytes for each in memory.
MAX_JOINED_OBJECTS = 250_000
_KINDS = {"commit": 1, "tree": 2, "blob": 3}
_KIND_NAMES = {number: kind.encode() for kind, number in _KINDS.items()}
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_NAMES_AT = len(_INDEX_HEADER) + 256 * 4
_ADLER_MODULUS = 65521


class Entry(bytes):
    """An object as a pack holds it: its kind and size, then its compressed content."""

    @classmethod
    def of(cls, kind: str, data: bytes) -> Self:
        size = len(data) >> 4
        header = [_KINDS[kind] << 4 | len(data) & 15]
        while size:
            header[-1] |= 0x80
            header.append(size & 0x7F)
            size >>= 7
        # A tree is mostly hashes, which take long to compress and hardly shrink.
        return cls(bytes(header) + zlib.compress(data, 0 if kind == "tree" else 1))

    def loose(self) -> bytes:
        """As a file of its own holds it. The header goes in front as a stored block, so nothing is compressed again."""
        if len(self) < 9:
            return b""
        size = self[0] & 15
        at = 1
        while self[at - 1] & 0x80 and at < 8:
            size |= (self[at] & 0x7F) << (7 * at - 3)
            at += 1
        header = b"%s %d\0" % (_KIND_NAMES.get(self[0] >> 4 & 7, b""), size)
        high, low = divmod(zlib.adler32(header), 1 << 16)
        then_high, then_low = struct.unpack(">HH", self[-4:])
        checksum = (high + then_high + size * (low - 1)) % _ADLER_MODULUS, (low + then_low - 1) % _ADLER_MODULUS
        block = struct.pack("<BHH", 0, len(header), ~len(header) & 0xFFFF) + header
        return b"".join((self[at : at + 2], block, self[at + 2 : -4], struct.pack(">HH", *checksum)))


class Pack:
    def __init__(self, stem: str) -> None:
        """`stem` is its path, less the suffix. One whose index is damaged holds nothing."""
        self.stem = stem
        self.path = f"{stem}.pack"
        self.index_path = f"{stem}.idx"
        with open(self.index_path, "rb") as file:
            self._index = index = file.read()
        self.is_sound = sha1(index[:-20], usedforsecurity=False).digest() == index[-20:]
        self._before = (0, *struct.unpack_from(">256I", index, len(_INDEX_HEADER))) if self.is_sound else (0,) * 257
        self.count = self._before[-1]
        self.size = os.path.getsize(self.path)

    def find(self, name: bytes) -> int | None:
        """The object's number."""
        at = _NAMES_AT + 20 * self._before[name[0]]
        end = _NAMES_AT + 20 * self._before[name[0] + 1]
        while (at := self._index.find(name, at, end)) >= 0:
            if (at - _NAMES_AT) % 20 == 0:
                return (at - _NAMES_AT) // 20
            at += 1
        return None

    def names(self) -> Iterator[bytes]:
        return (self._index[at : at + 20] for at in range(_NAMES_AT, _NAMES_AT + 20 * self.count, 20))

    def span(self, number: int) -> range:
        start, end = struct.unpack_from(">II", self._index, _NAMES_AT + 24 * self.count + 4 * number)
        return range(start, end if number + 1 < self.count else self.size - 20)

    def read(self, number: int) -> Entry:
        span = self.span(number)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            return Entry(os.pread(descriptor, len(span), span.start))
        finally:
            os.close(descriptor)

    def remove(self) -> None:
        # No one looks for a pack that has no index.
        os.unlink(self.index_path)
        os.unlink(self.path)


def write_pack(pack: IO[bytes], index: IO[bytes], names: list[bytes], entry_of: Callable[[bytes], Entry]) -> None:
    names = sorted(names)
    digest = sha1(header := b"PACK" + struct.pack(">II", 2, len(names)), usedforsecurity=False)
    offsets = [pack.write(header)]
    checksums = []
    for entry in map(entry_of, names):
        digest.update(entry)
        checksums.append(zlib.crc32(entry))
        offsets.append(offsets[-1] + pack.write(entry))
    pack.write(digest.digest())
    firsts = [name[0] for name in names]
    tables = [bisect_right(firsts, byte) for byte in range(256)], checksums + offsets[:-1]
    fan_out, rest = (struct.pack(f">{len(table)}I", *table) for table in tables)
    body = b"".join([_INDEX_HEADER, fan_out, *names, rest, digest.digest()])
    index.write(body + sha1(body, usedforsecurity=False).digest())


def worth_joining(packs: Sequence[Pack]) -> list[Pack]:
    """The smallest, up to where each is more than twice all those below it. So a byte is copied only a few times."""
    rising = sorted((pack for pack in packs if pack.is_sound), key=lambda pack: pack.size)
    sums = zip(accumulate(pack.size for pack in rising), accumulate(pack.count for pack in rising), strict=True)
    totals = [size for size, count in sums if size <= MAX_PACK_BYTES and count <= MAX_JOINED_OBJECTS]
    return rising[: max((n + 1 for n in range(1, len(totals)) if rising[n].size <= 2 * totals[n - 1]), default=0)]
