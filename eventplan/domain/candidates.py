"""Results, and what comes of merging them."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from eventplan.domain.ids import BlobId, Changes, Diff, TreeId, Values
from eventplan.domain.work import Value

# Further resources lie in the project's tree under this folder, which no snapshot of the project includes.
RESOURCES = ".eventplan"


def split_path(path: str) -> tuple[str | None, str]:
    """The resource that a path of a plan's tree lies in, or None for the project, and the path within it."""
    if not path.startswith(f"{RESOURCES}/"):
        return None, path
    resource, _, inner = path.removeprefix(f"{RESOURCES}/").partition("/")
    return resource, inner


def display_path(path: str) -> str:
    """A path of a plan's tree as users see it: "RESOURCE:PATH" outside the project."""
    resource, inner = split_path(path)
    return f"{resource}:{inner}" if resource else path


def changeset_id(base: TreeId, tree: TreeId) -> str:
    return sha256(f"{base} {tree}".encode()).hexdigest()[:40]


class Origin(NamedTuple):
    """The files that a plan starts from, the commit that they were at, and that commit as it was checked out."""

    base: TreeId
    commit: str | None = None
    committed: TreeId | None = None


class Revision(NamedTuple):
    """One result: the tree that it started from, and the tree that it left."""

    base: TreeId
    tree: TreeId


class Kept(Value, frozen=True, kw_only=True):
    """The ignored files that a subplan passes on. `folder` is where it saw the project, as such files often say."""

    tree: TreeId
    paths: list[str]
    folder: str


class Standing(Value, frozen=True, kw_only=True):
    """How a rival did: its score if it passed, and how many files and lines it changed."""

    score: float | None
    files: int
    added: int
    removed: int


class Patch(Struct, frozen=True, gc=False):
    """A revision whose tree was never written."""

    base: TreeId
    diff: Diff


class Pending(Changes):
    """Changes that are not yet written as a tree, and the folders that they lie in."""

    def __init__(self, changes: Changes | None = None) -> None:
        self.folders: set[str] = set()
        self.add(changes or {})

    def add(self, changes: Changes) -> None:
        self.update(changes)
        for path in changes:
            folder = path.rpartition("/")[0]
            while folder and folder not in self.folders:
                self.folders.add(folder)
                folder = folder.rpartition("/")[0]


class Side(StrEnum):
    """Who wins a collision. With `EDIT`, both stay between markers for a person to choose."""

    OURS = "ours"
    THEIRS = "theirs"
    EDIT = "edit"


class Hunk(Value, frozen=True, kw_only=True):
    line: int
    ours: str
    theirs: str


class Collision(Value, frozen=True, kw_only=True):
    path: str
    kind: str
    hunks: list[Hunk] = []
    related: list[str] = []
    subplans: list[str] = []
    # Why a driver did not settle it.
    note: str | None = None


STRUCTURED = "structured"
REGENERATE = "regenerate"


class Outcome(Value, frozen=True, kw_only=True):
    """What a driver made of some paths: their `changes`, or else an `error`. `key` hashes all that it got."""

    key: str
    driver: str
    # For a command, the command.
    version: str
    paths: list[str]
    changes: Changes | None = None
    error: str | None = None
    output: BlobId | None = None


class Resolution(Value, frozen=True, kw_only=True):
    """How one merge's collisions were settled. `key` is a hash of their three sides.

    It is kept as a change to the merge in which our side wins, so it still fits when other lines of the files differ.
    """

    key: str
    side: Side
    before: Changes
    after: Changes


class Amending(StrEnum):
    COMMAND = "command"
    EDIT = "edit"
    PROMPT = "prompt"
    TAKE = "take"
    # On a pull request: someone's commits, and `[repair]`'s answer to a review or to red CI.
    PUSH = "push"
    REPAIR = "repair"


class Owed(StrEnum):
    """What an amended result must pass next, before it may merge."""

    CHECKS = "checks"
    REVIEW = "review"


class Amendment(Value, frozen=True, kw_only=True):
    """A person's correction of a result. It turned `before` into `tree`, and `text` is its command, prompt or rival."""

    how: Amending
    text: str | None
    before: TreeId
    tree: TreeId
    user: str
    at: str
    # Those that it gave anew.
    values: Values | None = None

    @property
    def revision(self) -> Revision:
        return Revision(self.before, self.tree)

    def describe(self) -> str:
        if self.how is Amending.PUSH:
            return f"by {self.user}, who pushed {self.text}"
        if self.how is Amending.REPAIR:
            return f"by a repair, for {self.text}"
        if self.how is Amending.TAKE:
            return f"by taking the rival {self.text}"
        return "in an editor" if self.how is Amending.EDIT else f"by the {self.how}: {self.text}"


class Candidate(NamedTuple):
    """A base, with changes already known to merge, and the revisions to merge onto it in order."""

    base: TreeId
    revisions: Sequence[Revision | Patch] = ()
    resolutions: Mapping[str, Resolution] = {}
    pending: Changes = {}


class Merge(Struct, gc=False):
    """One merge's outcome. `changes` is empty unless it is clean, a side was favoured, or a resolution settled it."""

    changes: Changes = {}
    conflicts: Sequence[Collision] = ()
    discarded: Sequence[Collision] = ()
    # Of the collisions, if there were any.
    key: str | None = None
    resolution: Resolution | None = None
    # The keys of the drivers' outcomes that it holds.
    driven: Sequence[str] = ()


class Evaluation(NamedTuple):
    """A candidate's tree, and each revision's merge. `stuck` is the first that conflicts, and so is not in the tree."""

    tree: TreeId
    merges: list[Merge]
    stuck: int | None

    @property
    def clean_tree(self) -> TreeId | None:
        return self.tree if self.stuck is None else None


def attribute(
    collisions: Sequence[Collision], earlier: Iterable[tuple[str, Changes | None]], name: str
) -> list[Collision]:
    """Add to each collision the subplans that it involves: earlier writers of its path, then `name`."""
    writers = [(other, changes) for other, changes in earlier if changes] if collisions else []

    def touches(changes: Changes, path: str) -> bool:
        return path in changes or any(f"{path}/".startswith(f"{p}/") or p.startswith(f"{path}/") for p in changes)

    def involved(collision: Collision) -> list[str]:
        paths = [collision.path, *collision.related]
        return [other for other, changes in writers if any(touches(changes, path) for path in paths)]

    return [replace(collision, subplans=[*involved(collision), name]) for collision in collisions]
