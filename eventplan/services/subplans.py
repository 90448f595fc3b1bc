"""Running and merging subplans, with or without a project."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from eventplan.domain import events as ev
from eventplan.domain import work
from eventplan.domain.candidates import Candidate, Patch, attribute
from eventplan.domain.conflicts import Conflict, conflicts_of
from eventplan.domain.errors import MergeConflictError, ValidationError
from eventplan.domain.ids import EMPTY
from eventplan.domain.requests import CarryOn, Create
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import SubplanState
from eventplan.domain.work import MAX_SUBPLANS, Definition
from eventplan.engine.loop import current_user, drive, new_plan_id
from eventplan.engine.performing.performers import Means
from eventplan.plan.expansion import check_name, settings_of
from eventplan.plan.graph import in_plan_order
from eventplan.plan.planfile import Plan, too_many_subplans
from eventplan.plan.schema import MergeStrategy, SubplanConfig
from eventplan.services.functions import FileMap, FunctionWorkers, SubplanOutput, store_files
from eventplan.store.eventlog import EventLog, log_of
from eventplan.store.log import Log
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import Files, Trees
from eventplan.views.status import SubplanStatus, executor_status, subplan_statuses

Executor = Callable[[SubplanStatus], SubplanOutput | Awaitable[SubplanOutput]]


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

    def merge(self, base_files: FileMap, outputs: Mapping[str, SubplanOutput]) -> MergeResult:
        """Merge outputs, by subplan id, in the order given. Each counts from `base_files`."""
        if not outputs:
            raise ValidationError("outputs cannot be empty")
        trees = Trees(Objects(None))
        base = trees.write(EMPTY, store_files(trees, EMPTY, base_files))
        patches = []
        for output in outputs.values():
            sides = (
                (path, trees.file(base, path), new) for path, new in store_files(trees, base, output.files).items()
            )
            patches.append(Patch(base, {path: (old, new) for path, old, new in sides if old != new}))
        merger = Merger(trees, work.MergeStrategy(self._strategy))
        tree, merges, _ = merger.evaluate(Candidate(base, patches), past_conflicts=True)
        written = [(name, merge.changes) for name, merge in zip(outputs, merges, strict=True)]
        conflicts = []
        discarded = []
        for index, merge in enumerate(merges):
            if merge.conflicts or merge.discarded:
                conflicts += attribute(merge.conflicts, written[:index], written[index][0])
                discarded += attribute(merge.discarded, written[:index], written[index][0])
        if conflicts and self._strategy == "fail_on_conflict":
            paths = ", ".join(dict.fromkeys(item.path for item in conflicts))
            raise MergeConflictError(f"conflicts in {paths}", "use another strategy.", conflicts_of(conflicts))
        return MergeResult(Files(trees, tree), conflicts_of(conflicts), conflicts_of(discarded))


class SubplanExecutionService:
    def __init__(self, config: SubplanConfig, executor: Executor, log: EventLog | None = None) -> None:
        """`executor` is called once for each attempt, on a thread of its own. It may be `async`."""
        if not isinstance(config, SubplanConfig):
            raise ValidationError(f"config cannot be {config!r}", "pass a SubplanConfig.")
        if not callable(executor):
            raise ValidationError(f"executor cannot be {executor!r}", "pass a function that takes a SubplanStatus.")
        self._config = config
        self._executor = executor
        self._log = log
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
        trees = store.trees
        plan_id = plan_id or new_plan_id()
        with store.using_objects():
            base = trees.write(EMPTY, store_files(trees, EMPTY, base_files or {}))
            settings = settings_of(Plan(**self._config.model_dump(include=set(SubplanConfig.model_fields))))
            created = ev.PlanCreated(name="Subplans", settings=settings, base=base, user=current_user())
            if store.has(plan_id) and not _same(store.load(plan_id), created, definitions):
                message = f'plan "{plan_id}" was started with other subplans, base files or merge strategy'
                raise ValidationError(message, "pass the same ones to resume it, or use another plan_id.")
            first = [] if store.has(plan_id) else [Create(created, definitions, snapshot=False)]
            means = Means(workers=lambda _: FunctionWorkers(self._executor, executor_status))
            plan = drive(store, plan_id, [*first, CarryOn()], means, on_event)
        files = Files(trees, trees.write(plan.tree, plan.pending))
        merged = MergeResult(files, conflicts_of(plan.conflicts()), conflicts_of(plan.settling.discarded))
        results = subplan_statuses(plan)
        failed = [status.subplan_id for status in results if status.state == SubplanState.ERRORED]
        return SubplanExecutionResult(plan.id, plan.has_passed, results, failed, merged)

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
        spec = work.Spec()
        return in_plan_order([Definition(name, list(dict.fromkeys(graph.get(name, ()))), spec) for name in names])


def _same(plan: PlanState, created: ev.PlanCreated, definitions: list[Definition]) -> bool:
    logged = plan.base, plan.settings.merge, {name: set(sub.needs) for name, sub in plan.subplans.items()}
    return logged == (created.base, created.settings.merge, {name: set(needs) for name, needs, _ in definitions})
