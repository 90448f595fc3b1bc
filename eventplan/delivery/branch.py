"""A plan's result as a git branch, with one commit for each subplan. HEAD, the index and the files stay as they are."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from eventplan.delivery.lineage import CHANGE, WORK, committed_mark, work_in
from eventplan.delivery.messages import commits_of, whole_message, with_trailers
from eventplan.delivery.ownership import commits_on, require_own
from eventplan.delivery.staging import Staging, may_convert
from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate, Collision, Patch, display_path, split_path
from eventplan.domain.conflicts import conflicts_of, places
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.domain.moves import command
from eventplan.domain.requests import Deliver
from eventplan.domain.state import PlanState
from eventplan.domain.wording import inert
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.secrets import added_secrets, known_secrets
from eventplan.store.store import Store
from eventplan.vcs.commits import commit_named, head_of, is_ancestor, moved_to
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.moves import heirs
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import Trees, parents_of

# The most subplans that one commit's trailers name.
_NAMED = 50


class Step(NamedTuple):
    """One commit to be."""

    message: str
    changes: Changes
    subplans: Sequence[str] = ()


class Start(NamedTuple):
    """The commit that a branch starts at, and its files."""

    commit: str | None
    files: TreeId


class Outline(NamedTuple):
    """A branch before its commits are made. `tree` is its last commit as it would be checked out."""

    start: Start
    steps: list[Step]
    tree: TreeId


def starts_at(root: Path, commit: str, start: str | None) -> bool:
    """Whether nothing but eventplan's own commits lies between the two."""
    commits = commits_on(root, commit, *filter(None, [start]))
    return bool(commits) and all(one.is_sealed for one in commits) and commits[-1].parents == (start or "")


def made_already(root: Path, plan: PlanState, request: Deliver, tree: TreeId) -> ev.ApplyStarted | None:
    """The delivery that made this branch of this tree in this way, if the branch still holds its commits."""
    wanted = request.branch, tree, plan.base, request.squash, request.signoff
    for one in reversed(plan.landed()):
        made = one.started
        if (made.branch, made.tree, one.base, made.squash, made.signoff) == wanted:
            return made if is_ancestor(root, made.commit or "", f"refs/heads/{made.branch}") else None
    return None


def require_free(root: Path, branch: str, hint: str = "choose another name.") -> None:
    check_name(root, branch)
    if commit_named(root, f"refs/heads/{branch}"):
        raise ValidationError(f'the branch "{branch}" already exists', hint)


def replaceable(root: Path, plan: PlanState, branch: str, start: str | None) -> str | None:
    """The commit that the branch names now, if there is such a branch. Refuses one that is not eventplan's own."""
    if tip := commit_named(root, f"refs/heads/{branch}"):
        require_own(root, plan, tip, [start] if start else [], f'the branch "{branch}"', may_be_empty=True)
    return tip


def require_not_checked_out(root: Path, branch: str) -> None:
    if f"branch refs/heads/{branch}" in split(git(root, "worktree", "list", "--porcelain", "-z")):
        hint = "switch to another branch there, or name another with --branch."
        raise PlanError(f'the branch "{branch}" is checked out, so it cannot be replaced', hint)


def check_name(root: Path, branch: str) -> None:
    if not is_checkout(root):
        raise ValidationError("a branch needs a git checkout", "apply to the files instead.")
    unfit = branch.startswith("-") or branch == "HEAD" or "\0" in branch
    if unfit or run_git(root, "check-ref-format", f"refs/heads/{branch}").returncode:
        raise ValidationError(f'"{branch}" cannot be a branch\'s name', "choose another.")


