"""A sandbox's own git repository. It borrows the user's history, and has no way to write to it."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eventplan.trees.collisions import commit_object
from eventplan.trees.disk import remove
from eventplan.trees.git import git, run_git, split
from eventplan.trees.objects import Objects
from eventplan.trees.trees import Trees

# Trees hold the files as they are on disk, so git must not convert them a second time.
_RAW = "* -text -eol -filter -ident -working-tree-encoding\n"
_KEPT_INDEXES = 8


@dataclass(frozen=True)
class History:
    """What a sandbox's repository takes from the user's."""

    name: str = "eventplan"
    email: str = "eventplan@localhost"
    excludes: str = ""
    objects: str | None = None
    head: str | None = None
    head_tree: str | None = None
    branch: str = "refs/heads/eventplan"
    refs: bytes = b""
    shallow: bytes = b""

    @classmethod
    def of(cls, root: Path) -> Self:
        keys = r"^(user\.(name|email)|core\.excludesfile)$"
        config = dict(
            row.partition("\n")[::2] for row in split(run_git(root, "config", "-z", "--get-regexp", keys).stdout)
        )
        asked = ["--path-format=absolute", "--git-common-dir", "--show-object-format", "--revs-only"]
        answer = run_git(root, "rev-parse", *asked, "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD").stdout
        common, algorithm, *head = os.fsdecode(answer).splitlines()
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        ignores = root / Path(config.get("core.excludesfile", default)).expanduser(), Path(common, "info", "exclude")
        excludes = "".join(f"{os.fsdecode(_read(path))}\n" for path in ignores)
        who = config.get("user.name", cls.name), config.get("user.email", cls.email)
        if algorithm != "sha1" or len(head) < 3:
            return cls(*who, excludes)
        kinds = "refs/heads", "refs/tags", "refs/remotes"
        refs = git(root, "for-each-ref", "--format=%(objectname) %(refname)", *kinds)
        branch = head[2] if head[2].startswith("refs/heads/") else "HEAD"
        return cls(*who, excludes, f"{common}/objects", head[0], head[1], branch, refs, _read(Path(common, "shallow")))


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ") + '"'


class Repositories:
    """Makes a `.git` whose HEAD is the tree that a subplan starts from, so `git diff` shows its own work alone."""

    def __init__(self, trees: Trees, history: History, indexes: Path) -> None:
        self._trees, self._history, self._indexes = trees, history, indexes
        self._mutex = threading.Lock()

    def create(self, folder: Path, tree: str, alternates: list[str]) -> None:
        history = self._history
        remove(folder)
        for name in ("objects/info", "refs", "info"):
            os.makedirs(f"{folder}/{name}")
        head = history.head
        if head is None or tree != history.head_tree:
            objects = Objects(folder, durable=False)
            head = objects.put("commit", commit_object(tree, head, "The files that this subplan started from"))
            objects.flush()
        files = {
            "HEAD": head if history.branch == "HEAD" else f"ref: {history.branch}",
            "objects/info/alternates": "\n".join(alternates),
            "info/attributes": _RAW,
            "info/exclude": history.excludes,
            "config": f"[core]\nrepositoryformatversion = 0\nhooksPath = {os.devnull}\nfsmonitor = false\n"
            f"[user]\nname = {_quoted(history.name)}\nemail = {_quoted(history.email)}\n"
            "[gc]\nauto = 0\n[maintenance]\nauto = false\n[commit]\ngpgSign = false",
        }
        if history.branch != "HEAD":
            os.makedirs((folder / history.branch).parent)
            files[history.branch] = head
        written = {name: os.fsencode(f"{text}\n") for name, text in files.items()}
        for name, content in (written | {"packed-refs": history.refs, "shallow": history.shallow}).items():
            if content:
                with open(f"{folder}/{name}", "wb", buffering=0) as file:
                    file.write(content)
        self._link_index(tree, folder / "index")

    def _link_index(self, tree: str, target: Path) -> None:
        """git replaces an index and never writes in place, so sandboxes of one tree can share one file."""
        repository = self._trees.objects.repository
        assert repository is not None
        with self._mutex:
            with suppress(FileNotFoundError):
                return os.link(self._indexes / f"{tree}.index", target)
            self._trees.objects.flush()
            git(
                target.parent,
                f"--git-dir={target.parent}",
                "read-tree",
                tree,
                env=self._reading(repository),
                hermetic=True,
            )
            with suppress(OSError):  # another run keeps the same folder
                for old in sorted(self._indexes.glob("*.index"), key=os.path.getmtime)[:-_KEPT_INDEXES]:
                    old.unlink()
                os.link(target, self._indexes / f"{tree}.index")

    @staticmethod
    def _reading(repository: Path) -> dict[str, str]:
        return {"GIT_OBJECT_DIRECTORY": str(repository / "objects")}
