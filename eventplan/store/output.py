"""An attempt's output on disk while it runs: the first and the last 32 MiB, in flat memory."""

import os
import shutil
from pathlib import Path
from typing import IO

KEPT_BYTES = 32 << 20


def read_tail(file: IO[bytes], size: int) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read(size)


def live_tail(path: Path, size: int) -> bytes:
    """The latest output of a running attempt."""
    for candidate in (path.with_suffix(".tail"), path):
        try:
            with candidate.open("rb") as file:
                return read_tail(file, size)
        except FileNotFoundError:
            continue
    return b""


class OutputFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._total = 0

    @property
    def _tail(self) -> Path:
        """Past the head, output goes to two files by turns, which between them always hold the last KEPT_BYTES."""
        return self._path.with_suffix(".tail")

    @property
    def _older(self) -> Path:
        return self._path.with_suffix(".older")

    def write(self, data: bytes) -> None:
        while data:
            if self._total % KEPT_BYTES == 0:
                self.close()
                if self._total > KEPT_BYTES:
                    self._tail.replace(self._older)
                for folder in (self._path.parent.parent, self._path.parent):
                    folder.mkdir(exist_ok=True, mode=0o700)
                self._file = (self._tail if self._total else self._path).open("wb")
            assert self._file is not None
            room = KEPT_BYTES - self._total % KEPT_BYTES
            self._total += self._file.write(data[:room])
            self._file.flush()
            data = data[room:]

    def close(self) -> None:
        if self._file:
            self._file.close()

    def finish(self) -> Path | None:
        """Join the pieces, and return the file; None if nothing was printed."""
        self.close()
        if self._total > KEPT_BYTES:
            with self._path.open("ab") as whole:
                if self._total > 2 * KEPT_BYTES:
                    whole.write(b"\n[eventplan: %d bytes left out]\n" % (self._total - 2 * KEPT_BYTES))
                    with self._older.open("rb") as older:
                        older.seek(self._tail.stat().st_size)
                        shutil.copyfileobj(older, whole)
                with self._tail.open("rb") as tail:
                    shutil.copyfileobj(tail, whole)
            self._tail.unlink()
            self._older.unlink(missing_ok=True)
        return self._path if self._total else None
