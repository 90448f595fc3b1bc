"""When an earlier result can stand in for running a subplan: in a fork, or with `cache = true`."""

from functools import cached_property
from hashlib import sha256

from msgspec import to_builtins

from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate, Kept, Revision
from eventplan.domain.chain import Event, encode
from eventplan.domain.commands import Ended
from eventplan.domain.fold import fact_of
from eventplan.domain.ids import AttemptKey, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState, is_within
from eventplan.domain.work import MergeStrategy, Spec
from eventplan.engine.spawning import read_spawn
from eventplan.store.store import Store
from eventplan.vcs.merge.merger import Merger

# These decide when and how often a subplan runs, and how it lands, not what it writes.
_SCHEDULING = ("max_retries", "timeout_seconds", "attempts_in_parallel", "worker_resources", "depth", "message")


class Reuser:
    def __init__(self, store: Store, plan: PlanState) -> None:
        self._store, self._settings, self._fork = store, plan.settings, plan.created.fork
        self._assets = plan.created.assets

    @cached_property
    def _forked(self) -> dict[str, Event]:
        events = self._store.log.events(self._fork.plan) if self._fork else ()
        return {event.data["key"]: event for event in events if event.data.get("key")}

    def key(self, name: str, spec: Spec, tree: TreeId, kept: tuple[Kept, ...]) -> str:
        settings, own = (
            self._settings,
            {key: value for key, value in to_builtins(spec).items() if key not in _SCHEDULING},
        )
        shared: list[object] = [settings.env, settings.setup, settings.include, settings.resources, settings.protected]
        if any(one.agent for one in spec.contenders):
            shared += [settings.definition_of_done, settings.invariants]
        # Only where they are set, so that the keys of earlier releases still match.
        shared += filter(None, [settings.params, self._assets, settings.prepare, [one.tree for one in kept]])
        given: object = tree
        if spec.inputs is not None:
            # What `prepare` installs is an input too.
            wanted = [matcher(patterns) for patterns in (spec.inputs, *(one.inputs or () for one in settings.prepare))]
            given = [pair for pair in self._store.trees.files(tree) if any(test(pair[0]) for test in wanted)]
        return sha256(encode([name, own, to_builtins(shared), given]).encode()).hexdigest()[:40]

    def find(self, name: str, spec: Spec, tree: TreeId, kept: tuple[Kept, ...], merger: Merger) -> Ended | None:
        if self._fork and self._fork.forced and is_within(name, self._fork.forced):
            return None
        key = self.key(name, spec, tree, kept)
        event = self._forked.get(key) or (self._store.result_with(key) if spec.cache else None)
        if event is None or self._store.is_collected(event.plan_id):
            return None
        fact = fact_of(event)
        assert isinstance(fact, ev.SubplanCompleted | ev.SubplanReused) and fact.tree
        # With `inputs`, the files around them may differ, so the old change is merged onto the new tree.
        candidate = Candidate(tree, [Revision(fact.base, fact.tree)])
        if (result := merger.using(MergeStrategy.GIT_THREE_WAY).evaluate(candidate).clean_tree) is None:
            return None
        ended = Ended(AttemptKey(name, 0), tree=result, base=tree, output=fact.output, spawn=fact.spawn, reuse_key=key)
        ended.kept, ended.rival = fact.kept, fact.rival
        ended.source = ev.Source(plan=event.plan_id, subplan=event.subplan, version=event.version)
        read_spawn(self._settings, self._store.trees, name, spec, ended)
        return None if ended.failure else ended
