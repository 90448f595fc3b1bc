"""Attempts in sandboxes. The base class keeps their output; `LocalWorkers` runs them on this machine."""

import os
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eventplan.actors.attempt import AttemptRun
from eventplan.actors.job import Job
from eventplan.domain import events as ev
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import BlobId, JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.state import PlanState
from eventplan.domain.surroundings import Surroundings
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.boundaries import PROJECT, Boundaries
from eventplan.sandbox.drawing import draw_blueprints
from eventplan.sandbox.running.confinement import require_confined, strictest, why_unconfined
from eventplan.sandbox.running.processes import Stopper, end_marked
from eventplan.sandbox.salvage import salvage
from eventplan.sandbox.sandboxes import Commons, Sandboxes, check_overlays
from eventplan.store.output import OutputFile
from eventplan.store.store import Store, short_hash
from eventplan.vcs.disk import remove
from eventplan.workers.base import Tell, Workers


def marker_of(store: Store, plan_id: str) -> str:
    """Marks a plan's processes. The inode tells a moved store, whose they are, from a copy, whose they are not."""
    return f"{short_hash(plan_id)}-{os.stat(store.path('log.db')).st_ino}-"


def chosen(blueprint: Blueprint, folder: str) -> ev.SandboxChosen:
    return ev.SandboxChosen(
        boundary=blueprint.name or PROJECT, strategy=blueprint.strategy, namespace=blueprint.namespace, folder=folder
    )


class SandboxedWorkers(Workers):
    def __init__(self, boundaries: Boundaries, aside: bool = False) -> None:
        """With `aside`, the attempts are no part of the plan's history, and leave its runner's things alone."""
        self._boundaries = boundaries
        self._suffix = os.urandom(4).hex() if aside else ""
        # The scheduler bounds how many run.
        self._threads = ThreadPoolExecutor(sys.maxsize, "eventplan-worker")
        self._live: Path | None = None
        self._stoppers: dict[JobKey, Stopper] = {}
        # Shared by the plans of a campaign, whose attempts are bounded together.
        self.slots: threading.Semaphore | None = None

    def open(self, store: Store, plan: PlanState, around: Surroundings, tell: Tell) -> list[ev.Fact]:
        self._store = store
        self._tell = tell
        self.run_id = plan.id + self._suffix
        self._marker = marker_of(store, self.run_id)
        self._live = store.live_folder(self.run_id)
        return self._connect(plan, around, after_crash=bool(plan.notices.sandboxes) and not self._suffix)

    @abstractmethod
    def _connect(self, plan: PlanState, around: Surroundings, after_crash: bool) -> list[ev.Fact]: ...

    @abstractmethod
    def _perform(self, job: Job, on_output: Callable[[bytes], None], stopper: Stopper) -> Ended: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def launch(self, job: Job) -> None:
        self._stoppers[job.key] = Stopper()
        self._dispatch(job)

    def _dispatch(self, job: Job) -> None:
        self._threads.submit(lambda: self._tell(self._attempt(job)))

    def _attempt(self, job: Job) -> Ended | BaseException:
        output = OutputFile(self._store.live_output(self.run_id, job.key))
        failures = []
        stopper = self._stoppers[job.key]
        objects = self._store.trees.objects

        def write(data: bytes) -> None:
            try:
                output.write(data)
            except OSError as error:
                failures.append(error)
                stopper.stop()

        try:
            if job.prelude:
                self._repeat(job.prelude, write)
            ended = self._in_a_slot(job, write, stopper)
            if failures:
                raise failures[0]
            if path := output.finish():
                with path.open("rb") as file:
                    ended.output = BlobId(objects.put_file(file))
            objects.flush()
            return ended
        except BaseException as error:
            return error
        finally:
            del self._stoppers[job.key]

    def _repeat(self, output: BlobId, write: Callable[[bytes], None]) -> None:
        chunk = b""
        for chunk in self._store.trees.objects.chunks(output):
            write(chunk)
        write(b"[review]\n" if chunk.endswith(b"\n") else b"\n[review]\n")

    def _in_a_slot(self, job: Job, on_output: Callable[[bytes], None], stopper: Stopper) -> Ended:
        while self.slots and not self.slots.acquire(timeout=0.1):
            if stopper.requested:
                return Ended(job.key, lost=True)
        try:
            why = self.till.objection() if self.slots and job.spec.agent else None
            if why:
                return Ended(job.key, Failure.because(FailureKind.HELD, why), job.continue_from)
            return self._perform(job, on_output, stopper)
        finally:
            if self.slots and job.spec.agent:
                self.till.settle()
            if self.slots:
                self.slots.release()

    def stop(self, key: JobKey) -> None:
        if stopper := self._stoppers.get(key):
            stopper.stop()

    def close(self) -> None:
        for key in list(self._stoppers):
            self.stop(key)
        self._threads.shutdown()
        self._disconnect()
        if self._suffix and self._live:
            remove(self._live)


class LocalWorkers(SandboxedWorkers):
    def __init__(
        self,
        boundaries: Boundaries,
        home: str | os.PathLike[str] | None = None,
        aside: bool = False,
        commons: Commons | None = None,
    ) -> None:
        super().__init__(boundaries, aside)
        self._home = home
        self._commons = commons
        self.sandboxes: Sandboxes | None = None

    def _connect(self, plan: PlanState, around: Surroundings, after_crash: bool) -> list[ev.Fact]:
        if after_crash:
            end_marked(self._marker)
        # A resumed or imported plan may be on another machine than the one that accepted it.
        if plan.notices.sandboxes:
            wanted = strictest(plan.settings, (sub.spec for sub in plan.subplans.values()))
            if wanted:
                require_confined([why_unconfined(wanted)])
        self.sandboxes = Sandboxes(self._store.trees, self._marker, self._home, commons=self._commons)
        # Trying the mounts and asking git each wait for a process, so they wait together.
        trial = self._threads.submit(self.sandboxes.namespace_obstacle, self._boundaries)
        blueprints = draw_blueprints(
            self._boundaries, self._store, around, plan.settings.checks, lambda: trial.result() is None
        )
        check_overlays(self._boundaries, trial.result())
        self.sandboxes.use(blueprints, self._boundaries.registry)
        return [chosen(blueprint, str(self.sandboxes.home)) for blueprint in self.sandboxes.blueprints]

    def _perform(self, job: Job, on_output: Callable[[bytes], None], stopper: Stopper) -> Ended:
        assert self.sandboxes is not None
        ended = self._run_for(job)(job, self.sandboxes, on_output, self._tell, stopper).perform()
        ended.worker = os.uname().nodename
        return ended

    def salvage(self) -> dict[JobKey, TreeId]:
        assert self.sandboxes is not None
        return salvage(self._store.trees, self.sandboxes.home, self._marker)

    def _run_for(self, job: Job) -> Callable[..., AttemptRun]:
        return AttemptRun

    def _disconnect(self) -> None:
        if self.sandboxes:
            self.sandboxes.close()
