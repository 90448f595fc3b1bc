"""A sandbox's git index, in version 2 of gitformat-index(5).

It is written here because git would have to read every file to learn its stat data, and without that data plumbing
such as `git diff-index` and `git apply --3way` takes every file for changed.
"""

import os
import struct
from hashlib import sha1

from eventplan.vcs.trees import hash_of, mode_of

_ROW = struct.Struct(">10I20sH")


def _row(name: bytes, entry: str, info: os.stat_result) -> bytes:
    times = *divmod(info.st_ctime_ns, 10**9), *divmod(info.st_mtime_ns, 10**9)
    numbers = *times, info.st_dev, info.st_ino, int(mode_of(entry), 8), info.st_uid, info.st_gid, info.st_size
    row = _ROW.pack(*(n & 0xFFFFFFFF for n in numbers), bytes.fromhex(hash_of(entry)), min(len(name), 0xFFF)) + name
    return row + b"\0" * (8 - len(row) % 8)


class Index:
    def __init__(self, rows: dict[bytes, bytes]) -> None:
        """`rows` are by path, in order."""
        self._rows = rows
        # Kept apart, so that a file which is rewritten keeps its place and costs no sort.
        self._changes: dict[bytes, bytes | None] = {}
        self._encoded: bytes | None = None

    def set(self, path: str, entry: str, info: os.stat_result) -> None:
        name = os.fsencode(path)
        self._changes[name] = _row(name, entry, info)

    def drop(self, path: str) -> None:
        self._changes[os.fsencode(path)] = None

    def rows(self) -> dict[bytes, bytes]:
        if self._changes:
            rows = self._rows
            grown = not self._changes.keys() <= self._rows.keys()
            for name, row in self._changes.items():
                if row:
                    rows[name] = row
                else:
                    rows.pop(name, None)
            self._rows = dict(sorted(rows.items())) if grown else rows
            self._changes = {}
            self._encoded = None
        return self._rows

    def encoded(self) -> bytes:
        rows = self.rows()
        if self._encoded is None:
            body = b"".join([b"DIRC", struct.pack(">II", 2, len(rows)), *rows.values()])
            self._encoded = body + sha1(body, usedforsecurity=False).digest()
        return self._encoded
