"""Running and merging subplans, with or without a project."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from eventplan.actors import strategist
from eventplan.domain import events as ev
from eventplan.domain.commands import Definition
from eventplan.domain.decide.merge_line import attribute
from eventplan.domain.errors import MergeConflictError, ValidationError
from eventplan.domain.machines import TO_EXECUTE, TO_STRATEGIZE
from eventplan.domain.state import Changes, Pending, PlanState, Record
from eventplan.engine import phases
from eventplan.engine.runner import Runner
from eventplan.engine.session import Session, current_user, new_plan_id, open_session
from eventplan.plan.expansion import check_name
from eventplan.plan.graph import in_plan_order
from eventplan.plan.loading import too_many_subplans
from eventplan.plan.schema import MAX_SUBPLANS, MergeStrategy, Plan, SubplanConfig
from eventplan.store.eventlog import EventLog, log_of
from eventplan.store.log import Log
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import EMPTY, Files, Trees
from eventplan.views.status import Conflict, SubplanStatus, conflicts_of, has_passed, subplan_statuses
from eventplan.workers.base import Workers
from eventplan.workers.functions import Executor, FileMap, FunctionWorkers, SubplanOutput, store_files


@dataclass(frozen=True)
class MergeResult:
    """All the files after a merge, as bytes. An output that conflicts is left out of them whole."""

    files: Mapping[str, bytes]
    conflicts: list[Conflict]
    discarded: list[Conflict]

    @property
    def success(self) -> bool:
        return not self.conflicts


@dataclass(frozen=True)
class SubplanExecutionResult:
    """`statuses` are in completion order. `failed_subplan_ids` are those that errored."""

    plan_id: str
    all_succeeded: bool
    statuses: list[SubplanStatus]
    failed_subplan_ids: list[str]
    merge_result: MergeResult


class SubplanMergeService:
    def __init__(self, strategy: MergeStrategy) -> None:
        if strategy not in get_args(MergeStrategy):
            what = "None" if strategy is None else repr(strategy)
            raise ValidationError(f"strategy cannot be {what}", f"use one of {', '.join(get_args(MergeStrategy))}.")
        self._strategy = strategy

    @property
    def strategy(self) -> MergeStrategy:
        return self._strategy

    def _merger(self, trees: Trees) -> Merger:
        return Merger(trees, self._strategy)

    def merge(self, base_files: FileMap, outputs: Mapping[str, SubplanOutput]) -> MergeResult:
        """Merge outputs, by subplan id, in the order given. Each counts from `base_files`."""
        if not outputs:
            raise ValidationError("outputs cannot be empty")
        trees = Trees(Objects(None))
        base, merger = trees.write(EMPTY, store_files(trees, EMPTY, base_files)), self._merger(trees)
        pending = Pending()
        merged: list[tuple[str, Changes | None]] = []
        conflicts: list[Record] = []
        discarded: list[Record] = []
        for name, output in outputs.items():
            pairs = (
                (path, trees.file(base, path), new) for path, new in store_files(trees, base, output.files).items()
            )
            merge = merger.merge(base, pending, base, {path: (old, new) for path, old, new in pairs if old != new})
            if merge.conflicts or merge.discarded:
                conflicts += attribute(merge.conflicts, merged, name)
                discarded += attribute(merge.discarded, merged, name)
            pending.add(merge.changes)
            merged.append((name, merge.changes))
        if conflicts and self._strategy == "fail_on_conflict":
            paths = ", ".join(dict.fromkeys(item["path"] for item in conflicts))
            raise MergeConflictError(f"conflicts in {paths}", "use another strategy.", conflicts_of(conflicts))
        return MergeResult(Files(trees, trees.write(base, pending)), conflicts_of(conflicts), conflicts_of(discarded))


class SubplanExecutionService:
    def __init__(self, config: SubplanConfig, executor: Executor | Workers, log: EventLog | None = None) -> None:
        """`executor` is called once for each attempt, on a thread of its own. It may be `async`."""
        if not isinstance(config, SubplanConfig):
            raise ValidationError(f"config cannot be {config!r}", "pass a SubplanConfig.")
        if not callable(executor) and not isinstance(executor, Workers):
            raise ValidationError(f"executor cannot be {executor!r}", "pass a function that takes a SubplanStatus.")
        self._config, self._executor, self._log = config, executor, log
        self._merge_service = SubplanMergeService(config.merge)

    @property
    def config(self) -> SubplanConfig:
        return self._config

    @property
    def merge_service(self) -> SubplanMergeService:
        return self._merge_service

    def execute_all(
        self,
        statuses: Sequence[SubplanStatus],
        base_files: FileMap | None = None,
        dependency_graph: Mapping[str, Sequence[str]] | None = None,
        *,
        plan_id: str | None = None,
        on_event: OnEvent | None = None,
    ) -> SubplanExecutionResult:
        """Run and merge the subplans. `dependency_graph` maps an id to the ids that it needs.

        If the log already has a plan called `plan_id`, it is resumed, or its result is returned if it has ended.
        """
        definitions = self._definitions(statuses, dependency_graph)
        if plan_id is not None:
            check_name(plan_id)
        store = Store(log_of(self._log) if self._log else Log())
        with open_session(store, plan_id or new_plan_id(), on_event) as session:
            plan, trees = session.state, store.trees
            base = trees.write(EMPTY, store_files(trees, EMPTY, base_files or {}))
            settings = phases.settings_of(Plan(**self._config.model_dump(include=set(SubplanConfig.model_fields))))
            if plan.state == "new":
                created = ev.PlanCreated(name="Subplans", settings=settings, base=base, user=current_user())
                phases.create(session, created, definitions)
            elif base != plan.base or settings["merge"] != plan.settings["merge"] or not _same(plan, definitions):
                message = f'plan "{plan.id}" was started with other subplans, base files or merge strategy'
                raise ValidationError(message, "pass the same ones to resume it, or use another plan_id.")
            if plan.state in TO_STRATEGIZE:
                phases.strategize(session, lambda: strategist.strategize(plan.settings))
            if plan.state in TO_EXECUTE:
                self._execute(session)
        conflicts = conflicts_of(plan.conflicts())
        merged = MergeResult(
            Files(trees, trees.write(plan.tree, plan.pending)), conflicts, conflicts_of(plan.discarded)
        )
        results = subplan_statuses(plan)
        failed = [status.subplan_id for status in results if status.state == "errored"]
        return SubplanExecutionResult(plan.id, has_passed(plan), results, failed, merged)

    def _execute(self, session: Session) -> None:
        workers = self._executor if isinstance(self._executor, Workers) else FunctionWorkers(self._executor)
        runner, merger = Runner(session, workers), self._merge_service._merger(session.store.trees)
        phases.execute(runner, merger, lambda: runner.run_subplans(merger))

    def _definitions(
        self, statuses: Sequence[SubplanStatus], graph: Mapping[str, Sequence[str]] | None
    ) -> list[Definition]:
        if not statuses:
            raise ValidationError("subplan statuses cannot be empty")
        if len(statuses) > MAX_SUBPLANS:
            raise too_many_subplans("execute_all")
        if graph is None and self._config.mode == "dependency_ordered":
            hint = "pass dependency_graph={} if the subplans are independent."
            raise ValidationError("dependency_ordered mode needs a dependency graph", hint)
        graph = graph or {}
        if self._config.mode == "parallel" and any(graph.values()):
            raise ValidationError("parallel mode cannot honour a dependency graph", 'use mode="dependency_ordered".')
        names = [status.subplan_id for status in statuses]
        for name in names:
            check_name(name)
        if unknown := graph.keys() - names:
            raise ValidationError(f'the dependency graph names "{min(unknown)}", which is not among the subplans')
        return in_plan_order([Definition(name, list(dict.fromkeys(graph.get(name, ()))), {}) for name in names])


def _same(plan: PlanState, definitions: list[Definition]) -> bool:
    logged = {name: set(sub.needs) for name, sub in plan.subplans.items()}
    return logged == {name: set(needs) for name, needs, _ in definitions}
