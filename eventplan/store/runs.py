"""The runs that this process drives on a store, so that closing it can stop them as Ctrl-C would."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Runs:
    def __init__(self) -> None:
        self._is_closing = False
        self.have_stopped = False
        self._changed = threading.Condition()
        # How to interrupt each, and its thread.
        self._going: dict[Callable[[], object], int] = {}

    @contextmanager
    def joined(self, interrupt: Callable[[], object] | None = None) -> Iterator[None]:
        """With no way to `interrupt` it, it is only waited for."""
        interrupt = interrupt or (lambda: None)
        with self._changed:
            if self._is_closing:
                raise KeyboardInterrupt
            self._going[interrupt] = threading.get_ident()
        try:
            yield
        finally:
            with self._changed:
                del self._going[interrupt]
                self._changed.notify_all()

    def stop(self) -> None:
        """Returns once each has logged how far it got, and its commands have ended."""
        with self._changed:
            self._is_closing = True
            for interrupt in self._going:
                interrupt()
            self._changed.wait_for(lambda: set(self._going.values()) <= {threading.get_ident()})
            self.have_stopped = True
