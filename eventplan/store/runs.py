"""The runs that this process drives on a store, so that closing it can stop them as Ctrl-C would."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Runs:
    def __init__(self) -> None:
        self.is_closing = False
        self._changed = threading.Condition()
        # How to interrupt each, and its thread.
        self._going: dict[Callable[[], object], int] = {}

    @contextmanager
    def joined(self, interrupt: Callable[[], object]) -> Iterator[None]:
        with self._changed:
            if self.is_closing:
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
            self.is_closing = True
            for interrupt in self._going:
                interrupt()
            self._changed.wait_for(lambda: set(self._going.values()) <= {threading.get_ident()})
