"""A plan's result as a git branch, with one commit for each subplan. HEAD, the index and the files stay as they are."""

import os
import tempfile
from pathlib import Path

from eventplan.core.errors import PlanError, ValidationError
from eventplan.core.state import Changes, PlanState, split_path
from eventplan.core.status import describe_work, display_path
from eventplan.trees.disk import remove, write_tree
from eventplan.trees.git import git, run_git
from eventplan.trees.snapshot import is_checkout
from eventplan.trees.trees import EMPTY, Trees, parents_of

_ANONYMOUS = {"NAME": "eventplan", "EMAIL": "eventplan@localhost"}


def _text(output: bytes) -> str:
    return os.fsdecode(output).strip()


def _commit_of(root: Path, name: str) -> str | None:
    return _text(run_git(root, "rev-parse", "--verify", "--quiet", name).stdout) or None


def make_commits(root: Path, trees: Trees, plan: PlanState, branch: str) -> str:
    """Write the commits on top of HEAD, and return the last. No ref names them yet."""
    if not is_checkout(root):
        raise ValidationError("--branch needs a git checkout", "apply to the files instead.")
    if (
        branch.startswith("-")
        or branch == "HEAD"
        or run_git(root, "check-ref-format", f"refs/heads/{branch}").returncode
    ):
        raise ValidationError(f'"{branch}" cannot be a branch\'s name', "choose another.")
    if _commit_of(root, f"refs/heads/{branch}"):
        raise ValidationError(f'the branch "{branch}" already exists', "choose another name.")
    steps = [(sub.name, describe_work(sub.spec), sub.changes or {}) for sub in plan.in_merge_order()]
    if not steps:  # an injected actor did the work
        steps = [("execute", "", {path: new for path, (_, new) in trees.diff(plan.base, plan.tree).items()})]
    touched = {path: trees.file(plan.base, path) for _, _, changes in steps for path in changes}
    for path in touched:
        if split_path(path)[0] or any(is_checkout(root / parent) for parent in parents_of(path)):
            hint = "one branch cannot hold it; apply to the files instead."
            raise PlanError(f"the plan changes {display_path(path)}, which is in another repository or resource", hint)
    with tempfile.TemporaryDirectory(prefix="eventplan-branch-") as scratch:
        builder = _Builder(root, trees, Path(scratch))
        trailer = f"Eventplan-Plan: {plan.id}\n"
        # Otherwise the user's own edits to these files would be put down to a subplan.
        builder.commit(touched, f"Uncommitted edits that the plan started from\n\n{trailer}", only_if_changed=True)
        for name, work, changes in steps:
            subject = " ".join(f"{name}: {plan.created['name']}".split())
            body = "".join(f"    {line}\n" for line in work.splitlines())
            builder.commit(
                changes, f"{subject}\n\n{body}\n{trailer}Eventplan-Subplan: {name}\nEventplan-Head: {plan.head}\n"
            )
    assert builder.head is not None
    return builder.head


class _Builder:
    """Stages a scratch folder into a scratch index, so that filters and line endings work as in `git add`."""

    def __init__(self, root: Path, trees: Trees, scratch: Path) -> None:
        self._trees, self._folder = trees, scratch / "files"
        self._folder.mkdir()
        self._env = {"GIT_DIR": _text(git(root, "rev-parse", "--absolute-git-dir")), "GIT_WORK_TREE": str(self._folder)}
        self._env["GIT_INDEX_FILE"] = str(scratch / "index")
        for role in ("AUTHOR", "COMMITTER"):
            if run_git(root, "var", f"GIT_{role}_IDENT").returncode:
                self._env |= {f"GIT_{role}_{key}": value for key, value in _ANONYMOUS.items()}
        self._root = root
        self.head = _commit_of(root, "HEAD")
        self._git("read-tree", self.head or "--empty")
        self._tree = self._git("write-tree")

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        settings = ["core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false", "core.safecrlf=false"]
        options = [word for setting in settings for word in ("-c", setting)]
        return _text(git(self._folder, *options, *arguments, stdin=stdin, env=self._env))

    def commit(self, changes: Changes, message: str, only_if_changed: bool = False) -> None:
        remove(self._folder)
        self._folder.mkdir()
        write_tree(self._trees, self._trees.write(EMPTY, changes), self._folder)
        for folder in {"", *(parent for path in changes for parent in parents_of(path))}:
            source, target = self._root / folder / ".gitattributes", self._folder / folder / ".gitattributes"
            if source.is_file() and target.parent.is_dir() and not os.path.lexists(target):
                target.write_bytes(source.read_bytes())
        for options, present in ((["--force-remove"], False), (["--add", "--replace"], True)):
            paths = "".join(f"{path}\0" for path, entry in changes.items() if bool(entry) == present)
            self._git("update-index", *options, "-z", "--stdin", stdin=os.fsencode(paths))
        before, self._tree = self._tree, self._git("write-tree")
        if before != self._tree or not only_if_changed:
            parent = ["-p", self.head] if self.head else []
            self.head = self._git("commit-tree", self._tree, *parent, stdin=os.fsencode(message))


def create_branch(root: Path, branch: str, commit: str) -> str | None:
    """Point a new branch at a commit. Returns what went wrong, if anything did."""
    if _commit_of(root, f"refs/heads/{branch}") == commit:
        return None
    done = run_git(root, "update-ref", "-m", "eventplan apply", f"refs/heads/{branch}", commit, "")
    return f'cannot create the branch "{branch}": {_text(done.stderr)}' if done.returncode else None
