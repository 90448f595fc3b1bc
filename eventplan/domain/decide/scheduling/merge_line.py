"""The order of merges, and the candidate that each subplan starts from.

Revisions are merged one at a time, in a line. Under the strategies that can conflict the line is the plan's order, so
the result does not depend on timing. A subplan that must start from the merged tree (sequential mode, a rerun,
conflicting dependencies) holds the line while it runs.
"""

import bisect
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate, Collision, Merge, Revision, Side, attribute
from eventplan.domain.ids import TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import Mode

_IN_LINE = SubplanState.QUEUED, SubplanState.PROCESSING, SubplanState.COMPLETE
_MERGED = SubplanState.MERGED


class MergeLine:
    def __init__(self, plan: PlanState) -> None:
        self._plan = plan
        self._by_completion = plan.settings.merges_as_completed and plan.settings.mode is not Mode.SEQUENTIAL
        self._cursor = 0
        # Those that a cap keeps from starting.
        self.held: set[str] = set()
        # Nothing comes before what it needs, though that may have run again since.
        self._turns: dict[str, int] = {}
        self._line = plan.in_plan_order()
        if self._by_completion or any(sub.turn.lap for sub in self._line):
            for sub in self._line:
                own = sub.turn.ended if self._by_completion else sub.turn.lap
                if sub.is_added:
                    own = max([own, *self._turns.values()])
                self._turns[sub.name] = max([own, *map(self._turns.__getitem__, sub.needs)])
        if self._by_completion:
            self._line = plan.having(SubplanState.COMPLETE)
        if self._turns:
            self._line.sort(key=self.place)
        if self._by_completion:
            self._line += [sub for sub in plan.having(SubplanState.QUEUED) if sub.turn.on_top and sub.is_added]

    def place(self, sub: Subplan) -> tuple[int, tuple[int, ...]]:
        return self._turns.get(sub.name, 0), sub.rank

    def queued(self, sub: Subplan) -> None:
        if not self._by_completion:
            if self._turns:
                self._turns[sub.name] = self._turns[sub.parent or ""]
            bisect.insort(self._line, sub, key=self.place)

    def completed(self, sub: Subplan) -> None:
        if self._by_completion:
            self._line.append(sub)
            if any(self._plan.subplans[name].carried for name in sub.dependents):
                self._line += [other for other in self._plan.descendants([sub]) if other.carried]

    def is_waiting(self, sub: Subplan) -> bool:
        return sub.is_asking or (sub.name in self.held and sub.state is SubplanState.QUEUED)

    def _lets_others_pass(self, sub: Subplan) -> bool:
        may_wait = sub.trouble.asking or self.held
        return bool(may_wait) and self.is_waiting(sub) and self._plan.settings.mode is not Mode.SEQUENTIAL

    def head(self) -> Subplan | None:
        """Whose turn it is. The line passes what failed, what conflicts or waits, and whatever needs those."""
        subplans = self._plan.subplans
        line = self._line
        while self._cursor < len(line):
            sub = line[self._cursor]
            if sub.state in _IN_LINE and not self._lets_others_pass(sub):
                for need in sub.needs:
                    if subplans[need].state is not _MERGED:
                        break
                else:
                    return sub
            self._cursor += 1
        return None


def starting_candidate(plan: PlanState, sub: Subplan) -> Candidate:
    """What `sub` starts from now."""
    if sub.turn.on_top or plan.settings.mode is Mode.SEQUENTIAL:
        return plan.merged_so_far
    views = {_view(plan.subplans[need]) for need in sub.needs}
    if len(views) <= 1 and not (plan.last.retried and any(plan.subplans[need].carried for need in sub.needs)):
        tree, revisions = views.pop() if views else (plan.base, ())
        return Candidate(tree, revisions, plan.settling.resolutions)
    ancestors = plan.ancestors([sub])
    tree = plan.base
    revisions = ()
    # A dependency that ran on top of the merged tree already holds all that merged before it.
    if anchors := [other for other in ancestors if other.turn.on_top and other.turn.merged]:
        anchor = max(anchors, key=attrgetter("turn.merged"))
        tree, revisions = _view(anchor)
        ancestors = [other for other in ancestors if not 0 < other.turn.merged <= anchor.turn.merged]
    if plan.settings.merges_as_completed:
        ancestors.sort(key=attrgetter("turn.ended"))
    return Candidate(
        tree, [*revisions, *(other.revision for other in ancestors if other.revision)], plan.settling.resolutions
    )


def _view(sub: Subplan) -> tuple[TreeId, tuple[Revision, ...]]:
    """What `sub` was given, plus what it wrote. An executor's revision may count from another tree."""
    assert sub.revision is not None
    base, tree = sub.revision
    if base == sub.start_tree:
        return tree, ()
    return sub.start_tree, () if base == tree else (sub.revision,)


def attributed(plan: PlanState, sub: Subplan, collisions: Sequence[Collision]) -> list[Collision]:
    if not collisions:
        return []
    # What a subplan started from cannot be what it collides with.
    seen = {one.name for one in plan.ancestors([sub])} if sub.revision and sub.revision.base == sub.start_tree else ()
    return attribute(
        collisions, ((one.name, one.changes) for one in plan.in_merge_order() if one.name not in seen), sub.name
    )


def chosen_before(sub: Subplan, collisions: Sequence[Collision]) -> dict[str, Side]:
    """The sides that a person took in an earlier candidate, where the same lines collide again."""
    return {one.path: side for one, side in sub.clash.chosen if one.hunks and one in collisions}


def amendment_conflicts(sub: Subplan, merge: Merge) -> ev.SubplanConflicted:
    sides = [f"the new result of {sub.name}", sub.name]
    return ev.SubplanConflicted(conflicts=[replace(collision, subplans=sides) for collision in merge.conflicts])


def merged_fact(plan: PlanState, sub: Subplan, merge: Merge) -> ev.SubplanMerged:
    discarded = attributed(plan, sub, merge.discarded)
    side = merge.resolution.side if merge.resolution else None
    return ev.SubplanMerged(
        changes=merge.changes, discarded=discarded, resolution=side, settled=merge.resolution, driven=list(merge.driven)
    )
