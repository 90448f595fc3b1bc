"""Jobs in sandboxes on this machine that are no attempts of the plan's, and that their caller waits for."""

import math
import queue
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from eventplan.actors.job import Job
from eventplan.domain.commands import Began, Command, Ended
from eventplan.domain.decide.checks import CancelledError, timed_out
from eventplan.domain.state import PlanState
from eventplan.engine.inbox import REQUEST_POLL_SECONDS
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.disk import remove
from eventplan.workers.sandboxed import LocalWorkers


class Aside:
    def __init__(self, boundaries: Boundaries) -> None:
        self.workers = LocalWorkers(boundaries, aside=True)
        self.inbox: queue.SimpleQueue[Command | BaseException] = queue.SimpleQueue()

    def run(self, job: Job, seconds: float | None, is_cancelled: Callable[[], bool] = bool) -> Ended:
        """One at a time."""
        self.workers.launch(job)
        deadline = math.inf
        while True:
            is_late = time.monotonic() > deadline
            if is_late or is_cancelled():
                self.workers.stop(job.key)
            try:
                heard = self.inbox.get(timeout=REQUEST_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(heard, BaseException):
                raise heard
            if isinstance(heard, Began) and seconds and not is_late:
                deadline = time.monotonic() + seconds
            elif isinstance(heard, Ended):
                if is_cancelled():
                    raise CancelledError
                if is_late:
                    heard.failure = timed_out(seconds or 0)
                return heard


@contextmanager
def aside(store: Store, boundaries: Boundaries, plan: PlanState) -> Iterator[Aside]:
    made = Aside(boundaries)
    with store.using_objects(), closing(made.workers) as workers:
        workers.open(store, plan, plan.origin, made.inbox.put)
        try:
            yield made
        finally:
            workers.close()
            remove(store.live_folder(workers.run_id) or "")
