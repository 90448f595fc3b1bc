"""Which paths in a folder were touched, from inotify, so that no one need scan or poll it."""

import ctypes
import os
import select
import struct
import sys
from collections.abc import Iterable

# MODIFY, ATTRIB, CLOSE_WRITE (which catches writes through mmap), MOVED_FROM, MOVED_TO, CREATE, DELETE.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
# OPEN, and ATTRIB, which is all that a new hard link gives.
_USES = 0x20 | 0x4
_NAME_LOST = 0x40 | 0x200
_ONLY_FOLDERS = 0x1000000
_DONT_FOLLOW = 0x2000000
_OVERFLOW = 0x4000
_HEADER = struct.Struct("iIII")


class Watcher:
    """Where inotify is missing or runs out of watches, it reports that it cannot tell, and the caller scans."""

    def __init__(self, root: str, reads: bool = False) -> None:
        """With `reads`, it reports the files and folders that were opened, in place of those that changed."""
        self._root = root
        self._reads = reads
        # Whether the last drain saw a name removed or moved away, other than .git, which is made anew for each command.
        self.lost_a_name = False
        self._folders: dict[int, str] = {}
        # These calls are short, and giving up the GIL for each costs more than the call.
        self._libc = ctypes.PyDLL(None)
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1

    def add(self, folders: Iterable[str]) -> None:
        if not self.is_working:
            return
        for folder in folders:
            path = os.fsencode(f"{self._root}/{folder}")
            mask = _USES if self._reads else _CHANGES
            watch = self._libc.inotify_add_watch(self._descriptor, path, mask | _ONLY_FOLDERS | _DONT_FOLLOW)
            if watch < 0:
                self.close()
                return
            self._folders[watch] = f"{folder}/" if folder else ""

    @property
    def is_working(self) -> bool:
        return self._descriptor >= 0

    def wait(self, seconds: float) -> bool | None:
        """Whether something was touched within that time. None, at once, if that cannot be known."""
        if self._descriptor < 0:
            return None
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return bool(poll.poll(1000 * seconds)) and self.drain() != set()

    def drain(self) -> set[str] | None:
        """The paths touched since the last call, or None if they are not known."""
        if self._descriptor < 0:
            return None
        touched = set[str]()
        complete = True
        self.lost_a_name = False
        while True:
            try:
                data = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return touched if complete else None
            offset = 0
            while offset < len(data):
                watch, mask, _, size = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + size
                complete = complete and not mask & _OVERFLOW
                if (size or self._reads) and watch in self._folders:
                    path = self._folders[watch] + os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                    touched.add(path)
                    if mask & _NAME_LOST and path != ".git":
                        self.lost_a_name = True

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
