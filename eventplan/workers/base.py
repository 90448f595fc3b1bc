"""What the engine asks of any place where attempts run."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from eventplan.actors.job import Job
from eventplan.domain.commands import Key, Stimulus
from eventplan.domain.events import Data
from eventplan.domain.state import PlanState
from eventplan.store.store import Store

# An exception means that the store failed: the run stops, and can be resumed.
Tell = Callable[[Stimulus | BaseException], object]


class Workers(ABC):
    @abstractmethod
    def open(self, store: Store, plan: PlanState, tell: Tell) -> list[Data]:
        """Get ready, after ending whatever a dead run of this plan left. Returns events about the set-up."""

    @abstractmethod
    def launch(self, job: Job) -> None:
        """Start an attempt without waiting for it. Exactly one `Ended` follows."""

    @abstractmethod
    def stop(self, key: Key) -> None:
        """End an attempt early. Its `Ended` follows once it is gone."""

    @abstractmethod
    def close(self) -> None:
        """Stop what still runs, and clean up."""


class Threads:
    """Threads on demand. They are daemons, unlike ThreadPoolExecutor's, so a stuck executor cannot block exit."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], Callable[[], object]] | None] = queue.SimpleQueue()
        self._idle: list[None] = []
        self._threads: list[threading.Thread] = []

    def submit(self, work: Callable[[], Callable[[], object]]) -> None:
        """`work` returns how to report it. The thread counts as idle before it reports, so that it is reused."""
        if self._idle:
            self._idle.pop()
        else:
            self._threads.append(threading.Thread(target=self._serve, name="eventplan-worker", daemon=True))
            self._threads[-1].start()
        self._work.put(work)

    def _serve(self) -> None:
        while work := self._work.get():
            report = work()
            self._idle.append(None)
            report()

    def close(self, wait: bool) -> None:
        for _ in self._threads:
            self._work.put(None)
        for thread in self._threads if wait else ():
            thread.join()
