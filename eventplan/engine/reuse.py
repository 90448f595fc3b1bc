"""When an earlier result can stand in for running a subplan: in a fork, or with `cache = true`."""

from hashlib import sha256

from eventplan.domain.chain import encode
from eventplan.domain.commands import Ended, Key
from eventplan.domain.decide.merge_line import combine
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState, Revision, Subplan, is_within
from eventplan.engine.jobs import protected
from eventplan.store.store import Store
from eventplan.vcs.merge.merger import Merger

# These decide when and how often a subplan runs, not what it writes.
_SCHEDULING = ("max_retries", "timeout_seconds", "attempts_in_parallel", "worker_resources", "depth")


class Reuser:
    def __init__(self, store: Store, plan: PlanState) -> None:
        self._store, self._plan = store, plan
        fork = plan.created["fork"] or {}
        self._forced: str | None = fork.get("from")
        events = store.log.events(fork["plan"]) if fork else ()
        self._forked = {event.data["key"]: event for event in events if event.data.get("key")}

    def key(self, sub: Subplan, tree: str) -> str:
        settings, spec = self._plan.settings, {key: value for key, value in sub.spec.items() if key not in _SCHEDULING}
        shared = [settings[name] for name in ("env", "setup", "include", "resources")]
        shared.append(protected(self._plan))
        if "agent" in spec:
            shared += [settings["definition_of_done"], settings["invariants"]]
        given: object = tree
        if "inputs" in spec:
            wanted = matcher(spec["inputs"])
            given = [pair for pair in self._store.trees.files(tree) if wanted(pair[0])]
        return sha256(encode([sub.name, spec, shared, given]).encode()).hexdigest()[:40]

    def find(self, sub: Subplan, tree: str) -> Ended | None:
        if not (self._forked or sub.spec.get("cache")) or (self._forced and is_within(sub.name, self._forced)):
            return None
        key = self.key(sub, tree)
        event = self._forked.get(key) or (self._store.result_with(key) if sub.spec.get("cache") else None)
        if event is None or self._store.is_collected(event.plan_id):
            return None
        data = event.data
        # With `inputs`, the files around them may differ, so the old change is merged onto the new tree.
        result = combine(Merger(self._store.trees), tree, [Revision(data["base"], data["tree"])])
        source = {"plan": event.plan_id, "subplan": event.subplan, "version": event.version}
        if result is None:
            return None
        ended = Ended(Key(sub.name, 0), tree=result, base=tree, output=data["output"], spawn=data["spawn"])
        ended.reuse_key, ended.source = key, source
        return ended
