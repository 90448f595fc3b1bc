"""Which plan made a commit, and how much of the commit is what that plan checked."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from eventplan.domain import events as ev
from eventplan.domain.candidates import display_path
from eventplan.domain.deliveries import Progress
from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.upgrades import fact_of
from eventplan.domain.wording import count
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.commits import object_named, require_commit
from eventplan.vcs.git import git, run_git, split
from eventplan.views.verify import Verification, verify

_NOT_RECORDED = "an older release ran it, and did not record what it borrowed"
# A forge indents or bullets the messages that it squashes, or takes the pull request's description.
_NAMED = re.compile(r"(?m)(?:^[ *]*Eventplan-Plan: *|^Made by eventplan, as plan `)([\w-]+)")
_MERGED_COMMITS = 50


def plans_named_by(root: Path, commit: str) -> list[str]:
    """In its own message, or for a merge in those of the commits that it brings."""
    stop = [f"^{commit}^"] if object_named(root, f"{commit}^") else []
    log = run_git(root, "log", "--no-show-signature", f"-{_MERGED_COMMITS}", "--format=%B", commit, *stop, "--")
    return list(dict.fromkeys(_NAMED.findall(os.fsdecode(log.stdout))))


def plans_behind(root: Path, file: Path, line: int) -> list[str]:
    blamed = run_git(root, "blame", "--porcelain", f"-L{line},{line}", "--", str(file)).stdout.split()[:1]
    return plans_named_by(root, blamed[0].decode()) if blamed else []


def verify_commit(store: Store | None, root: Path, name: str, plan_id: str | None) -> Verification:
    """Whether a commit's tree is one that a plan delivered, checked, and that plan's log is sound."""
    commit = require_commit(root, name)
    unknown = Verification("", False, 0, "", f"no plan in this store delivered the files of commit {commit[:12]}")
    found = None
    if store:
        named = [plan_id] if plan_id else plans_named_by(root, commit)
        if store.team:
            for prefix in named or [""]:
                store.team.take_in(store, prefix)
        found = _exactly(store, root, commit, plan_id)
        if found is None:
            found = _nearly(store, root, commit, list(filter(store.has, named)) or _with_its_files(store, root, commit))
    return replace(found or unknown, commit=commit)


def _exactly(store: Store, root: Path, commit: str, plan_id: str | None) -> Verification | None:
    tree = object_named(root, f"{commit}^{{tree}}") or ""
    heads = re.findall(r"(?m)^Eventplan-Head: *(\S+)", os.fsdecode(git(root, "cat-file", "commit", commit)))
    found = [one for one in store.delivering_tree(tree) if plan_id in (None, one)]
    results = [_verify_delivery(store, one, tree, heads[-1] if heads else None) for one in found]
    return max(results, key=lambda result: result.ok, default=None)


def _verify_delivery(store: Store, plan_id: str, tree: str, head: str | None) -> Verification:
    store.fill(plan_id)
    if not (result := verify(store, plan_id, head)).ok:
        return result
    plan = store.load(plan_id)
    made = [one for one in plan.shipments if one.journal and tree in (one.started.git_tree, one.landed)]
    if not (made := [one for one in made if one.is_complete or one.state is Progress.UNDONE]):
        return replace(result, ok=False, problem=f"plan {plan_id} did not finish delivering these files")
    # A plan with no checks has none to pass, but it must have completed.
    for one in reversed(made):
        then = store.load(plan_id, one.version)
        if one.started.checked or (not plan.settings.checks and then.has_passed):
            return _with_its_checks(result, then, one.landed or then.tree)
    return replace(result, ok=False, problem=f"plan {plan_id} delivered these files unchecked")


def _with_its_checks(result: Verification, plan: PlanState, tree: TreeId) -> Verification:
    checks = [verdict.check for verdict in plan.verdicts.get(tree, {}).values()]
    saw = {check.command: check.saw.describe() if check.saw else _NOT_RECORDED for check in checks}
    return replace(result, checks=list(plan.settings.checks), saw=saw)


def _with_its_files(store: Store, root: Path, commit: str) -> list[str]:
    """A squash may keep no trailer. These published a file just as the commit writes it."""
    rows = split(run_git(root, "diff-tree", "-r", "-z", "--no-renames", f"{commit}^", commit).stdout)
    written = {path: " ".join(row.split()[1:4:2]) for row, path in zip(rows[::2], rows[1::2], strict=True)}
    found = []
    for plan_id in store.delivered():
        with suppress(EventplanError):
            plan = store.load(plan_id)
            changes = (item for sub in plan.subplans.values() for item in (sub.changes or {}).items())
            if plan.pull_request and any(written.get(path, "") == entry for path, entry in changes):
                found.append(plan_id)
    return found


def _nearly(store: Store, root: Path, commit: str, plan_ids: list[str]) -> Verification | None:
    results = [one for plan_id in plan_ids if (one := _compared(store, root, commit, plan_id))]
    return min(results, key=lambda result: (not result.ok, len(result.not_as_checked)), default=None)


def _compared(store: Store, root: Path, commit: str, plan_id: str) -> Verification | None:
    """With the nearest of the trees that the plan delivered, or checked as a merge."""
    store.fill(plan_id)
    if not (result := verify(store, plan_id)).ok:
        return result
    plan = store.load_with_files(plan_id)
    trees = store.trees
    shipments = [one for one in plan.landed() if one.started.checked or not plan.settings.checks]
    merges = [fact_of(event) for event in store.log.events(plan_id) if event.type == ev.PullRequestChecking.type]
    checked = [one.landed or one.started.tree for one in shipments]
    checked += [
        one.tree for one in merges if isinstance(one, ev.PullRequestChecking) and not plan.unproven_on(one.tree)
    ]
    if not checked:
        return None
    files = trees.split(Boundaries(root, plan.settings, store.folder).origin(store, commit).base, None)
    nearest = min(reversed(checked), key=lambda tree: len(trees.diff(trees.split(tree, None), files)))
    result = _with_its_checks(result, plan, nearest)
    if not (differing := trees.diff(trees.split(nearest, None), files)):
        return result
    own = {path for one in shipments for path in trees.diff(one.base, one.started.tree)}
    held = (path for path in own if trees.file(nearest, path) != trees.file(plan.created.base, path))
    return replace(
        result,
        ok=False,
        problem=f"commit {commit[:12]} differs in {count(len(differing), 'file')} from what plan {plan_id} checked",
        as_checked=sorted(display_path(path) for path in held if path not in differing),
        not_as_checked=list(map(display_path, differing)),
    )
