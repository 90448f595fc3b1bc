"""A sandbox's own git repository. It has the user's history, refs and config, with no credential or way to write."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import TreeId
from eventplan.sandbox.filling.index import Index
from eventplan.sandbox.filling.mirror import mirror
from eventplan.sandbox.filling.twin import twin_of
from eventplan.vcs.commits import tree_of_head
from eventplan.vcs.credentials import is_credential, without_users
from eventplan.vcs.git import git, run_git, split
from eventplan.vcs.gitfolders import common_git_folder, plain_head
from eventplan.vcs.merge.lines import commit_object
from eventplan.vcs.objects import Objects
from eventplan.vcs.snapshot import PLAIN_EXCLUDES, is_checkout

# For files that are not the user's commit. The user's branch must stay where it is, for `git diff main`.
OWN_BRANCH = "eventplan-sandbox"
# Trees hold the files as they are on disk, so git must not convert them a second time.
_RAW = "* -text -eol -filter -ident -working-tree-encoding\n"
_NO_PUSH = "/dev/null/a-sandbox-cannot-push"
# These describe the user's own repository and checkout, or could lead a write there.
_NOT_COPIED = re.compile(r"core\.(repositoryformatversion|bare|worktree)|(extensions|include(if)?)\..*|.*\.pushurl")
_TURNED_OFF = {
    "core.hookspath": os.devnull,
    **dict.fromkeys(("core.fsmonitor", "core.splitindex", "core.sparsecheckout", "commit.gpgsign"), "false"),
}

Setting = tuple[str, str]


@dataclass(frozen=True)
class History:
    """What a sandbox's repository takes from the user's."""

    identity: tuple[Setting, ...] = (("user.name", "eventplan"), ("user.email", "eventplan@localhost"))
    excludes: str = ""
    attributes: str = ""
    config: tuple[Setting, ...] = ()
    objects: str | None = None
    head: str | None = None
    head_tree: str | None = None
    # `head` as it is checked out.
    head_files: TreeId | None = None
    # Where HEAD points when the files are `head_files`: a ref, or None for the commit itself.
    branch: str | None = f"refs/heads/{OWN_BRANCH}"
    refs: bytes = b""
    symbolic_refs: dict[str, str] = field(default_factory=dict)
    shallow: bytes = b""

    @classmethod
    def of(cls, root: Path, commit: str | None = None, files: TreeId | None = None, is_a_clone: bool = False) -> Self:
        """`commit` is where the plan started, and `files` is that commit as it was checked out.

        A campaign's clone has few refs, so their trees are listed with them. That spares asking for HEAD's.
        """
        scoped = _settings(root)
        effective = dict(setting for _, setting in scoped)
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        excludes = _text(root / Path(effective.get("core.excludesfile", default)).expanduser())
        common = common_git_folder(root) if is_checkout(root) else None
        if common is None:
            return cls(excludes=excludes + PLAIN_EXCLUDES)
        identity = tuple((key, effective.get(key, value)) for key, value in cls.identity)
        excludes += _text(common / "info/exclude")
        history = cls(identity, excludes, _text(common / "info/attributes"), _config(scoped))
        refs = _refs(root, with_trees=is_a_clone)
        algorithm, *now = _head(root, refs)
        if len(now) < 3:
            return history
        head, tree, branch = now
        if commit is not None and commit != head:
            then = run_git(root, "rev-parse", f"{commit}^{{tree}}")
            if then.returncode == 0:
                head = commit
                tree = then.stdout.decode().strip()
                branch = "HEAD"
        is_its_commit = head == commit
        if algorithm != "sha1":
            if (twin := twin_of(root, [head])) is None:
                return history
            common, names = twin
            head = names[head]
            tree = git(common, "rev-parse", f"{head}^{{tree}}").decode().strip()
            converted = {ref.name: ref.object for ref in _refs(common)}
            refs = [ref for ref in refs if ref.target or ref.name in converted]
            refs = [ref._replace(object=converted.get(ref.name, "")) for ref in refs]
        return replace(
            history,
            objects=f"{common}/objects",
            head=head,
            head_tree=tree,
            head_files=files if files and is_its_commit else TreeId(tree),
            branch=None if branch == "HEAD" else branch,
            refs=os.fsencode("".join(f"{ref.object} {ref.name}\n" for ref in refs if not ref.target)),
            symbolic_refs={ref.name: ref.target for ref in refs if ref.target},
            shallow=(common / "shallow").read_bytes() if (common / "shallow").is_file() else b"",
        )

    def portable(self) -> "History":
        """What can go to another machine: no path of this one, and no credential."""
        return History(self.identity, self.excludes, self.attributes)


class _Ref(NamedTuple):
    object: str
    name: str
    # If it is symbolic.
    target: str
    tree: str = ""


def _head(root: Path, refs: list[_Ref]) -> list[str]:
    """The repository's kind of hash, then HEAD's commit, tree and ref, if it has any."""
    if plain := plain_head(root):
        commit, branch = plain
        listed = next((ref.tree for ref in refs if ref.object == commit), None)
        with suppress(EventplanError):
            return ["sha1" if len(commit) == 40 else "sha256", commit, listed or tree_of_head(root, commit), branch]
    asked = "--show-object-format", "--revs-only", "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD"
    return os.fsdecode(run_git(root, "rev-parse", *asked).stdout).splitlines()


def _refs(folder: Path, with_trees: bool = False) -> list[_Ref]:
    fields = "%(objectname) %(refname) %(symref)"
    if with_trees:
        fields += " %(tree)"
    listed = git(folder, "for-each-ref", f"--format={fields}").splitlines()
    return [_Ref(*os.fsdecode(row).split(" ")) for row in listed if b" refs/stash " not in row]


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) + "\n" if path.is_file() else ""


def _settings(folder: Path) -> list[tuple[str, Setting]]:
    """Each with its scope."""
    fields = split(run_git(folder, "config", "-z", "--list", "--show-scope").stdout)
    rows = zip(fields[::2], (row.partition("\n") for row in fields[1::2]), strict=True)
    return [(scope, (key, value if has_value else "true")) for scope, (key, has_value, value) in rows]


def _config(scoped: list[tuple[str, Setting]]) -> tuple[Setting, ...]:
    """What git sees in the user's checkout and would not see elsewhere: its own config, and conditional includes."""
    own = [setting for _, setting in scoped]
    keys = dict(own)
    if any(key.startswith("includeif.") for key in keys):
        everywhere = [setting for _, setting in _settings(Path("/"))]
    else:
        everywhere = [setting for scope, setting in scoped if scope not in ("local", "worktree")]
    for setting in everywhere:
        if setting in own:
            own.remove(setting)
    remotes = [key.removesuffix(".url") for key in keys if re.fullmatch(r"remote\..+\.url", key)]
    copied = [(key, value) for key, value in own if not (_NOT_COPIED.fullmatch(key) or is_credential(key))]
    return (
        *((key, without_users(value)) for key, value in copied),
        *((f"{remote}.pushurl", _NO_PUSH) for remote in remotes),
        *((key, value) for key, value in _TURNED_OFF.items() if key in keys),
    )


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _config_text(history: History) -> str:
    defaults = ("core.repositoryformatversion", "0"), ("gc.auto", "0"), ("maintenance.auto", "false")
    tracking = f"branch.{(history.branch or '').removeprefix('refs/heads/')}."
    upstream = [(key.replace(tracking, f"branch.{OWN_BRANCH}."), v) for key, v in history.config if tracking in key]
    lines = []
    for key, value in (*defaults, *history.identity, *history.config, *upstream):
        section, _, rest = key.partition(".")
        middle, dot, name = rest.rpartition(".")
        lines.append(f"[{section}{' ' + _quoted(middle) if dot else ''}]\n{name} = {_quoted(value)}")
    return "\n".join(lines)


