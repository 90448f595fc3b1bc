"""A project's plans, phase by phase."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventplan.actors import strategist
from eventplan.actors.strategist import StrategizeResult
from eventplan.domain import events as ev
from eventplan.domain.commands import Definition
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError, describe
from eventplan.domain.state import Record
from eventplan.engine import phases
from eventplan.engine.interactive import take_sandboxes
from eventplan.engine.notices import merge_complete
from eventplan.engine.runner import Runner
from eventplan.engine.session import Session, current_user, new_plan_id, open_session
from eventplan.plan.expansion import Expander
from eventplan.plan.schema import Plan, SubplanConfig
from eventplan.sandbox.boundaries import Boundaries
from eventplan.services.subplans import SubplanExecutionService
from eventplan.store.eventlog import EventLog, log_of
from eventplan.store.location import find_root, find_store
from eventplan.store.log import Log
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.snapshot import list_files
from eventplan.views.changeset import ChangeSet, changeset
from eventplan.views.status import PlanStatus, plan_status
from eventplan.workers.base import Workers
from eventplan.workers.sandboxed import LocalWorkers

StrategizeActor = Callable[[PlanStatus], StrategizeResult]
ExecuteActor = Callable[[PlanStatus, Path], Iterable[Record] | None]


@dataclass(frozen=True)
class ExecuteResult:
    changeset: ChangeSet

    @property
    def changeset_id(self) -> str:
        return self.changeset.id


def expander(plan: Plan, root: Path, store_folder: Path | None) -> Expander:
    """Check a plan's resources against a project. Changes nothing."""
    try:
        boundaries = Boundaries(root, phases.settings_of(plan), store_folder)
    except ValidationError as error:
        raise type(error)(f"{plan._path or 'the plan'}: {error}", error.hint) from None
    return Expander(root, lambda: list_files(root, boundaries.all[0].excluded))


class PlanLifecycleService:
    def __init__(self, root: str | os.PathLike[str] = ".", log: EventLog | None = None) -> None:
        """The plans of the project around `root`, in its own store unless `log` is another."""
        self._root = find_root(root)
        self._store = Store(log_of(log) if log else Log(find_store(self._root)), self._root)
        if self._store.folder is None:
            raise ValidationError("a project's log needs a folder", "sandboxes cannot read a log in memory.")

    def create_plan(self, plan: Plan) -> str:
        """Snapshot the project, log the plan, and return its id. It needs no subplans if an actor does its work."""
        definitions = expander(plan, self._root, self._store.folder).expand(plan) if plan.subplans else []
        settings = phases.settings_of(plan)
        with open_session(self._store, new_plan_id()) as session:
            self._create(session, plan.name, settings, self._boundaries(settings), definitions, proposal=plan._proposal)
        return session.plan_id

    def get_plan(self, plan_id: str) -> PlanStatus:
        plan_id = self._find(plan_id)
        return plan_status(self._store.load(plan_id), self._store.is_live(plan_id))

    def queue_execute(self, plan_id: str) -> None:
        """Move a plan that has been strategized on to the execute phase."""
        with open_session(self._store, self._find(plan_id)) as session:
            session.require("execute_queued", "queue")
            session.emit(ev.ExecuteQueued())

    def _find(self, plan_id: str) -> str:
        if not plan_id or not plan_id.strip():
            raise ValidationError("plan_id cannot be empty")
        return self._store.resolve(plan_id)

    def _boundaries(self, settings: Record) -> Boundaries:
        return Boundaries(self._root, settings, self._store.folder)

    def _create(
        self,
        session: Session,
        name: str,
        settings: Record,
        boundaries: Boundaries,
        definitions: list[Definition],
        **more: Any,
    ) -> None:
        assert self._store.checkout is not None
        if "base" not in more:
            more |= boundaries.origin(session.store)._asdict()
        more |= {"checkout": self._store.checkout.claim(), "folder": str(self._root)}
        phases.create(session, ev.PlanCreated(name=name, settings=settings, user=current_user(), **more), definitions)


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
        self._lifecycle, self._sandbox_root = lifecycle, sandbox_root
        self._strategize_actor, self._execute_actor = strategize_actor, execute_actor

    def run_strategize(self, plan_id: str, on_event: OnEvent | None = None) -> StrategizeResult:
        with open_session(self._lifecycle._store, self._lifecycle._find(plan_id), on_event) as session:
            return self._strategize(session)

    def run_execute(self, plan_id: str, on_event: OnEvent | None = None) -> ExecuteResult:
        """Raises PlanError if the phase fails, and MergeConflictError if it ends with conflicts."""
        with open_session(self._lifecycle._store, self._lifecycle._find(plan_id), on_event) as session:
            self._execute(session)
        status = plan_status(session.state)
        if status.conflicts:
            raise MergeConflictError(f"plan {status.id} has conflicts", f"run `{status.next}`.", status.conflicts)
        if status.state != "complete":
            raise PlanError(f"the execute phase failed: {status.error or status.state}", f"run `{status.next}`.")
        return ExecuteResult(changeset(session.store.trees, session.state))

    def _strategize(self, session: Session) -> StrategizeResult:
        plan, actor = session.state, self._strategize_actor
        return phases.strategize(
            session, lambda: actor(plan_status(plan, True)) if actor else strategist.strategize(plan.settings)
        )

    def _execute(self, session: Session, client: Any = None, boundaries: Boundaries | None = None) -> None:
        plan = session.state
        if any(not sub.spec for sub in plan.subplans.values()):
            hint = "call execute_all again with this log and plan_id."
            raise PlanError(f"plan {plan.id} runs a Python executor, which only its own program has", hint)
        boundaries = boundaries or self._lifecycle._boundaries(plan.settings)
        local = LocalWorkers(boundaries, self._sandbox_root)
        if self._execute_actor:
            runner = Runner(session, local)
            phases.execute(runner, Merger(session.store.trees), lambda: self._act(session, local))
            return
        workers: Workers = local
        if client is not None:
            from eventplan.workers.dask_cluster import DaskWorkers

            workers = DaskWorkers(boundaries, client)
        config = SubplanConfig.model_construct(**{name: plan.settings[name] for name in SubplanConfig.model_fields})
        SubplanExecutionService(config, workers)._execute(session)

    def _act(self, session: Session, workers: LocalWorkers) -> None:
        """Run an injected actor in place of the plan's subplans."""
        assert self._execute_actor and workers.sandboxes
        plan = session.state
        session.commit()
        try:
            with take_sandboxes(plan, workers.sandboxes, plan.base) as held:
                if held.project.blueprint.strategy == "overlay":
                    raise ValidationError("an execute actor cannot work in an overlay", 'use sandbox = "auto".')
                held.project.enter()
                calls = list(self._execute_actor(plan_status(plan, True), held.project.path) or ())
                session.emit(merge_complete(session.store.trees, plan.base, held.capture(), calls))
        except Exception as error:
            session.emit(ev.ExecuteErrored(error=describe(error)))
