"""A ChangeSet: the difference between two trees, with the tool calls that made it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from eventplan.domain.candidates import Revision, changeset_id, display_path
from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import Record, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.splits import find_piece
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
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


def work_of(
    trees: Trees, plan: PlanState, sub: Subplan | None, attempt: int | None = None, piece: str | None = None
) -> Revision:
    """What has merged so far; or what one subplan wrote, even if it then failed."""
    if piece is not None:
        return _of_a_piece(trees, plan, sub, piece)
    if attempt is not None:
        return _attempted(sub, attempt)
    if sub is None:
        return Revision(plan.base, trees.write(plan.tree, plan.pending))
    return sub.latest or Revision(plan.base, plan.base)


def _of_a_piece(trees: Trees, plan: PlanState, sub: Subplan | None, wanted: str) -> Revision:
    """Its files as the result has them now, or as they were merged."""
    if sub:
        raise ValidationError("--piece and --subplan do not go together", "choose one.")
    piece = find_piece(plan, wanted)
    if piece.name in plan.split.landed:
        return Revision(piece.base, piece.tree)
    whole = trees.diff(*work_of(trees, plan, None))
    return Revision(plan.base, trees.write(plan.base, {path: whole[path][1] for path in piece.paths if path in whole}))


def attempt_meant(sub: Subplan | None, attempt: int | None, rival: str | None) -> int | None:
    if rival is None:
        return attempt
    if sub is None or attempt is not None:
        raise ValidationError("--rival needs --subplan, and no --attempt", "name the subplan whose rival it is.")
    if (found := sub.attempt_of(rival)) is None:
        raise ValidationError(f'the rival "{rival}" has not run in this plan', "`eventplan status` shows which have.")
    return found.number


def narrowed(trees: Trees, base: TreeId, tree: TreeId, path: str | Sequence[str]) -> Revision:
    """Only the changes to paths that match."""
    if not (patterns := [path] if isinstance(path, str) else path):
        return Revision(base, tree)
    try:
        wanted = matcher([_anchored(pattern) for pattern in patterns])
    except ValueError as error:
        raise ValidationError(f"bad --path: {error}", "write it as in a .gitignore, such as src/*.py.") from None
    return Revision(base, trees.write(base, {p: new for p, (_, new) in trees.diff(base, tree).items() if wanted(p)}))


def _attempted(sub: Subplan | None, number: int) -> Revision:
    if sub is None:
        raise ValidationError("--attempt needs --subplan", "name the subplan whose attempt it is.")
    if not 1 <= number <= len(sub.attempts):
        raise ValidationError(f'subplan "{sub.name}" has no attempt {number}', f"it has had {len(sub.attempts)}.")
    attempt = sub.attempts[number - 1]
    return Revision(attempt.start_tree, attempt.tree or attempt.start_tree)


def _anchored(pattern: str) -> str:
    anchored = re.sub(r"^\./|^\.$", "/", pattern)
    return f"{anchored}*" if pattern in (".", "./") else anchored


def changeset(
    trees: Trees,
    plan: PlanState,
    sub: Subplan | None = None,
    attempt: int | None = None,
    path: str | Sequence[str] = (),
    piece: str | None = None,
) -> ChangeSet:
    base, tree = narrowed(trees, *work_of(trees, plan, sub, attempt, piece), path)
    files = {}
    for name, (old, new) in trees.diff(base, tree).items():
        if new is None:
            files[display_path(name)] = "deleted"
        else:
            files[display_path(name)] = "modified" if old else "added"
    subs = [sub] if sub else plan.in_merge_order()
    calls = [call for one in subs for call in tool_calls(one)]
    return ChangeSet(changeset_id(base, tree), base, tree, files, calls if sub else plans_own_tool_calls(plan) + calls)
