"""A plan's result as a git branch, with one commit for each subplan. HEAD, the index and the files stay as they are."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from eventplan.delivery.staging import Staging
from eventplan.domain.candidates import Candidate, Patch, display_path, split_path
from eventplan.domain.conflicts import conflicts_of, places
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.work import describe_work
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.commits import commit_named
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import Trees, parents_of


class Step(NamedTuple):
    """One commit to be."""

    message: str
    changes: Changes


class Start(NamedTuple):
    """The commit that a branch starts at, its files, and the user's files with their uncommitted edits."""

    commit: str | None
    files: TreeId
    edited: TreeId


class Outline(NamedTuple):
    """A branch before its commits are made. `tree` is its last commit as it would be checked out."""

    start: Start
    steps: list[Step]
    tree: TreeId


def is_made(root: Path, plan: PlanState, branch: str, tree: TreeId) -> bool:
    """Whether the plan made this branch of this tree, and the branch still holds those commits."""
    _check_name(root, branch)
    made = [one.started for one in plan.landed() if one.branch == branch and one.started.tree == tree]
    return any(_holds(root, f"refs/heads/{branch}", started.commit or "") for started in made[-1:])


def _holds(root: Path, ref: str, commit: str) -> bool:
    return run_git(root, "merge-base", "--is-ancestor", commit, ref).returncode == 0


def _check_name(root: Path, branch: str) -> None:
    if not is_checkout(root):
        raise ValidationError("--branch needs a git checkout", "apply to the files instead.")
    unfit = branch.startswith("-") or branch == "HEAD" or "\0" in branch
    if unfit or run_git(root, "check-ref-format", f"refs/heads/{branch}").returncode:
        raise ValidationError(f'"{branch}" cannot be a branch\'s name', "choose another.")


def outline(store: Store, boundaries: Boundaries, plan: PlanState, branch: str) -> Outline:
    root, trees = boundaries.root, store.trees
    if commit_named(root, f"refs/heads/{branch}"):
        raise ValidationError(f'the branch "{branch}" already exists', "choose another name.")
    start, steps = _start(store, boundaries, plan), _steps(trees, plan)
    touched = {path for step in steps for path in step.changes}
    _refuse_other_repositories(root, start.commit, touched)
    # Otherwise the user's own edits to these files would be put down to a subplan.
    own = Step(f"Uncommitted edits that the plan started from\n\nEventplan-Plan: {plan.id}\n", {})
    folders = {parent for path in touched for parent in parents_of(path)}
    for path, (_, new) in trees.diff(start.files, start.edited).items():
        in_the_way = path in folders or not touched.isdisjoint(parents_of(path))
        if (path in touched or in_the_way) and new == trees.file(plan.base, path):
            own.changes[path] = new
    carried, tree = _carried(trees, plan.base, trees.write(start.files, own.changes), steps)
    return Outline(start, [own, *carried], tree)


def make_commits(root: Path, trees: Trees, plan: PlanState, outlined: Outline) -> str:
    """Write the commits, and return the last. No ref names them yet."""
    start, result = outlined.start, trees.write(plan.tree, plan.pending)
    if start.commit and start.commit != commit_named(root, "HEAD"):
        moved = "HEAD has moved since the plan started. The branch starts where the plan did, at %s."
        logging.getLogger("eventplan").warning(moved, start.commit[:12])
    with Staging(root, trees, start.commit, start.files, (plan.base, result)) as staging:
        for message, changes in outlined.steps:
            staging.commit(changes, message)
    if staging.head is None:
        raise PlanError("the plan changed nothing, and there is no commit for a branch to name", "make a first commit.")
    return staging.head


def _start(store: Store, boundaries: Boundaries, plan: PlanState) -> Start:
    _, recorded, files = plan.origin
    if recorded and files and commit_named(boundaries.root, recorded):
        return Start(recorded, files, plan.base)
    head, now = commit_named(boundaries.root, "HEAD"), boundaries.snapshot(store)
    return Start(head, boundaries.without_edits(store, head, now) if head else EMPTY, now)


def _steps(trees: Trees, plan: PlanState) -> list[Step]:
    whole = trees.diff(plan.base, trees.write(plan.tree, plan.pending))
    work = [(sub.name, describe_work(sub.spec.work), sub.changes or {}) for sub in plan.in_merge_order()]
    steps = []
    # In format 1, an execute actor was no subplan.
    for name, text, changes in work or [("execute", "", {path: new for path, (_, new) in whole.items()})]:
        subject = " ".join(f"{name}: {plan.created.name}".split())
        body = "".join(f"    {line}\n" for line in text.splitlines())
        trailers = f"Eventplan-Plan: {plan.id}\nEventplan-Subplan: {name}\nEventplan-Head: {plan.head}\n"
        steps.append(Step(f"{subject}\n\n{body}\n{trailers}", changes))
    return steps if whole else []


def _carried(trees: Trees, base: TreeId, onto: TreeId, steps: list[Step]) -> tuple[list[Step], TreeId]:
    """Steps that count from `base`, merged three ways so that they count from `onto`, and the tree that they end in."""
    patches = []
    for _, changes in steps:
        patches.append(Patch(base, {path: (trees.file(base, path), new) for path, new in changes.items()}))
        base = trees.write(base, changes)
    tree, merges, stuck = Merger(trees).evaluate(Candidate(onto, patches))
    if stuck is not None:
        conflicts = conflicts_of(merges[stuck].conflicts)
        message = f"cannot make the branch: HEAD collides with the plan in {places(conflicts)}"
        raise MergeConflictError(message, "nothing was changed. Run the plan again on HEAD.", conflicts)
    return [Step(step.message, merge.changes) for step, merge in zip(steps, merges, strict=True)], tree


def _refuse_other_repositories(root: Path, commit: str | None, touched: set[str]) -> None:
    rows = split(git(root, "ls-tree", "-r", "-d", "-z", commit)) if commit else []
    submodules = {row.partition("\t")[2] for row in rows if row.startswith("160000")}
    for path in sorted(touched):
        holders = [p for p in (path, *parents_of(path)) if p in submodules or is_checkout(root / p)]
        if holder := split_path(path)[0] or next(iter(holders), None):
            kind = "resource" if split_path(path)[0] else "submodule" if holder in submodules else "repository"
            hint = "one branch cannot hold it; apply to the files instead."
            raise PlanError(f'the plan changes {display_path(path)}, which is in the {kind} "{holder}"', hint)


def create(root: Path, branch: str, commit: str) -> str | None:
    """Point a new branch at a commit. Returns what went wrong, if anything did."""
    if commit_named(root, f"refs/heads/{branch}") == commit:
        return None
    done = run_git(root, "update-ref", "-m", "eventplan apply", f"refs/heads/{branch}", commit, "")
    return f'cannot create the branch "{branch}": {os.fsdecode(done.stderr).strip()}' if done.returncode else None


def push_remote(root: Path) -> str | None:
    """Where git would push a new branch."""
    remotes = os.fsdecode(git(root, "remote")).split()
    chosen = os.fsdecode(run_git(root, "config", "remote.pushDefault").stdout).strip()
    return next((name for name in (chosen, "origin", *remotes) if name in remotes), None)
