"""Trees of files. An entry is "MODE HASH", as in git. Work is in proportion to what differs, not to a tree's size."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import cast

from eventplan.domain.candidates import RESOURCES
from eventplan.domain.errors import StoreError, ValidationError
from eventplan.domain.ids import EMPTY, Changes, Diff, TreeId
from eventplan.vcs.objects import Objects

FILE = "100644"
EXECUTABLE = "100755"
LINK = "120000"
FOLDER = "40000"
MAX_FOLDER_DEPTH = 256
# Past this a file is never read whole: git needs several times its size in memory to compare it.
MAX_TEXT_BYTES = 100 << 20

_ROW = re.compile(rb"[0-7]+ [^\0]*\0.{20}", re.DOTALL)
# How many rows of folders' listings are kept at hand. One version of a folder shares most rows with the next.
_ROWS_KEPT = 1 << 15
_FEW_ROWS = 8


def is_folder(entry: str | None) -> bool:
    return entry is not None and entry[0] == "4"


def mode_of(entry: str) -> str:
    return entry[:-41]


def hash_of(entry: str) -> str:
    return entry[-40:]


def tree_of(folder: str) -> TreeId:
    return TreeId(folder[-40:])


def stand_in(entry: str) -> bytes:
    """What git is given for a huge file: a binary one, equal to another only if the two files are."""
    return b"\0" + hash_of(entry).encode()


def parents_of(path: str) -> Iterator[str]:
    """The folders above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def _is_safe(name: str) -> bool:
    return name not in ("", ".", "..") and name.lower() != ".git" and "/" not in name and "\0" not in name


def check_path(path: str) -> str:
    if not isinstance(path, str) or not all(map(_is_safe, path.split("/"))):
        raise ValidationError(f"{path!r} is not a path inside the project", 'write it like "src/app.py".')
    return path


def too_deep(path: str) -> ValidationError:
    message = f"{path[:60]}… is past the limit of {MAX_FOLDER_DEPTH} folders deep, or the system's longest path"
    return ValidationError(message, "flatten it, or ignore it in .gitignore.")


@lru_cache(maxsize=_ROWS_KEPT)
def _decoded(row: bytes) -> tuple[str, str]:
    mode, _, name = os.fsdecode(row[:-21]).partition(" ")
    # A tree may come from an import or a worker, and its names are joined onto real folders.
    return name if _is_safe(name) else "", f"{mode} {row[-20:].hex()}"


@lru_cache(maxsize=_ROWS_KEPT)
def _encoded(name: str, entry: str) -> tuple[bytes, bytes]:
    """What git sorts a row by, and the row. A folder sorts as if its name ended in a slash."""
    raw = os.fsencode(name)
    sort_key = raw + b"/" if is_folder(entry) else raw
    return sort_key, b"%s %s\0%s" % (mode_of(entry).encode(), raw, bytes.fromhex(hash_of(entry)))


class _Listing(dict[str, str]):
    """A folder's entries by name, in git's order, and the object that they were read from."""

    __slots__ = ("raw",)
    raw: bytes

    def replacing(self, edits: Changes) -> "_Listing | None":
        """With a few rows changed where they stand. None if it takes more than that."""
        raw = self.raw
        for name, entry in edits.items():
            if entry is None or name not in self or is_folder(entry) != is_folder(self[name]):
                return None
            # One row's bytes could also be the end of another's.
            if raw.count(row := _encoded(name, self[name])[1]) != 1:
                return None
            raw = raw.replace(row, _encoded(name, entry)[1])
        listing = _Listing(self)
        listing.update(cast(dict[str, str], edits))
        listing.raw = raw
        return listing


