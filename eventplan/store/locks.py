"""File locks. The kernel drops them when their process dies, so none goes stale and none depends on a process id."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

POLL_SECONDS = 0.02


class Lock:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def take(cls, path: Path, *, wait: bool = True, shared: bool = False) -> Self:
        """Lock a file or a folder. Without `wait`, raises BlockingIOError if someone holds it."""
        descriptor = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o666)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BaseException:
            os.close(descriptor)
            raise
        return cls(descriptor)

    @classmethod
    def take_unless(cls, path: Path, give_up: Callable[[], object]) -> Self | None:
        """Wait for it, asking `give_up` all the while."""
        while True:
            with suppress(BlockingIOError):
                return cls.take(path, wait=False)
            if give_up():
                return None
            time.sleep(POLL_SECONDS)

    def release(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_held(path: Path) -> bool:
    try:
        if path.exists():
            Lock.take(path, wait=False, shared=True).release()
    except BlockingIOError:
        return True
    return False
