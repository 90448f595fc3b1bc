"""Where a run's news arrives: from workers, from other processes, and from signals."""

import math
import queue
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from eventplan.domain.commands import Command, Interrupt
from eventplan.domain.news import Ended
from eventplan.domain.requests import Cancel
from eventplan.store.store import Store

REQUEST_POLL_SECONDS = 0.1
# While other jobs run, news waits this long for more to share its commit: less than a sync takes.
GROUP_COMMIT_SECONDS = 0.0002
# The loop may have ended.
_FLUSH_SECONDS = 5


class Inbox:
    def __init__(self, store: Store, plan_id: str | None) -> None:
        """With no id, it leaves requests to cancel for the plan's runner."""
        self._store = store
        self._plan_id = plan_id
        # An exception means that the store failed: the run stops, and can be resumed.
        self._queue: queue.SimpleQueue[Command | BaseException | threading.Event] = queue.SimpleQueue()
        self.put = self._queue.put
        self.jobs_running = 0
        self._next_poll = 0.0
        self._signals: list[signal.Signals] = []
        self._flushing: list[threading.Event] = []

    def flush(self) -> None:
        """For another thread: wait until all that it has put in is committed."""
        self.put(committed := threading.Event())
        committed.wait(_FLUSH_SECONDS)

    def _handle_signals(self, as_commands: bool) -> None:
        for number in self._signals:
            signal.signal(number, (lambda *_: self.put(Interrupt())) if as_commands else signal.default_int_handler)

    @contextmanager
    def hearing_signals(self) -> Iterator[None]:
        """Ctrl-C becomes a command, so that it never lands between a commit and its effects."""
        if threading.current_thread() is threading.main_thread():
            numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
            self._signals = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
        self._handle_signals(as_commands=True)
        try:
            yield
        finally:
            self._handle_signals(as_commands=False)

    @contextmanager
    def leaving_signals(self) -> Iterator[None]:
        """For what runs on the caller's own thread while nothing else does, and so must be interruptible itself."""
        self._handle_signals(as_commands=False)
        try:
            yield
        finally:
            self._handle_signals(as_commands=True)

    def _take_cancel_requests(self) -> None:
        if self._plan_id is not None:
            for group in self._store.take_cancel_requests(self._plan_id):
                self.put(Cancel(group))

    def wait(self, until: float | None) -> list[Command]:
        """All that has happened, once something has or the time comes. What is ready together shares a commit."""
        while self._flushing:
            self._flushing.pop().set()
        heard: list[Command | BaseException | threading.Event] = []
        until = until or math.inf
        while not heard:
            now = time.monotonic()
            if now >= until:
                break
            if now >= self._next_poll:
                self._next_poll = now + REQUEST_POLL_SECONDS
                self._take_cancel_requests()
            try:
                heard.append(self._queue.get(timeout=min(until, self._next_poll) - now))
            except queue.Empty:
                continue
        with suppress(queue.Empty):
            while len(heard) < self.jobs_running or not self._queue.empty():
                heard.append(self._queue.get(timeout=GROUP_COMMIT_SECONDS))
        commands = []
        for item in heard:
            if isinstance(item, BaseException):
                raise item
            if isinstance(item, threading.Event):
                self._flushing.append(item)
                continue
            self.jobs_running -= isinstance(item, Ended)
            commands.append(item)
        return commands
