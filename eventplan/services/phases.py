"""A project's plans, phase by phase."""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import convert, to_builtins

from eventplan.actors.strategist import StrategizeResult, StrategyDecision
from eventplan.domain.chain import encode
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.ids import Record
from eventplan.domain.moves import way_on
from eventplan.domain.requests import Execute, QueueExecute, Request, Retry, Strategize
from eventplan.domain.state import PlanState, Stage
from eventplan.engine import launch
from eventplan.engine.loop import drive, new_plan_id
from eventplan.engine.performing.performers import Means
from eventplan.plan.planfile import Plan
from eventplan.services.acting import ACTOR, ActorWorkers
from eventplan.store.eventlog import EventLog, log_of
from eventplan.store.location import find_root, find_store
from eventplan.store.log import Log
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.views.changeset import ChangeSet, changeset
from eventplan.views.status import PlanStatus, plan_status
from eventplan.workers.sandboxed import LocalWorkers

StrategizeActor = Callable[[PlanStatus], StrategizeResult]
ExecuteActor = Callable[[PlanStatus, Path], Iterable[Record] | None]


@dataclass(frozen=True)
class ExecuteResult:
    changeset: ChangeSet

    @property
    def changeset_id(self) -> str:
        return self.changeset.id


def _find(store: Store, plan_id: str) -> str:
    if not plan_id or not plan_id.strip():
        raise ValidationError("plan_id cannot be empty")
    return store.resolve(plan_id)


class PlanLifecycleService:
    def __init__(self, root: str | os.PathLike[str] = ".", log: EventLog | None = None) -> None:
        """The plans of the project around `root`, in its own store unless `log` is another."""
        self._root = find_root(root)
        self._store = Store(log_of(log) if log else Log(find_store(self._root)), self._root)
        if self._store.folder is None:
            raise ValidationError("a project's log needs a folder", "sandboxes cannot read a log in memory.")

    def create_plan(self, plan: Plan) -> str:
        """Snapshot the project, log the plan, and return its id. It needs no subplans if an actor does its work."""
        draft = launch.draft(plan, self._root, self._store.folder, may_be_empty=True)
        return drive(self._store, new_plan_id(), [draft.request(self._store)], Means(draft.boundaries)).id

    def get_plan(self, plan_id: str) -> PlanStatus:
        plan_id = _find(self._store, plan_id)
        return plan_status(self._store.load(plan_id), self._store.is_live(plan_id))

    def queue_execute(self, plan_id: str) -> None:
        """Move a plan that has been strategized on to the execute phase."""
        drive(self._store, _find(self._store, plan_id), [QueueExecute()])


class PlanExecutor:
    def __init__(
        self,
        lifecycle: PlanLifecycleService,
        strategize_actor: StrategizeActor | None = None,
        execute_actor: ExecuteActor | None = None,
        sandbox_root: str | os.PathLike[str] | None = None,
    ) -> None:
        """An execute actor gets a sandbox's folder to write in, and may return a record of each tool call."""
        if lifecycle is None:
            raise ValidationError("the lifecycle service cannot be None")
        self._store = lifecycle._store  # noqa: SLF001
        self._sandbox_root = sandbox_root
        self._strategize_actor = strategize_actor
        self._execute_actor = execute_actor

    def run_strategize(self, plan_id: str, on_event: OnEvent | None = None) -> StrategizeResult:
        actor = self._strategize_actor
        means = Means(strategist=(lambda plan: actor(plan_status(plan, True))) if actor else None)
        plan = drive(self._store, _find(self._store, plan_id), [Strategize()], means, on_event)
        return StrategizeResult(
            [StrategyDecision(**to_builtins(one)) for one in plan.strategy.decisions],
            to_builtins(plan.strategy.invariants),
        )

    def run_execute(self, plan_id: str, on_event: OnEvent | None = None) -> ExecuteResult:
        """Raises PlanError if the phase fails, and MergeConflictError if it ends with conflicts.

        Where an execute actor has failed, calling this again retries it.
        """
        store = self._store
        actor = self._execute_actor
        plan = store.load(plan_id := _find(store, plan_id))
        if actor is None:
            means = Means(workers=lambda boundaries: LocalWorkers(boundaries(), self._sandbox_root))
            return self._result(drive(store, plan_id, [Execute()], means, on_event))
        act = partial(self._act, actor, plan_id)
        means = Means(workers=lambda boundaries: ActorWorkers(boundaries(), self._sandbox_root, act))
        again: list[Request] = [Retry()] if plan.stage is Stage.ERRORED and plan.awaited_program() else []
        plan = drive(store, plan_id, [*again, Execute(ACTOR)], means, on_event)
        return self._result(plan)

    def _act(self, actor: ExecuteActor, plan_id: str, folder: Path) -> list[Record]:
        calls = list(actor(plan_status(self._store.load(plan_id), True), folder) or ())
        # What the log could not hold must fail the actor, not the run.
        return convert(json.loads(encode(calls)), list[Record])

    def _result(self, plan: PlanState) -> ExecuteResult:
        status = plan_status(plan)
        hint = f"run `{way_on(plan)}`."
        if status.conflicts:
            raise MergeConflictError(f"plan {status.id} has conflicts", hint, status.conflicts)
        if not plan.has_passed:
            raise PlanError(f"the execute phase failed: {status.error or status.state}", hint)
        return ExecuteResult(changeset(self._store.trees, plan))
