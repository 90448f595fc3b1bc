"""The order of merges, and the tree that each subplan starts from.

Revisions join the merged tree one at a time, in a line. Under the strategies that can conflict the
line is the plan's order, so the result does not depend on timing. A subplan that must start from
the merged tree (sequential mode, a rerun, conflicting dependencies) holds the line while it runs.
"""

import bisect
from collections.abc import Iterable

from eventplan.domain.commands import Merging
from eventplan.domain.state import Changes, Pending, PlanState, Record, Revision, Subplan

IN_COMPLETION_ORDER = ("sequential_apply", "last_wins")


class MergeLine:
    def __init__(self, plan: PlanState) -> None:
        self._plan = plan
        self._by_completion = plan.settings["merge"] in IN_COMPLETION_ORDER and plan.settings["mode"] != "sequential"
        self._cursor = 0
        self._line = plan.in_plan_order()
        if self._by_completion:
            self._line = sorted(plan.having("complete"), key=lambda sub: sub.ended)

    def queued(self, sub: Subplan) -> None:
        if not self._by_completion:
            bisect.insort(self._line, sub, key=lambda other: other.rank)

    def completed(self, sub: Subplan) -> None:
        if self._by_completion:
            self._line.append(sub)

    def head(self) -> Subplan | None:
        """Whose turn it is. The line passes what failed, what conflicts, and whatever needs those."""
        subplans, line = self._plan.subplans, self._line
        while self._cursor < len(line):
            sub = line[self._cursor]
            if sub.state in ("queued", "processing", "complete"):
                for need in sub.needs:
                    if subplans[need].state != "merged":
                        break
                else:
                    return sub
            self._cursor += 1
        return None


def relatives(plan: PlanState, subs: Iterable[Subplan], direction: str) -> dict[str, Subplan]:
    """All that `subs` reach through "needs" or through "dependents"."""
    found: dict[str, Subplan] = {}
    stack = list(subs)
    while stack:
        for name in getattr(stack.pop(), direction):
            if name not in found:
                found[name] = plan.subplans[name]
                stack.append(found[name])
    return found


def combine(merging: Merging, tree: str, revisions: Iterable[Revision | None]) -> str | None:
    """Merge revisions onto a tree in order. None if any of them conflicts."""
    pending = Pending()
    for revision in revisions:
        assert revision is not None
        merge = merging.merge_revision(tree, pending, revision)
        if merge.conflicts:
            return None
        pending.add(merge.changes)
    return merging.write(tree, pending)


def start_tree(plan: PlanState, merging: Merging, sub: Subplan) -> str | None:
    """The tree that `sub` starts from now. None if its dependencies conflict."""
    if sub.on_top or plan.settings["mode"] == "sequential":
        return merging.write(plan.tree, plan.pending)
    views = {_view(merging, plan.subplans[need]) for need in sub.needs}
    if len(views) <= 1:
        return views.pop() if views else plan.base
    ancestors = list(relatives(plan, [sub], "needs").values())
    tree: str | None = plan.base
    # A dependency that ran on top of the merged tree already holds all that merged before it.
    if anchors := [other for other in ancestors if other.on_top and other.merged]:
        anchor = max(anchors, key=lambda other: other.merged)
        tree = _view(merging, anchor)
        ancestors = [other for other in ancestors if not 0 < other.merged <= anchor.merged]
    by_completion = plan.settings["merge"] in IN_COMPLETION_ORDER
    ancestors.sort(key=lambda other: (other.ended,) if by_completion else other.rank)
    return tree and combine(merging, tree, (other.result for other in ancestors))


def _view(merging: Merging, sub: Subplan) -> str | None:
    """What `sub` was given, plus what it wrote. Bare files from a library executor lack the first part."""
    assert sub.result is not None
    if sub.result.base == sub.start_tree:
        return sub.result.tree
    return combine(merging, sub.start_tree, [sub.result])


def attribute(records: list[Record], earlier: Iterable[tuple[str, Changes | None]], name: str) -> list[Record]:
    """Add to each conflict or discard the subplans that it involves: earlier writers of its path, then `name`."""
    writers = [(other, changes) for other, changes in earlier if changes]

    def touches(changes: Changes, path: str) -> bool:
        return path in changes or any(f"{path}/".startswith(f"{p}/") or p.startswith(f"{path}/") for p in changes)

    def involved(record: Record) -> list[str]:
        paths = [record["path"], *record["related"]]
        return [other for other, changes in writers if any(touches(changes, path) for path in paths)]

    return [{**record, "subplans": [*involved(record), name]} for record in records]


def attribute_in(plan: PlanState, records: list[Record], sub: Subplan) -> list[Record]:
    if not records:
        return records
    # What a subplan started from cannot be what it collides with.
    seen = relatives(plan, [sub], "needs") if sub.result and sub.result.base == sub.start_tree else {}
    earlier = ((other.name, other.changes) for other in plan.in_merge_order() if other.name not in seen)
    return attribute(records, earlier, sub.name)