class Repositories:
    """Makes a `.git` whose HEAD is the tree that a subplan starts from, so `git diff` shows its own work alone."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._config = _config_text(history)

    def _commit_of(self, tree: TreeId, files: dict[str, bytes]) -> str:
        if self._history.head and tree == self._history.head_files:
            return self._history.head
        objects = Objects(None)
        name = objects.put(
            "commit", commit_object(tree, self._history.head, "The files that this subplan started from")
        )
        files[f"objects/{name[:2]}/{name[2:]}"] = objects.packed(name)
        return name

    def create(self, folder: str, tree: TreeId, base: TreeId, index: Index, alternates: list[str]) -> str:
        """Returns a commit that holds `base`."""
        history = self._history
        refs = {ref: f"ref: {target}" for ref, target in history.symbolic_refs.items()}
        if history.head_files not in (None, history.head_tree):
            # Or every file with a filter or with CRLF would differ from the user's branch.
            refs[f"refs/replace/{history.head_tree}"] = history.head_files or ""
        files = {"packed-refs": history.refs, "shallow": history.shallow, "index": index.encoded()}
        if (commit := self._commit_of(tree, files)) == history.head:
            refs["HEAD"] = f"ref: {history.branch}" if history.branch else commit
        else:
            refs |= {"HEAD": f"ref: refs/heads/{OWN_BRANCH}", f"refs/heads/{OWN_BRANCH}": commit}
        base_commit = self._commit_of(base, files)
        texts = {
            "objects/info/alternates": "\n".join(alternates),
            "info/attributes": history.attributes + _RAW,
            "info/exclude": history.excludes,
            "config": self._config,
        }
        files |= {name: os.fsencode(f"{text}\n") for name, text in (texts | refs).items()}
        mirror(folder, {name: content for name, content in files.items() if content}, ["refs/heads"])
        return base_commit
