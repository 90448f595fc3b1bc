"""A free port for each attempt."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eventplan.domain.errors import SandboxError
from eventplan.store.locks import Lock

# Below the ranges from which Linux and macOS take the ports of outgoing connections.
_PORTS = range(20_000, 32_000)


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("", port))
        return True
    return False


class Ports:
    """A lock keeps a port from other attempts, of other runs too, while its own has yet to listen."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._idle: list[tuple[int, Lock]] = []

    @contextmanager
    def lend(self) -> Iterator[int]:
        held = self._take()
        try:
            yield held[0]
        finally:
            self._idle.append(held)

    def _take(self) -> tuple[int, Lock]:
        with suppress(IndexError):
            # A port stays taken for a while after a server that had clients.
            while not _is_free((held := self._idle.pop())[0]):
                self._release(*held)
            return held
        self._folder.mkdir(parents=True, exist_ok=True)
        for port in filter(_is_free, (random.SystemRandom().choice(_PORTS) for _ in range(200))):
            with suppress(OSError):
                return port, Lock.take(self._folder / str(port), wait=False)
        raise SandboxError(f"no port from {_PORTS.start} to {_PORTS.stop} is free, or {self._folder} cannot be written")

    def _release(self, port: int, lock: Lock) -> None:
        with lock:
            (self._folder / str(port)).unlink(missing_ok=True)

    def close(self) -> None:
        while self._idle:
            self._release(*self._idle.pop())