class _Listings(dict[TreeId, _Listing]):
    """The folders that were used lately. It is bounded by their rows, since one folder may have thousands."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._rows = 0
        self._older: dict[TreeId, _Listing] = {}

    def __missing__(self, tree: TreeId) -> _Listing:
        return self.keep(tree, self._older.get(tree) or self._read(tree))

    def keep(self, tree: TreeId, listing: _Listing) -> _Listing:
        if self._rows > 4 * _ROWS_KEPT and len(self) > 8:
            self._older = dict(self)
            self._rows = 0
            self.clear()
        self[tree] = listing
        self._rows += len(listing) + 4
        return listing

    def _read(self, tree: TreeId) -> _Listing:
        rows = _ROW.findall(raw := self._objects.get(tree) if tree != EMPTY else b"")
        listing = _Listing(map(_decoded, rows))
        if len(listing) < len(rows) or "" in listing:
            raise StoreError(f"tree {tree} holds a name that no project can have")
        listing.raw = raw
        return listing


class Trees:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._listings = _Listings(objects)
        self.entries: Callable[[TreeId], Mapping[str, str]] = self._listings.__getitem__

    def entry(self, tree: TreeId, path: str) -> str | None:
        *folders, name = path.split("/")
        for folder in folders:
            entry = self.entries(tree).get(folder)
            if entry is None or not is_folder(entry):
                return None
            tree = tree_of(entry)
        return self.entries(tree).get(name)

    def file(self, tree: TreeId, path: str) -> str | None:
        entry = self.entry(tree, path)
        return None if is_folder(entry) else entry

    def subtree(self, tree: TreeId, path: str) -> TreeId:
        entry = self.entry(tree, path)
        return tree_of(entry) if entry and is_folder(entry) else EMPTY

    def files(self, tree: TreeId, prefix: str = "") -> Iterator[tuple[str, str]]:
        for name, entry in self.entries(tree).items():
            if is_folder(entry):
                yield from self.files(tree_of(entry), f"{prefix}{name}/")
            else:
                yield prefix + name, entry

    def read(self, entry: str) -> bytes:
        return self.objects.get(hash_of(entry))

    def is_huge(self, entry: str | None) -> bool:
        """Whether it can only be compared by its hash. So it is for a file that an export left out."""
        if entry is None:
            return False
        return self.objects.is_withheld(hash_of(entry)) or self.objects.size(hash_of(entry)) > MAX_TEXT_BYTES

    def blob(self, content: bytes, mode: str = FILE) -> str:
        return f"{mode} {self.objects.put('blob', content)}"

    def diff(self, old: TreeId, new: TreeId, prefix: str = "") -> Diff:
        """Each file that differs, with its old and new entries."""
        found: Diff = {}
        if old == new:
            return found
        before = self.entries(old)
        after = self.entries(new)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            pair = before.get(name), after.get(name)
            if not (is_folder(pair[0]) or is_folder(pair[1])):
                found[prefix + name] = pair
                continue
            files = [None if is_folder(entry) else entry for entry in pair]
            if files[0] != files[1]:
                found[prefix + name] = files[0], files[1]
            folders = [tree_of(entry) if entry and is_folder(entry) else EMPTY for entry in pair]
            found |= self.diff(folders[0], folders[1], f"{prefix}{name}/")
        return found

    def write(self, tree: TreeId, changes: Changes) -> TreeId:
        """The tree with these changes. A folder that is left empty goes."""
        for path in changes:
            if path.count("/") > MAX_FOLDER_DEPTH:
                raise too_deep(path)
        return self._write(tree, changes)

    def _write(self, tree: TreeId, changes: Changes) -> TreeId:
        if not changes:
            return tree
        listing = self._listings[tree]
        edits: Changes = {}
        below: defaultdict[str, Changes] = defaultdict(dict)
        for path, entry in changes.items():
            name, _, rest = path.partition("/")
            if rest:
                below[name][rest] = entry
            elif entry is not None or not is_folder(listing.get(name)):
                edits[name] = entry
        for name, inner in below.items():
            if changes.get(name) is None:
                subtree = self._write(self.subtree(tree, name), inner)
                if subtree != EMPTY:
                    edits[name] = f"{FOLDER} {subtree}"
                elif is_folder(listing.get(name)):
                    edits[name] = None
        changed = listing.replacing(edits) if 0 < len(edits) <= _FEW_ROWS else None
        if changed:
            tree = TreeId(self.objects.put("tree", changed.raw))
            self._listings.keep(tree, changed)
            return tree
        return self._put({name: entry for name, entry in (listing | edits).items() if entry})

    def graft(self, tree: TreeId, name: str, subtree: TreeId) -> TreeId:
        """The tree with one of its top-level folders replaced."""
        wanted = None if subtree == EMPTY else f"{FOLDER} {subtree}"
        if self.entries(tree).get(name) == wanted:
            return tree
        entries = {key: entry for key, entry in self.entries(tree).items() if key != name}
        return self._put(entries | {name: wanted} if wanted else entries)

    def _put(self, entries: dict[str, str]) -> TreeId:
        rows = sorted(map(_encoded, entries, entries.values()))
        return TreeId(self.objects.put("tree", b"".join(map(itemgetter(1), rows)))) if rows else EMPTY

    def split(self, tree: TreeId, resource: str | None) -> TreeId:
        """One boundary's part of a plan's tree: a resource's, or with None the project's."""
        return self.subtree(tree, f"{RESOURCES}/{resource}") if resource else self.graft(tree, RESOURCES, EMPTY)

    def join(self, parts: Mapping[str | None, TreeId]) -> TreeId:
        resources = EMPTY
        for name, tree in parts.items():
            resources = self.graft(resources, name, tree) if name else resources
        return self.graft(parts[None], RESOURCES, resources)

    def reachable(self, tree: TreeId, seen: set[str]) -> Iterator[str]:
        """The objects under a tree, itself last, less those in `seen`, to which they are added."""
        if tree in seen or tree == EMPTY:
            return
        for entry in [entry for entry in self.entries(tree).values() if entry[-40:] not in seen]:
            if is_folder(entry):
                yield from self.reachable(tree_of(entry), seen)
            elif hash_of(entry) not in seen:
                seen.add(hash_of(entry))
                yield hash_of(entry)
        seen.add(tree)
        yield tree

    def added_objects(self, old: TreeId, new: TreeId) -> Iterator[str]:
        """What someone who has `old` needs in order to have `new`, each folder after its contents."""
        if new not in (old, EMPTY):
            for name, entry in self.entries(new).items() - self.entries(old).items():
                if is_folder(entry):
                    yield from self.added_objects(self.subtree(old, name), tree_of(entry))
                else:
                    yield hash_of(entry)
            yield new


class Files(Mapping[str, bytes]):
    """A tree as a mapping from path to content, read on demand."""

    def __init__(self, trees: Trees, tree: TreeId) -> None:
        self._trees = trees
        self._tree = tree

    def __getitem__(self, path: str) -> bytes:
        if (entry := self._trees.file(self._tree, path)) is None:
            raise KeyError(path)
        return self._trees.read(entry)

    def __iter__(self) -> Iterator[str]:
        return (path for path, _ in self._trees.files(self._tree))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