def outline(
    store: Store, boundaries: Boundaries, plan: PlanState, request: Deliver, merger: Merger, onto: str | None = None
) -> Outline:
    """The plan's change alone: on the commit that it started at, or `onto` another."""
    root = boundaries.root
    trees = store.trees
    start = _start(store, boundaries, plan, onto)
    steps = _steps(trees, plan, request.squash)
    _refuse_other_repositories(root, start.commit, {path for step in steps for path in step.changes})
    carried, tree = _carried(trees, merger, plan, start, steps)
    _refuse_secrets(store, plan, start.files, carried)
    changes = {path: new for path, (_, new) in trees.diff(start.files, tree).items()}
    if changes and may_convert(root, changes):
        result = plan.base, trees.write(plan.tree, plan.pending)
        with Staging(root, trees, start.commit, start.files, result) as staging:
            tree = trees.write(tree, staging.as_checked_out(changes))
    return Outline(start, carried, tree)


def _refuse_secrets(store: Store, plan: PlanState, files: TreeId, steps: list[Step]) -> None:
    """In any commit, since one that a later commit takes out again is still in the history."""
    if not (secrets := known_secrets(store, plan)):
        return
    trees = store.trees
    latest = Changes()
    for message, changes, names in steps:
        diff = {path: (latest.get(path, trees.file(files, path)), new) for path, new in changes.items()}
        latest |= changes
        found = [(display_path(path), one.name) for path, one in added_secrets(trees, secrets, diff)]
        if name := secrets.named_in([message, [path for path, new in changes.items() if new]]):
            found.append(("a file's name or a commit's message", name))
        for place, name in found:
            mend = command("amend", plan, "--subplan", names[0] if len(names) == 1 else "NAME", "--edit")
            hint = f"nothing was committed. Take it out with `{mend}`, or drop that subplan."
            raise PlanError(secrets.masked(f"cannot make the branch: {place} holds the value of {name}"), hint)


def make_commits(root: Path, trees: Trees, plan: PlanState, outlined: Outline, signoff: bool) -> str:
    """Write the commits, and return the last. No ref names them yet."""
    start = outlined.start
    result = trees.write(plan.tree, plan.pending)
    if start.commit and plan.ref is None and start.commit == plan.origin.commit != head_of(root):
        moved = "HEAD has moved since the plan started. The branch starts where the plan did, at %s."
        logging.getLogger("eventplan").warning(moved, start.commit[:12])
    marks = {CHANGE: committed_mark(root, plan, start.commit), WORK: " ".join(sorted(work_in(plan)))}
    lineage = [f"{key}: {value}" for key, value in marks.items() if value]
    with Staging(root, trees, start.commit, start.files, (plan.base, result)) as staging:
        for message, changes, names in outlined.steps:
            trailers = [staging.sign_off()] if signoff else []
            trailers.append(f"Eventplan-Plan: {plan.id}")
            trailers += [f"Eventplan-Subplan: {inert(name)}" for name in names[:_NAMED]]
            trailers += [*lineage, f"Eventplan-Head: {plan.head}"]
            staging.commit(changes, with_trailers(message, trailers))
    if staging.head is None:
        raise PlanError("the plan changed nothing, and there is no commit for a branch to name", "make a first commit.")
    return staging.head


def _start(store: Store, boundaries: Boundaries, plan: PlanState, onto: str | None) -> Start:
    _, recorded, files = plan.origin
    if recorded and files and commit_named(boundaries.root, recorded):
        start = Start(recorded, files)
    elif head := head_of(boundaries.root):
        start = Start(head, boundaries.without_edits(store, head, boundaries.snapshot(store)))
    else:
        start = Start(None, EMPTY)
    if onto is None or onto == start.commit:
        return start
    return Start(onto, moved_to(store.trees, boundaries.root, start.commit, start.files, onto))


def _steps(trees: Trees, plan: PlanState, squash: bool) -> list[Step]:
    tree = plan.base
    steps = []
    if not (whole := trees.diff(plan.base, trees.write(plan.tree, plan.pending))):
        return []
    for message, subs in commits_of(plan, squash):
        before = tree
        for sub in subs:
            tree = trees.write(tree, sub.changes or {})
        changes = {path: new for path, (_, new) in trees.diff(before, tree).items()}
        steps.append(Step(message, changes, [sub.name for sub in subs]))
    # An actor may have made the result in place of the subplans.
    return steps if tree != plan.base else [Step(whole_message(plan, []), {p: new for p, (_, new) in whole.items()})]


