"""Jobs in sandboxes on this machine that are no attempts of the plan's, and that their caller waits for."""

import queue
from collections.abc import Iterator
from contextlib import closing, contextmanager

from eventplan.actors.job import Job
from eventplan.domain.commands import Began, Command, Ended
from eventplan.domain.decide.checks import timed_out
from eventplan.domain.state import PlanState
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.disk import remove
from eventplan.workers.sandboxed import LocalWorkers


class Aside:
    def __init__(self, boundaries: Boundaries) -> None:
        self.workers = LocalWorkers(boundaries, aside=True)
        self.inbox: queue.SimpleQueue[Command | BaseException] = queue.SimpleQueue()

    def run(self, job: Job, seconds: float | None) -> Ended:
        """One at a time."""
        self.workers.launch(job)
        timeout = None
        late = False
        while True:
            try:
                heard = self.inbox.get(timeout=timeout)
            except queue.Empty:
                self.workers.stop(job.key)
                late = True
                continue
            if isinstance(heard, BaseException):
                raise heard
            if isinstance(heard, Began):
                timeout = seconds
            elif isinstance(heard, Ended):
                heard.failure = timed_out(seconds or 0) if late else heard.failure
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
