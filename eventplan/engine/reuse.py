"""When an earlier result can stand in for running a subplan: in a fork, or with `cache = true`."""

from functools import cached_property
from hashlib import sha256

from msgspec import to_builtins

from eventplan.domain import events as ev
from eventplan.domain.candidates import Kept
from eventplan.domain.chain import Event, encode
from eventplan.domain.commands import Ended
from eventplan.domain.ids import AttemptKey, Changes, Record, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState, is_within
from eventplan.domain.upgrades import UnknownFactError, fact_of
from eventplan.domain.work import Spec
from eventplan.engine.spawning import read_spawn
from eventplan.store.store import Store
from eventplan.vcs.trees import parents_of

# These decide when and how often a subplan runs, and how it lands, not what it writes.
_SCHEDULING = ("max_retries", "timeout_seconds", "attempts_in_parallel", "worker_resources", "depth", "message")
# The plan's settings that no subplan's own job sees. Any other counts, so that a new one cannot be forgotten.
_NOT_SEEN = {
    *("mode", "max_parallel", "merge", "on_conflict", "fail_fast", "max_retries", "timeout_seconds"),
    *("checks", "regenerate", "repair", "message", "pull_request"),
    # They count for the agents that they reach.
    *("definition_of_done", "invariants", "agents"),
}


class Reuser:
    def __init__(self, store: Store, plan: PlanState) -> None:
        self._store = store
        self._trees = store.trees
        self._plan = plan

    @cached_property
    def _forked(self) -> dict[str, Event]:
        fork = self._plan.created.fork
        results = ev.SubplanCompleted.type, ev.SubplanReused.type
        events = self._store.log.events(fork.plan) if fork else ()
        return {event.data["key"]: event for event in events if event.type in results and event.data.get("key")}

    @cached_property
    def _shared(self) -> Record:
        """All that every job of the plan is given."""
        created = self._plan.created
        settings = {key: value for key, value in to_builtins(created.settings).items() if key not in _NOT_SEEN}
        repository = created.repository and created.repository.name
        return settings | {"protected": created.settings.protected, "assets": created.assets, "repository": repository}

    def key(self, name: str, spec: Spec, tree: TreeId, kept: tuple[Kept, ...]) -> str:
        plan = self._plan
        settings = self._plan.settings
        own = {key: value for key, value in to_builtins(spec).items() if key not in _SCHEDULING}
        if any(one.agent for one in spec.contenders):
            own["told"] = to_builtins([settings.definition_of_done, settings.invariants])
        sub = plan.subplans.get(name)
        if sub is not None and sub.mends:
            own["mends"] = [[one.command, one.culprits] for one in sub.mends]
        own["kept"] = [one.tree for one in kept]
        # The base reaches a command as EVENTPLAN_BASE and EVENTPLAN_CHANGED, and its commit as git's history.
        files: object = [tree, plan.base, plan.origin.commit]
        if spec.inputs is not None and all(step.inputs is not None for step in settings.prepare):
            files = self._inputs([spec.inputs, *(step.inputs or [] for step in settings.prepare)], tree)
        return sha256(encode([name, own, self._shared, files]).encode()).hexdigest()[:40]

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
        ended = Ended(AttemptKey(name, 0), tree=result, base=tree, output=fact.output, spawn=fact.spawn, reuse_key=key)
        ended.kept = fact.kept
        ended.rival = fact.rival
        if spec.inputs is not None:
            ended.rewritten = [path for path, entry in written.items() if entry == self._trees.file(tree, path)]
        ended.source = ev.Source(plan=event.plan_id, subplan=event.subplan, version=event.version)
        read_spawn(self._plan.settings, self._trees, name, spec, ended)
        return None if ended.failure else ended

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
