"""A ChangeSet: the difference between two trees, with the tool calls that made it."""

from dataclasses import dataclass

from eventplan.domain.candidates import Revision, changeset_id, display_path
from eventplan.domain.ids import Record
from eventplan.domain.state import PlanState, Subplan
from eventplan.vcs.trees import Trees
from eventplan.views.status import plans_own_tool_calls, tool_calls


@dataclass(frozen=True)
class ChangeSet:
    """`files` maps each changed path to "added", "modified" or "deleted"."""

    id: str
    base: str
    tree: str
    files: dict[str, str]
    tool_calls: list[Record]


def work_of(trees: Trees, plan: PlanState, sub: Subplan | None) -> Revision:
    """What has merged so far; or what one subplan wrote, even if it then failed."""
    if sub is None:
        return Revision(plan.base, trees.write(plan.tree, plan.pending))
    return sub.latest or Revision(plan.base, plan.base)


def changeset(trees: Trees, plan: PlanState, sub: Subplan | None = None) -> ChangeSet:
    base, tree = work_of(trees, plan, sub)
    files = {
        display_path(path): "deleted" if new is None else "modified" if old else "added"
        for path, (old, new) in trees.diff(base, tree).items()
    }
    calls = [call for one in ([sub] if sub else plan.in_merge_order()) for call in tool_calls(one)]
    return ChangeSet(changeset_id(base, tree), base, tree, files, calls if sub else plans_own_tool_calls(plan) + calls)
