"""The user's commits, as they look once they are checked out."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.vcs.disk import lstat, store_file
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.gitfolders import plain_head
from eventplan.vcs.snapshot import is_checkout, without
from eventplan.vcs.trees import Trees

_SUBMODULE = "160000"
# For an index of eventplan's own, which holds every path and which nothing else watches.
SCRATCH_INDEX = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")


def object_named(root: Path, name: str) -> str | None:
    if not is_checkout(root):
        return None
    return run_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", name).stdout.decode().strip() or None


def commit_named(root: Path, name: str) -> str | None:
    return object_named(root, f"{name}^{{commit}}")


def head_of(root: Path) -> str | None:
    return plain_head(root) or commit_named(root, "HEAD")


def require_commit(root: Path, name: str) -> str:
    if not is_checkout(root):
        raise ValidationError(f'{root} is not a git checkout, so it has no "{name}"', "leave the revision out.")
    if "\0" in name or not (commit := commit_named(root, name)):
        raise ValidationError(f'there is no commit named "{name}"', "check the name, or fetch it first.")
    return commit


def is_ancestor(root: Path, commit: str, of: str) -> bool:
    return run_git(root, "merge-base", "--is-ancestor", commit, of).returncode == 0


def files_of(root: Path, commit: str) -> list[str]:
    return split(git(root, "ls-tree", "-r", "-z", "--name-only", commit))


def moved_to(trees: Trees, root: Path, head: str | None, files: TreeId, commit: str) -> TreeId:
    """`files`, which are `head` as it is checked out, as they would be with `commit` checked out instead."""
    rows = (
        split(git(root, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", head, commit))
        if head
        else []
    )
    modes = {path: row[1:].split()[:2] for row, path in zip(rows[::2], rows[1::2], strict=True)}
    changes: Changes = dict.fromkeys(modes)
    for path, (old, new) in modes.items():
        if old == _SUBMODULE and (inner := trees.subtree(files, path)) != EMPTY:
            if new == _SUBMODULE:
                hint = "check that commit out, with its submodules, and name no revision."
                raise PlanError(f'{commit[:12]} has another version of the submodule "{path}"', hint)
            changes |= {name: None for name, _ in trees.files(inner, f"{path}/")}
    # Other attributes can change how any file is checked out.
    whole = head is None or any(os.path.basename(path) == ".gitattributes" for path in modes)
    paths = without(files_of(root, commit) if whole else list(modes), ())
    return trees.write(files, changes | checked_out(trees, root, commit, paths))


def without_edits(trees: Trees, root: Path, head: str, snapshot: TreeId, excluded: Sequence[str]) -> TreeId:
    """A snapshot as it would be with no uncommitted edit.

    That is not the commit's own tree: filters and line endings are applied, and submodules are filled in.
    """
    if object_named(root, f"{head}^{{tree}}") == snapshot:
        return snapshot
    options = "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all"
    rows = split(git(root, "status", *options))
    untracked = [row[3:] for row in rows if row.startswith("??")]
    # `status` is blind to edits under assume-unchanged and skip-worktree.
    hidden = [row[2:] for row in split(git(root, "ls-files", "-z", "-v")) if row[0] == "S" or row[0].islower()]
    edited = [row[3:] for row in rows if not row.startswith("??")] + [p for p in hidden if trees.file(snapshot, p)]
    changes: Changes = dict.fromkeys(without(edited + [path for path in untracked if path[-1] != "/"], excluded))
    for nested in [path for path in untracked if path[-1] == "/"]:
        changes |= {path: None for path, _ in trees.files(trees.subtree(snapshot, nested[:-1]), nested)}
    return trees.write(snapshot, changes | checked_out(trees, root, head, without(edited, excluded)))


def checked_out(trees: Trees, root: Path, commit: str, paths: list[str]) -> Changes:
    """Those of the paths that are files of the commit, as git would write them."""
    if not paths:
        return {}
    with tempfile.TemporaryDirectory(prefix="eventplan-commit-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(root, *SCRATCH_INDEX, "read-tree", commit, env=env)
        present = sorted(set(paths).intersection(split(git(root, *SCRATCH_INDEX, "ls-files", "-z", env=env))))
        listing = os.fsencode("".join(f"{path}\0" for path in present))
        options = f"--prefix={scratch}/files/", "-z", "--stdin"
        git(root, *SCRATCH_INDEX, "checkout-index", *options, stdin=listing, env=env)
        written = {path: f"{scratch}/files/{path}" for path in present}
        stored = {path: store_file(trees, file, info) for path, file in written.items() if (info := lstat(file))}
        return {path: entry for path, entry in stored.items() if entry}
