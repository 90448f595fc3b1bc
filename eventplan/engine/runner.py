"""The one loop: decide, commit, perform the effects, wait for what comes of them."""

import importlib.util
import itertools
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from eventplan.actors.job import Job
from eventplan.domain import events as ev
from eventplan.domain.commands import Began, Cancel, Ended, Interrupt, Key, Launch, Merging, Stimulus
from eventplan.domain.decide.scheduler import Scheduler
from eventplan.domain.errors import missing_extra
from eventplan.domain.state import Subplan
from eventplan.engine.jobs import job_for, plain_job, read_spawn
from eventplan.engine.notices import merge_complete
from eventplan.engine.reuse import Reuser
from eventplan.engine.session import Session
from eventplan.workers.base import Workers

if TYPE_CHECKING:
    from eventplan.engine.tracing import Tracing

REQUEST_POLL_SECONDS = 0.1
# While other attempts run, news waits this long for more to share its commit: less than a sync takes.
GROUP_COMMIT_SECONDS = 0.0002
_OTEL_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")


class PlanCancelledError(Exception):
    """The plan was cancelled during a check."""


class Runner:
    def __init__(self, session: Session, workers: Workers) -> None:
        self.session, self.workers = session, workers
        self._plan, self._trees = session.state, session.store.trees
        self._inbox: queue.SimpleQueue[Stimulus | BaseException] = queue.SimpleQueue()
        self._next_poll = 0.0
        self._running = 0
        self._check_numbers = itertools.count(1)
        self._tracing: Tracing | None = None

    @contextmanager
    def opened(self) -> Iterator[list[ev.Data]]:
        """Start the workers, and give the events that describe them."""
        with ExitStack() as stack:
            stack.callback(self.workers.close)
            described = self.workers.open(self.session.store, self._plan, self._inbox.put)
            export = any(map(os.environ.get, _OTEL_VARIABLES)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
            if export and not all(map(importlib.util.find_spec, ("opentelemetry", "opentelemetry.sdk"))):
                described.append(ev.WarningRaised(message=str(missing_extra("otel", "Exporting spans"))))
            elif export or "opentelemetry.sdk.trace" in sys.modules:
                from eventplan.engine.tracing import Tracing

                self._tracing = Tracing(self._plan, export)
                stack.callback(self._tracing.close)
            yield described

    @contextmanager
    def _hearing_signals(self) -> Iterator[None]:
        """Ctrl-C becomes a stimulus, so that it never lands between a commit and its effects."""
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if in_main else ()
        taken = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
        for number in taken:
            signal.signal(number, lambda *_: self._inbox.put(Interrupt()))
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, signal.default_int_handler)

    def run_subplans(self, merging: Merging) -> None:
        """Run until nothing more can. Raises KeyboardInterrupt once an interrupted run has stopped."""
        session = self.session
        self._reuser = Reuser(session.store, self._plan)
        scheduler = Scheduler(session.recorder, merging, self._reuse)
        stimuli: list[Stimulus] = []
        with self._hearing_signals():
            while True:
                session.stamp()
                effects = scheduler.step(stimuli, time.monotonic())
                # Record first: recovery can find a logged start that never ran, but not a run that was never logged.
                session.commit()
                for effect in effects:
                    if isinstance(effect, Launch):
                        self._launch(job_for(self._plan, self._trees, *effect))
                    else:
                        self.workers.stop(effect.key)
                if scheduler.finished:
                    break
                stimuli = self._wait(scheduler.wake_at)
        if scheduler.interrupted:
            raise KeyboardInterrupt
        session.emit(merge_complete(self._trees, self._plan.base, merging.write(self._plan.tree, self._plan.pending)))

    def run_check(self, command: str, tree: str) -> Ended:
        """Run one command on a tree, keeping none of what it writes."""
        key, seconds = Key("", next(self._check_numbers)), self._plan.settings["timeout_seconds"]
        self._launch(plain_job(self._plan, key, tree, {"checks": [command]}))
        deadline: float | None = None
        stopped: BaseException | None = None
        with self._hearing_signals():
            while True:
                for stimulus in self._wait(deadline):
                    if isinstance(stimulus, Began) and seconds:
                        deadline = time.monotonic() + seconds
                    elif isinstance(stimulus, Interrupt):
                        stopped = KeyboardInterrupt()
                    elif stimulus == Cancel(None):
                        stopped = PlanCancelledError()
                    elif isinstance(stimulus, Ended) and stimulus.key == key:
                        if isinstance(stopped, TimeoutError):
                            stimulus.error = f"TimeoutError: still running at its timeout of {seconds:g} s"
                        elif stopped:
                            raise stopped
                        elif stimulus.lost:
                            return self.run_check(command, tree)
                        return stimulus
                if deadline and time.monotonic() >= deadline:
                    stopped, deadline = stopped or TimeoutError(), None
                if stopped:
                    self.workers.stop(key)

    def _launch(self, job: Job) -> None:
        if self._tracing:
            self._tracing.launched(job)
        self._running += 1
        self.workers.launch(job)

    def _reuse(self, sub: Subplan, tree: str) -> Ended | None:
        ended = self._reuser.find(sub, tree)
        if ended and ended.spawn:
            read_spawn(self._plan, self._trees, sub, ended)
        return None if ended is None or ended.error else ended

    def _wait(self, until: float | None) -> list[Stimulus]:
        """All that has happened, once something has or the time comes. What is ready together shares a commit."""
        heard: list[Stimulus | BaseException] = []
        until = until or math.inf
        while not heard and (now := time.monotonic()) < until:
            if now >= self._next_poll:
                self._next_poll = now + REQUEST_POLL_SECONDS
                heard += map(Cancel, self.session.store.take_cancel_requests(self._plan.id))
                continue
            try:
                heard.append(self._inbox.get(timeout=min(until, self._next_poll) - now))
            except queue.Empty:
                continue
        with suppress(queue.Empty):
            while len(heard) < self._running or not self._inbox.empty():
                heard.append(self._inbox.get(timeout=GROUP_COMMIT_SECONDS))
        return [self._examined(item) for item in heard]

    def _examined(self, item: Stimulus | BaseException) -> Stimulus:
        if isinstance(item, BaseException):
            raise item
        if isinstance(item, Ended):
            self._running -= 1
            sub = self._plan.subplans.get(item.key.subplan)
            if sub and sub.spec and item.error is None:
                item.reuse_key = self._reuser.key(sub, sub.start_tree)
                if item.spawn:
                    read_spawn(self._plan, self._trees, sub, item)
            if self._tracing:
                self._tracing.ended(item)
        return item
