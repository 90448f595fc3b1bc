"""Committing files of the store as `git add` and `git commit` would, without touching the user's index or files."""

import os
import shlex
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

from eventplan.delivery.ownership import sealed
from eventplan.domain.errors import PlanError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.vcs.commits import SCRATCH_INDEX, checked_out
from eventplan.vcs.disk import remove, write_tree
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.trees import EXECUTABLE, FILE, Trees, mode_of, parents_of

_ANONYMOUS = {"NAME": "eventplan", "EMAIL": "eventplan@localhost"}


def _filter_settings(root: Path) -> list[str]:
    """Each clean filter, run in the checkout as git would. One that fails must not let its file through unfiltered."""
    rows = split(run_git(root, "config", "-z", "--get-regexp", r"^filter\..*\.(clean|process)$").stdout)
    # git reads % in a filter's command.
    enter = f"unset GIT_INDEX_FILE GIT_WORK_TREE; cd {shlex.quote(str(root)).replace('%', '%%')}"
    settings = []
    for key, command in dict(row.partition("\n")[::2] for row in rows).items():
        if command:
            prefix = enter if key.endswith("clean") else enter.replace("%%", "%")
            settings += [f"{key}={prefix} || exit; {command}", f"{key.rpartition('.')[0]}.required=true"]
    return settings


def may_convert(root: Path, paths: Collection[str]) -> bool:
    """Whether git might store or check out one of these files as other bytes than it is given."""
    if any(os.path.basename(path) == ".gitattributes" for path in paths):
        return True
    if run_git(root, "config", "--type=bool-or-str", "core.autocrlf").stdout.strip() not in (b"", b"false"):
        return True
    asked = "check-attr", "-z", "--stdin", "text", "eol", "crlf", "filter", "ident", "working-tree-encoding"
    rows = split(run_git(root, *asked, stdin=os.fsencode("".join(f"{path}\0" for path in paths))).stdout)
    return any(value not in ("unspecified", "unset") for value in rows[2::3])


class Staging:
    """Stages a scratch folder into a scratch index. `head` is the last commit so far."""

    def __init__(
        self, root: Path, trees: Trees, head: str | None, files: TreeId, result: tuple[TreeId, TreeId]
    ) -> None:
        """`files` is `head` as checked out. `result` is the plan's base and tree, whose attributes count."""
        self._root = root
        self._trees = trees
        self.head = head
        self._files = files
        self._result = result
        self._scratch = Path(tempfile.mkdtemp(prefix="eventplan-branch-"))
        self._folder = self._scratch / "files"

    def __enter__(self) -> Self:
        root = self._root
        self._folder.mkdir()
        self._env = {"GIT_DIR": os.fsdecode(git(root, "rev-parse", "--absolute-git-dir")).removesuffix("\n")}
        self._env |= {"GIT_WORK_TREE": str(self._folder), "GIT_INDEX_FILE": str(self._scratch / "index")}
        for role in ("AUTHOR", "COMMITTER"):
            if run_git(root, "var", f"GIT_{role}_IDENT").returncode:
                self._env |= {f"GIT_{role}_{key}": value for key, value in _ANONYMOUS.items()}
        settings = ["core.safecrlf=false", "core.ignoreStat=false", "core.ignoreCase=false", *_filter_settings(root)]
        self._signing = run_git(root, "config", "--type=bool", "commit.gpgSign").stdout.strip() == b"true"
        self._options = [*SCRATCH_INDEX, *(word for setting in settings for word in ("-c", setting))]
        self._git("read-tree", self.head or "--empty")
        self._tree = self._git("write-tree")
        return self

    def __exit__(self, *_: object) -> None:
        remove(self._scratch)

    def sign_off(self) -> str:
        return f"Signed-off-by: {self._git('var', 'GIT_COMMITTER_IDENT').rpartition('>')[0]}>"

    def _git(self, *arguments: str, stdin: bytes = b"", signing: bool = False) -> str:
        # A signing key's path may count from the checkout.
        folder = self._root if signing else self._folder
        done = run_git(folder, *self._options, *arguments, stdin=stdin, env=self._env, attended=signing)
        if done.returncode:
            hint = "no branch was made. `git add` or `git commit` would meet the same; mend that, then try again."
            raise PlanError(f"git cannot commit the result: {os.fsdecode(done.stderr).strip()}", hint)
        return os.fsdecode(done.stdout).strip()

    def _write_tree(self) -> str:
        # Or git would look for the object of every file in each changed folder, at each commit.
        return self._git("write-tree", "--missing-ok")

    def _update(self, paths: Iterable[str], *options: str) -> None:
        if listing := "".join(f"{path}\0" for path in paths):
            self._git("update-index", *options, "-z", "--stdin", stdin=os.fsencode(listing))

    def _attributes(self, path: str) -> bytes | None:
        """The plan's own version if it changed the file; else the user's, as `git add` would read it now."""
        before, after = (self._trees.file(tree, path) for tree in self._result)
        if before == after and (self._root / path).is_file():
            return (self._root / path).read_bytes()
        return self._trees.read(after) if after else None

    def as_checked_out(self, changes: Changes) -> Changes:
        """What a fresh clone would have, once git has cleaned and smudged these. The repository gains no object."""
        objects = git(self._root, "rev-parse", "--path-format=absolute", "--git-path", "objects")
        (self._scratch / "objects/info").mkdir(parents=True)
        (self._scratch / "objects/info/alternates").write_bytes(objects)
        self._env |= (env := {"GIT_OBJECT_DIRECTORY": str(self._scratch / "objects")})
        self._stage(changes)
        # Other attributes can change how any file is checked out.
        whole = any(os.path.basename(path) == ".gitattributes" for path in changes)
        paths = [path for path, _ in self._trees.files(self._files)] if whole else list(changes)
        return checked_out(self._trees, self._root, self._write_tree(), paths, env)

    def _stage(self, changes: Changes) -> None:
        trees = self._trees
        remove(self._folder)
        self._folder.mkdir()
        write_tree(trees, trees.write(EMPTY, changes), self._folder)
        for folder in {"", *(f"{parent}/" for path in changes for parent in parents_of(path))}:
            target = self._folder / folder / ".gitattributes"
            if target.parent.is_dir() and not target.parent.is_symlink() and not os.path.lexists(target):
                target.write_bytes(self._attributes(f"{folder}.gitattributes") or b"")
        present = {path: mode_of(entry) for path, entry in changes.items() if entry}
        self._update(changes.keys() - present.keys(), "--force-remove")
        self._update(present, "--add", "--replace")
        # Under core.fileMode=false git takes no mode from a file, but one that a subplan set is meant.
        before = {path: mode_of(entry) if (entry := trees.file(self._files, path)) else FILE for path in present}
        for mode, flag in ((EXECUTABLE, "--chmod=+x"), (FILE, "--chmod=-x")):
            self._update((path for path in present if present[path] == mode != before[path]), flag)
        self._files = trees.write(self._files, changes)

    def commit(self, changes: Changes, message: str) -> None:
        """Make a commit, unless git finds nothing changed."""
        self._stage(changes)
        earlier = self._tree
        self._tree = self._write_tree()
        if earlier != self._tree:
            self.head = self.commit_tree(self._tree, [self.head] if self.head else [], message)

    def commit_tree(self, tree: str, parents: list[str], message: str) -> str:
        options = [word for parent in parents for word in ("-p", parent)]
        if self._signing:
            options.append("-S")
        text = sealed(message.encode(errors="replace").decode(), tree, " ".join(parents)).encode()
        return self._git("commit-tree", tree, *options, stdin=text, signing=self._signing)
