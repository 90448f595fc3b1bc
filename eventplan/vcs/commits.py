"""The user's commits, as they look once they are checked out."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.vcs.disk import lstat, store_file
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.gitfolders import plain_head
from eventplan.vcs.snapshot import is_checkout, without
from eventplan.vcs.trees import Trees, hash_of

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
    return plain[0] if (plain := plain_head(root)) else commit_named(root, "HEAD")


@lru_cache(maxsize=64)
def tree_of_head(root: Path, head: str) -> str:
    """`head` is a commit's hash, so its tree never changes."""
    return git(root, "rev-parse", f"{head}^{{tree}}").decode().strip()


def require_commit(root: Path, name: str) -> str:
    if not is_checkout(root):
        raise ValidationError(f'{root} is not a git checkout, so it has no "{name}"', "leave the revision out.")
    commit = None if "\0" in name else commit_named(root, name)
    if not commit:
        raise ValidationError(f'there is no commit named "{name}"', "check the name, or fetch it first.")
    return commit


def is_ancestor(root: Path, commit: str, of: str) -> bool:
    return run_git(root, "merge-base", "--is-ancestor", commit, of).returncode == 0


def merge_base(root: Path, one: str, other: str) -> str | None:
    return run_git(root, "merge-base", one, other).stdout.decode().strip() or None


def merge_with_markers(root: Path, base: str, commit: str) -> tuple[str, list[str]] | None:
    """A commit, which no ref names, of the two merged, and the paths that conflict. None if they share no history."""
    done = run_git(root, "merge-tree", "--write-tree", "--no-messages", "--name-only", "-z", base, commit)
    if done.returncode > 1 or not done.stdout:
        return None
    tree, *paths = split(done.stdout)
    who = "-c", "user.name=eventplan", "-c", "user.email=eventplan@localhost"
    made = git(root, *who, "commit-tree", "--no-gpg-sign", "-p", base, "-p", commit, "-m", "Merge", tree)
    # Some conflicts, as between two renames of a folder, have no path.
    return made.decode().strip(), (paths or [""]) if done.returncode else []


def trial_merge(root: Path, base: str, commit: str) -> str | None:
    """The same, if nothing conflicts."""
    merge = merge_with_markers(root, base, commit)
    return merge[0] if merge and not merge[1] else None


def tree_of(root: Path, commit: str | None) -> str | None:
    return object_named(root, f"{commit}^{{tree}}") if commit else None


def is_shallow(root: Path) -> bool:
    return git(root, "rev-parse", "--is-shallow-repository").strip() == b"true"


def is_within(root: Path, commit: str, base: str) -> bool:
    """Whether the base has a branch's change already: merged, squashed, or picked commit by commit."""
    if is_ancestor(root, commit, base):
        return True
    if is_ancestor(root, base, commit) or not commit_named(root, commit):
        return False
    if merged := trial_merge(root, base, commit):
        return object_named(root, f"{merged}^{{tree}}") == object_named(root, f"{base}^{{tree}}")
    # Later commits have changed its lines again.
    picked = run_git(root, "cherry", base, commit).stdout.splitlines()
    return bool(picked) and all(line.startswith(b"-") for line in picked)


def last_pushed(root: Path, commit: str, published: Sequence[str]) -> str | None:
    """The newest of a commit and its ancestors that a remote has. Where nothing is known of any remote, the commit."""
    if not (published or git(root, "for-each-ref", "--count=1", "refs/remotes")):
        return commit
    asked = "--boundary", "--ignore-missing", commit, "--not", "--remotes", *published, "--"
    if not (listed := git(root, "rev-list", *asked).decode().split()):
        return commit
    return next((name.removeprefix("-") for name in listed if name.startswith("-")), None)


def unknown_to_git(trees: Trees, root: Path, tree: TreeId) -> list[str]:
    """The paths of a tree whose content the repository has never held."""
    files = dict(trees.files(tree))
    listing = "".join(f"{hash_of(entry)}\n" for entry in files.values()).encode()
    answers = git(root, "cat-file", "--batch-check", stdin=listing, env={"GIT_NO_LAZY_FETCH": "1"}).splitlines()
    return [path for path, answer in zip(files, answers, strict=True) if answer.endswith(b" missing")]


