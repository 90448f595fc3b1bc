"""When an earlier result can stand in for running a subplan: in a fork, or with `cache = true`."""

from functools import cached_property, lru_cache
from hashlib import sha256

from msgspec import to_builtins
from msgspec.structs import replace

from eventplan.actors.job import Job, inputs_of
from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept, Origin, Revision
from eventplan.domain.chain import Event, encode
from eventplan.domain.effects import RunJob
from eventplan.domain.ids import EMPTY, Changes, JobKey, TreeId
from eventplan.domain.news import Ended
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import is_within
from eventplan.domain.surroundings import surroundings_of
from eventplan.domain.upgrades import UnknownFactError, fact_of
from eventplan.domain.work import Spec
from eventplan.engine.performing.building import first_try
from eventplan.engine.performing.spawning import read_spawn
from eventplan.store.store import Store
from eventplan.vcs.moves import without
from eventplan.vcs.trees import Trees, parents_of


def key_of(jobs: list[Job], narrowed: object = None) -> str:
    text = encode(to_builtins([list(map(inputs_of, jobs)), narrowed]))
    return sha256(text.encode()).hexdigest()[:40]


def _unscheduled(spec: Spec) -> Spec:
    """These decide when and how often a subplan runs, and how it lands, not what it writes."""
    return replace(
        spec,
        max_retries=None,
        timeout_seconds=None,
        attempts_in_parallel=1,
        worker_resources={},
        depth=0,
        message=None,
        max_cost=None,
        max_tokens=None,
        rivals=list(map(_unscheduled, spec.rivals)),
    )


def leave_landed_files(trees: Trees, plan: PlanState, start: TreeId, ended: Ended) -> bool:
    """Or a command that adds a line would add it again after each merge. True if the result had changed any."""
    name = ended.key.subplan
    if not (name in plan.split.landed_by and ended.tree) or plan.subplans[name].is_added:
        return False
    whole = ended.tree
    ended.tree = without(trees, Revision(start, whole), plan.split.landed_paths)
    if ended.tree != whole:
        ended.reuse_key = None
    return ended.tree != whole


class Reuser:
    def __init__(self, store: Store, plan: PlanState) -> None:
        self._store = store
        self._trees = store.trees
        self._plan = plan
        self._load = lru_cache(maxsize=8)(store.load)

    @cached_property
    def _forked(self) -> dict[str, Event]:
        fork = self._plan.created.fork
        results = ev.SubplanCompleted.type, ev.SubplanReused.type
        events = self._store.log.events(fork.plan) if fork else ()
        return {event.data["key"]: event for event in events if event.type in results and event.data.get("key")}

    def key(self, name: str, spec: Spec, tree: TreeId, kept: tuple[Kept, ...]) -> str:
        """The hash of the subplan's job, and of each of its rivals'."""
        around = surroundings_of(self._plan, self._plan.origin)
        narrowed = None
        if spec.inputs is not None and all(step.inputs is not None for step in around.prepare):
            narrowed = self._inputs([spec.inputs, *(step.inputs or [] for step in around.prepare)], tree)
            around = replace(around, origin=Origin(EMPTY))
            tree = EMPTY
        key = JobKey.of_attempt(name, 1)
        orders = [RunJob(key, tree, _unscheduled(one), kept) for one in (spec, *spec.rivals)]
        return key_of([first_try(self._plan, around, order) for order in orders], narrowed)

    def _inputs(self, patterns: list[list[str]], tree: TreeId) -> object:
        """The files that match, and what the base had in their place."""
        tests = list(map(matcher, patterns))

        def is_input(path: str) -> bool:
            return any(test(path) for test in tests)

        present = [pair for pair in self._trees.files(tree) if is_input(pair[0])]
        changed = [(path, old) for path, (old, _) in self._trees.diff(self._plan.base, tree).items() if is_input(path)]
        return [present, changed]

    def find(self, name: str, spec: Spec, tree: TreeId, kept: tuple[Kept, ...]) -> Ended | None:
        fork = self._plan.created.fork
        if fork and fork.forced and is_within(name, fork.forced):
            return None
        key = self.key(name, spec, tree, kept)
        event = self._forked.get(key) or (self._store.result_with(key) if spec.cache else None)
        if event is None or self._store.is_collected(event.plan_id):
            return None
        try:
            fact = fact_of(event)
        except UnknownFactError:  # a newer release's
            return None
        assert isinstance(fact, ev.SubplanCompleted | ev.SubplanReused)
        if (written := self._replayable(fact, tree)) is None:
            return None
        result = self._trees.write(tree, written)
        ended = Ended(
            JobKey.of_attempt(name, 0), tree=result, base=tree, output=fact.output, spawn=fact.spawn, reuse_key=key
        )
        ended.kept = fact.kept
        ended.rival = fact.rival
        ended.values = fact.values
        if spec.uses_an_agent:
            ended.agents = self._agents_of(event, fact)
        if spec.inputs is not None:
            ended.rewritten = [path for path, entry in written.items() if entry == self._trees.file(tree, path)]
        ended.source = ev.Source(plan=event.plan_id, subplan=event.subplan, version=event.version)
        if leave_landed_files(self._trees, self._plan, tree, ended):
            return None
        read_spawn(self._plan.settings, self._trees, name, spec, ended)
        return None if ended.failure else ended

    def _agents_of(self, event: Event, fact: ev.SubplanCompleted | ev.SubplanReused) -> tuple[ev.AgentStarted, ...]:
        if isinstance(fact, ev.SubplanReused):
            return tuple(fact.agents)
        source = self._load(event.plan_id)
        if source.version < event.version:
            source = self._store.load(event.plan_id)
        sub = source.subplans[event.subplan or ""]
        return tuple(run.record for run in source.runs_behind(sub, fact.attempt))

    def _replayable(self, fact: ev.SubplanCompleted | ev.SubplanReused, tree: TreeId) -> Changes | None:
        """What it wrote. With `inputs` the files around those may differ, and None says that this could matter."""
        trees = self._trees
        result = fact.tree or fact.base
        written = {path: new for path, (_, new) in trees.diff(fact.base, result).items()}
        written |= {path: trees.file(result, path) for path in fact.rewritten or ()}
        for path, (_, now) in trees.diff(fact.base, tree).items():
            if path in written and now != written[path]:
                return None
            # A tool that writes only what is out of date leaves no trace of an output that was right already.
            if now is None and path not in written:
                return None
            if now and not written.keys().isdisjoint(parents_of(path)):
                return None
        folders = {parent for path in written for parent in parents_of(path)}
        return None if any(trees.file(tree, folder) for folder in folders - written.keys()) else written