def _carried(
    trees: Trees, merger: Merger, plan: PlanState, start: Start, steps: list[Step]
) -> tuple[list[Step], TreeId]:
    """The steps merged three ways so that they count from `start`, and the tree that they end in."""
    patches = []
    base = plan.base
    for _, changes, _ in steps:
        patches.append(Patch(base, {path: (trees.file(base, path), new) for path, new in changes.items()}))
        base = trees.write(base, changes)
    tree, merges, stuck = merger.evaluate(Candidate(start.files, patches))
    collisions = _moved_in(trees, plan, start, patches) if stuck is None else merges[stuck].conflicts
    if conflicts := conflicts_of(collisions):
        message = f"cannot make the branch: in {places(conflicts)}, the plan builds on what only your checkout has"
        onto = "HEAD" if start.commit == plan.origin.commit else (start.commit or "")[:12]
        again = command("rebase", plan, "--onto", onto, "--rerun")
        hint = f"nothing was changed. Run `{again}`; or commit and push your own work, and rebase."
        if start.commit is None:
            hint = f"nothing was changed. Commit your files first, then run `{command('rebase', plan)}`."
        raise MergeConflictError(message, hint, conflicts)
    return [step._replace(changes=merge.changes) for step, merge in zip(steps, merges, strict=True)], tree


def _moved_in(trees: Trees, plan: PlanState, start: Start, patches: list[Patch]) -> list[Collision]:
    """A private file that is moved and edited at once merges cleanly, as one deletion and one new file."""
    deleted = {path for patch in patches for path, (_, new) in patch.diff.items() if new is None}
    versions = ((trees.file(start.files, path), trees.file(plan.base, path)) for path in deleted)
    private = [(theirs, ours) for theirs, ours in versions if theirs != ours]
    paths = {path for patch in patches for path in heirs(trees, private, patch.diff)}
    return [Collision(path=path, kind="moved") for path in sorted(paths)]


def _refuse_other_repositories(root: Path, commit: str | None, touched: set[str]) -> None:
    rows = split(git(root, "ls-tree", "-r", "-d", "-z", commit)) if commit else []
    submodules = {row.partition("\t")[2] for row in rows if row.startswith("160000")}
    for path in sorted(touched):
        holders = [p for p in (path, *parents_of(path)) if p in submodules or is_checkout(root / p)]
        if holder := split_path(path)[0] or next(iter(holders), None):
            if split_path(path)[0]:
                kind = "resource"
            elif holder in submodules:
                kind = "submodule"
            else:
                kind = "repository"
            hint = "one branch cannot hold it; apply to the files instead."
            raise PlanError(f'the plan changes {display_path(path)}, which is in the {kind} "{holder}"', hint)


def point(root: Path, branch: str, commit: str, replaces: str | None) -> str | None:
    """Point a branch at a commit, if it is still as it was seen to be. Returns what went wrong, if anything did."""
    if commit_named(root, f"refs/heads/{branch}") == commit:
        return None
    done = run_git(root, "update-ref", "-m", "eventplan apply", f"refs/heads/{branch}", commit, replaces or "")
    return f'cannot write the branch "{branch}": {os.fsdecode(done.stderr).strip()}' if done.returncode else None


def on_top_of(root: Path, trees: Trees, tip: str, start: str, commit: str, tree: str) -> str:
    """A tree, with a commit's trailers, on a branch that may only grow. It merges `start` in, if need be."""
    (top,) = commits_on(root, commit, f"{commit}^@")
    parents = [tip] if is_ancestor(root, start, tip) else [tip, start]
    subject = "Bring the change up to date" if len(parents) == 1 else "Merge the base, and make the change again"
    trailers = re.findall(r"(?m)^(?:Signed-off-by|Eventplan-(?!Seal|Subplan)\w+): .*$", top.message)
    with Staging(root, trees, None, EMPTY, (EMPTY, EMPTY)) as staging:
        return staging.commit_tree(tree, parents, with_trailers(subject, trailers))
