"""Replacing one file only if it is what was expected, although its owner may save it at any instant.

No look beforehand can be sure of that. So the old file is first moved out of reach, in one step, and is examined there.
"""

import ctypes
import errno
import fcntl
import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256

from eventplan.vcs.disk import entry_at, lstat

DRAFT = ".eventplan-draft"
_THREADS = 8
_AT_FDCWD = -100
_NO_REPLACE = 1
_EXCHANGE = 2
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


class EditedError(Exception):
    """The file is not what was expected, and was left as its owner has it."""

    def __init__(self, kind: str = "edited meanwhile") -> None:
        self.kind = kind


def _beside(real: str, prefix: str) -> str:
    folder, _, name = real.rpartition("/")
    return f"{folder}/{prefix}-{sha256(os.fsencode(name)).hexdigest()[:16]}"


def draft_of(real: str) -> str:
    return _beside(real, DRAFT)


def aside_of(real: str) -> str:
    """Where a file stands while it is examined. After a crash, the name tells whose it was."""
    return _beside(real, ".eventplan")


def _rename(source: str, target: str, flag: int) -> bool:
    """False where the system or the file system has no such rename."""
    if _renameat2 is None:
        return False
    if _renameat2(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), flag) == 0:
        return True
    if (number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(number, os.strerror(number), target)


def _move_by_link(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        # A disk with no hard links, such as exFAT. The name is at least taken in one step.
        os.close(os.open(target, os.O_CREAT | os.O_EXCL))
        os.replace(source, target)
    else:
        os.unlink(source)


def _move_if_free(source: str, target: str) -> bool:
    try:
        if not _rename(source, target, _NO_REPLACE):
            _move_by_link(source, target)
    except FileExistsError:
        return False
    return True


def _has_writer(path: str) -> bool:
    """Whether a program holds the file open for writing. What it wrote next would go to a file that is gone."""
    if sys.platform != "linux":
        return False
    info = lstat(path)
    if info is None or not stat.S_ISREG(info.st_mode):
        return False
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # Breaking a lease sends a signal, and this one is ignored by default.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    finally:
        os.close(descriptor)
    return False


def _require(path: str, expected: str) -> None:
    if _has_writer(path):
        raise EditedError("open for writing in another program")
    if entry_at(path) != expected:
        raise EditedError


def replace(real: str, expected: str | None, entry: str | None) -> None:
    """Put the draft, which holds `entry`, in the place of `expected`, which is left aside. None stands for no file."""
    draft = draft_of(real)
    aside = aside_of(real)
    if expected is None:
        if entry and not _move_if_free(draft, real):
            raise EditedError("already exists")
        return
    _require(real, expected)
    try:
        if entry is None:
            os.rename(real, aside)
        else:
            os.rename(draft, aside)
            if not _rename(aside, real, _EXCHANGE):
                os.rename(aside, draft)
                os.rename(real, aside)
                if not _move_if_free(draft, real):
                    raise EditedError
        _require(aside, expected)
    except (FileNotFoundError, EditedError) as error:
        put_back(real, entry)
        raise error if isinstance(error, EditedError) else EditedError() from None


def throw_away(asides: list[str]) -> None:
    """Freeing a file's blocks may wait for the disk, so many wait together."""

    def unlink_each(paths: list[str]) -> None:
        for path in paths:
            os.unlink(path)

    if len(asides) < 4 * _THREADS:
        return unlink_each(asides)
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(unlink_each, (asides[n::_THREADS] for n in range(_THREADS))))


def put_back(real: str, ours: str | None, stored: str | None = None) -> None:
    """Deal with a file that was left aside. Only `ours` and `stored`, which the store holds, are ever thrown away."""
    aside = aside_of(real)
    if lstat(aside) is None:
        return
    if ours is None or entry_at(aside) != ours:
        if _move_if_free(aside, real):
            return
        if ours and entry_at(real) == ours and entry_at(aside) != stored:
            with suppress(FileNotFoundError):
                if not _rename(aside, real, _EXCHANGE):
                    return os.replace(aside, real)
    left = entry_at(aside)
    if left and left in (ours, stored) and not _has_writer(aside):
        return os.unlink(aside)
    # It was saved twice, once on each side of the swap. Both stay.
    number = 1
    folder, name = os.path.split(real)
    while not _move_if_free(aside, f"{folder}/{name[:200]}.eventplan-saved-{number}"):
        number += 1