def files_of(root: Path, commit: str) -> list[str]:
    return split(git(root, "ls-tree", "-r", "-z", "--name-only", commit))


def _differences(root: Path, old: str, new: str) -> list[tuple[str, list[str]]]:
    """Each path, with its two modes, its two objects and its status."""
    rows = split(git(root, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new))
    return [(path, row[1:].split()) for row, path in zip(rows[::2], rows[1::2], strict=True)]


def moved_to(trees: Trees, root: Path, head: str | None, files: TreeId, commit: str, strict: bool = True) -> TreeId:
    """`files`, which are `head` as it is checked out, as they would be with `commit` checked out instead.

    Without `strict`, a submodule of which that commit has another version is left out, and not refused.
    """
    modes = {path: fields[:2] for path, fields in _differences(root, head, commit)} if head else {}
    changes: Changes = dict.fromkeys(modes)
    for path, (old, new) in modes.items():
        if old != _SUBMODULE:
            continue
        inner = trees.subtree(files, path)
        if inner != EMPTY:
            if strict and new == _SUBMODULE:
                hint = "check that commit out, run `git submodule update`, and try again."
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
    if tree_of_head(root, head) == snapshot:
        return snapshot
    options = "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all"
    rows = split(git(root, "status", *options))
    untracked = [row[3:] for row in rows if row.startswith("??")]
    # `status` is blind to edits under assume-unchanged and skip-worktree.
    flagged = [row for row in split(git(root, "ls-files", "-z", "-v")) if row[0] == "S" or row[0].islower()]
    # What a sparse checkout leaves out is in the snapshot as git has it.
    hidden = [row[2:] for row in flagged if row[0] not in "Ss" or lstat(f"{root}/{row[2:]}")]
    edited = [row[3:] for row in rows if not row.startswith("??")] + hidden
    changes: Changes = dict.fromkeys(without(edited + [path for path in untracked if path[-1] != "/"], excluded))
    for nested in [path for path in untracked if path[-1] == "/"]:
        changes |= {path: None for path, _ in trees.files(trees.subtree(snapshot, nested[:-1]), nested)}
    return trees.write(snapshot, changes | checked_out(trees, root, head, without(edited, excluded)))


def checked_out(trees: Trees, root: Path, commit: str, paths: list[str], env: Mapping[str, str] = {}) -> Changes:
    """Those of the paths that are files of the commit, as git would write them."""
    if not paths:
        return {}
    with tempfile.TemporaryDirectory(prefix="eventplan-commit-") as scratch:
        env = {**env, "GIT_INDEX_FILE": f"{scratch}/index"}
        git(root, *SCRATCH_INDEX, "read-tree", commit, env=env)
        present = sorted(set(paths).intersection(split(git(root, *SCRATCH_INDEX, "ls-files", "-z", env=env))))
        listing = os.fsencode("".join(f"{path}\0" for path in present))
        options = f"--prefix={scratch}/files/", "-z", "--stdin"
        git(root, *SCRATCH_INDEX, "checkout-index", *options, stdin=listing, env=env)
        written = {path: f"{scratch}/files/{path}" for path in present}
        stored = {path: store_file(trees, file, info) for path, file in written.items() if (info := lstat(file))}
        return {path: entry for path, entry in stored.items() if entry}


def submodule_changes(root: Path, old: str, new: str) -> dict[str, str]:
    """Each path that is or was a submodule and differs, with its line for `update-index --index-info`."""
    changes = {}
    for path, (old_mode, new_mode, _, name, _) in _differences(root, old, new):
        if _SUBMODULE in (old_mode, new_mode):
            changes[path] = f"{new_mode} {name}\t{path}\0"
    return changes


def tree_with(root: Path, commit: str, index_lines: Iterable[str]) -> str:
    with tempfile.TemporaryDirectory(prefix="eventplan-commit-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(root, *SCRATCH_INDEX, "read-tree", commit, env=env)
        lines = os.fsencode("".join(index_lines))
        git(root, *SCRATCH_INDEX, "update-index", "-z", "--index-info", stdin=lines, env=env)
        return git(root, *SCRATCH_INDEX, "write-tree", env=env).decode().strip()
