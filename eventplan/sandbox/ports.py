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


def _take(folder: Path) -> tuple[int, Lock]:
    for port in (random.SystemRandom().choice(_PORTS) for _ in range(200)):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port, Lock.take(folder / str(port), wait=False)
    raise SandboxError(f"no port from {_PORTS.start} to {_PORTS.stop} is free, or {folder} cannot be written")


@contextmanager
def reserved_port(home: Path) -> Iterator[int]:
    """A lock keeps it from other attempts, of other runs too, while its own has yet to listen."""
    (home / "ports").mkdir(parents=True, exist_ok=True)
    port, lock = _take(home / "ports")
    with lock:
        try:
            yield port
        finally:
            (home / "ports" / str(port)).unlink(missing_ok=True)
