"""A plan's result as a git branch, with one commit for each subplan. HEAD, the index and the files stay as they are."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

from eventplan.delivery.staging import Staging
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.state import Changes, Pending, PlanState, split_path
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.commits import commit_named
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import EMPTY, Trees, parents_of
from eventplan.views.status import conflicts_of, describe_work, display_path, places


class Step(NamedTuple):
    """One commit to be."""

    message: str
    changes: Changes


class Start(NamedTuple):
    """The commit that a branch starts at, its files, and the user's files with their uncommitted edits."""

    commit: str | None
    files: str
    edited: str


def check_name(root: Path, branch: str) -> None:
    if not is_checkout(root):
        raise ValidationError("--branch needs a git checkout", "apply to the files instead.")
    unfit = branch.startswith("-") or branch == "HEAD" or "\0" in branch
    if unfit or run_git(root, "check-ref-format", f"refs/heads/{branch}").returncode:
        raise ValidationError(f'"{branch}" cannot be a branch\'s name', "choose another.")


def make_commits(store: Store, boundaries: Boundaries, plan: PlanState, branch: str) -> str:
    """Write the commits, and return the last. No ref names them yet."""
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
    steps = [own, *_carried(trees, plan.base, trees.write(start.files, own.changes), steps)]
    result = trees.write(plan.tree, plan.pending)
    with Staging(root, trees, start.commit, start.files, (plan.base, result)) as staging:
        for message, changes in steps:
            staging.commit(changes, message)
    if staging.head is None:
        raise PlanError("the plan changed nothing, and there is no commit for a branch to name", "make a first commit.")
    return staging.head


def _start(store: Store, boundaries: Boundaries, plan: PlanState) -> Start:
    recorded, files, head = (
        plan.created.get("commit"),
        plan.created.get("committed"),
        commit_named(boundaries.root, "HEAD"),
    )
    if recorded and files and commit_named(boundaries.root, recorded):
        if head != recorded:
            moved = "HEAD has moved since the plan started. The branch starts where the plan did, at %s."
            logging.getLogger("eventplan").warning(moved, recorded[:12])
        return Start(recorded, files, plan.base)
    now = boundaries.snapshot(store)
    return Start(head, boundaries.without_edits(store, head, now) if head else EMPTY, now)


def _steps(trees: Trees, plan: PlanState) -> list[Step]:
    whole = trees.diff(plan.base, trees.write(plan.tree, plan.pending))
    work = [(sub.name, describe_work(sub.spec), sub.changes or {}) for sub in plan.in_merge_order()]
    steps = []
    # With no subplans, an injected actor did the work.
    for name, text, changes in work or [("execute", "", {path: new for path, (_, new) in whole.items()})]:
        subject = " ".join(f"{name}: {plan.created['name']}".split())
        body = "".join(f"    {line}\n" for line in text.splitlines())
        trailers = f"Eventplan-Plan: {plan.id}\nEventplan-Subplan: {name}\nEventplan-Head: {plan.head}\n"
        steps.append(Step(f"{subject}\n\n{body}\n{trailers}", changes))
    return steps if whole else []


def _carried(trees: Trees, base: str, onto: str, steps: list[Step]) -> list[Step]:
    """Steps that count from `base`, merged three ways so that they count from `onto`."""
    carried, pending = [], Pending()
    for message, changes in steps:
        wanted = {path: (trees.file(base, path), new) for path, new in changes.items()}
        merge = Merger(trees).merge(onto, pending, base, wanted)
        if conflicts := conflicts_of(merge.conflicts):
            message = f"cannot make the branch: HEAD collides with the plan in {places(conflicts)}"
            raise MergeConflictError(message, "nothing was changed. Run the plan again on HEAD.", conflicts)
        pending.add(merge.changes)
        base = trees.write(base, changes)
        carried.append(Step(message, merge.changes))
    return carried


def _refuse_other_repositories(root: Path, commit: str | None, touched: set[str]) -> None:
    rows = split(git(root, "ls-tree", "-r", "-d", "-z", commit)) if commit else []
    submodules = {row.partition("\t")[2] for row in rows if row.startswith("160000")}
    for path in sorted(touched):
        holders = [p for p in (path, *parents_of(path)) if p in submodules or is_checkout(root / p)]
        if holder := split_path(path)[0] or next(iter(holders), None):
            kind = "resource" if split_path(path)[0] else "submodule" if holder in submodules else "repository"
            hint = "one branch cannot hold it; apply to the files instead."
            raise PlanError(f'the plan changes {display_path(path)}, which is in the {kind} "{holder}"', hint)


def create_branch(root: Path, branch: str, commit: str) -> str | None:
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
