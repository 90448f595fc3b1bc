"""Attempts in sandboxes. The base class keeps their output; `LocalWorkers` runs them on this machine."""

import os
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from eventplan.actors.attempt import AttemptRun
from eventplan.actors.job import Job
from eventplan.domain import events as ev
from eventplan.domain.commands import Ended, Key
from eventplan.domain.state import PlanState
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.boundaries import PROJECT, Boundaries
from eventplan.sandbox.processes import Stopper, end_marked
from eventplan.sandbox.sandboxes import Sandboxes, check_overlays, draw_blueprints
from eventplan.store.output import OutputFile
from eventplan.store.store import Store, short_hash
from eventplan.workers.base import Tell, Threads, Workers


def marker_of(store: Store, plan_id: str) -> str:
    """Marks a plan's processes. The inode tells a moved store, whose they are, from a copy, whose they are not."""
    return f"{short_hash(plan_id)}-{os.stat(store.path('log.db')).st_ino}-"


def open_sandboxes(store: Store, boundaries: Boundaries, plan: PlanState, sandboxes: Sandboxes) -> list[str]:
    """Set up `sandboxes` for a plan on this machine, and return warnings."""
    obstacle = sandboxes.namespace_obstacle(boundaries)
    check_overlays(boundaries, obstacle)
    blueprints, warnings = draw_blueprints(boundaries, store, plan, obstacle is None)
    sandboxes.use(blueprints, boundaries.registry)
    return warnings


def chosen(blueprint: Blueprint, folder: str) -> ev.SandboxChosen:
    return ev.SandboxChosen(
        boundary=blueprint.name or PROJECT, strategy=blueprint.strategy, namespace=blueprint.namespace, folder=folder
    )


class SandboxedWorkers(Workers):
    def __init__(self, boundaries: Boundaries, aside: bool = False) -> None:
        """With `aside`, the attempts are no part of the plan's history, and leave its runner's things alone."""
        self._boundaries = boundaries
        self._suffix = os.urandom(4).hex() if aside else ""
        self._threads = Threads()
        self._stoppers: dict[Key, Stopper] = {}

    def open(self, store: Store, plan: PlanState, tell: Tell) -> list[ev.Data]:
        self._store, self._tell = store, tell
        self.run_id = plan.id + self._suffix
        self._marker = marker_of(store, self.run_id)
        return self._connect(plan, after_crash=bool(plan.sandboxes) and not self._suffix)

    @abstractmethod
    def _connect(self, plan: PlanState, after_crash: bool) -> list[ev.Data]: ...

    @abstractmethod
    def _perform(self, job: Job, on_output: Callable[[bytes], None], stopper: Stopper) -> Ended: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def launch(self, job: Job) -> None:
        self._stoppers[job.key] = Stopper()
        self._threads.submit(partial(self._attempt, job))

    def _attempt(self, job: Job) -> Callable[[], object]:
        output, failures = OutputFile(self._store.live_output(self.run_id, *job.key)), []
        stopper, objects = self._stoppers[job.key], self._store.trees.objects

        def write(data: bytes) -> None:
            try:
                output.write(data)
            except OSError as error:
                failures.append(error)
                stopper.stop()

        try:
            ended = self._perform(job, write, stopper)
            if failures:
                raise failures[0]
            if path := output.finish():
                with path.open("rb") as file:
                    ended.output = objects.put_file(file)
            objects.flush()
            return partial(self._tell, ended)
        except BaseException as error:
            return partial(self._tell, error)
        finally:
            del self._stoppers[job.key]

    def stop(self, key: Key) -> None:
        if stopper := self._stoppers.get(key):
            stopper.stop()

    def close(self) -> None:
        for key in list(self._stoppers):
            self.stop(key)
        self._threads.close(wait=True)
        self._disconnect()


class LocalWorkers(SandboxedWorkers):
    def __init__(self, boundaries: Boundaries, home: str | os.PathLike[str] | None = None, aside: bool = False) -> None:
        super().__init__(boundaries, aside)
        self._home = home
        self.sandboxes: Sandboxes | None = None

    def _connect(self, plan: PlanState, after_crash: bool) -> list[ev.Data]:
        if after_crash:
            end_marked(self._marker)
        self.sandboxes = Sandboxes(self._store.trees, self._marker, self._home)
        warnings = open_sandboxes(self._store, self._boundaries, plan, self.sandboxes)
        return [
            *(chosen(blueprint, str(self.sandboxes.home)) for blueprint in self.sandboxes.blueprints),
            *(ev.WarningRaised(message=message) for message in warnings if message not in plan.warnings),
        ]

    def _perform(self, job: Job, on_output: Callable[[bytes], None], stopper: Stopper) -> Ended:
        assert self.sandboxes is not None
        ended = AttemptRun(job, self.sandboxes, on_output, self._tell, stopper).perform()
        ended.worker = os.uname().nodename
        return ended

    def _disconnect(self) -> None:
        if self.sandboxes:
            self.sandboxes.close()
