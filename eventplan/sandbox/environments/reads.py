"""What a `prepare` step read, and a mark of those things in any tree."""

import os
import posixpath
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

import msgspec

from eventplan.domain.ids import TreeId
from eventplan.sandbox.environments.layers import Layer
from eventplan.store.store import short_hash
from eventplan.vcs.trees import LINK, Trees, is_folder, mode_of, parents_of, tree_of
from eventplan.vcs.watch import Watcher

# The kernel keeps 16,384 events.
_DRAIN_SECONDS = 0.01


class Reads(msgspec.Struct, frozen=True):
    """Names are bytes, as they need not be UTF-8. Where nothing can be watched, only `inputs` and `earlier` count."""

    files: tuple[bytes, ...] = ()
    # The folders that it listed, and those of them of which it read every file, as a copy does.
    listed: tuple[bytes, ...] = ()
    copied: tuple[bytes, ...] = ()
    # It used what earlier steps left.
    earlier: bool = True
    # It read too fast to be followed.
    everything: bool = False


class Opened(set[str]):
    was_watched = is_complete = True


@contextmanager
def watching(root: Path) -> Iterator[Opened]:
    opened = Opened()
    done = threading.Event()
    folders = [""]
    for folder in folders:
        inner = (entry.name for entry in os.scandir(root / folder) if entry.is_dir(follow_symlinks=False))
        folders += [posixpath.join(folder, name) for name in inner if name != ".git"]

    def drain() -> None:
        paths = watcher.drain()
        opened.update(path.rstrip("/") for path in paths or ())
        opened.is_complete &= paths is not None

    def follow() -> None:
        while not done.wait(_DRAIN_SECONDS):
            drain()

    with closing(Watcher(str(root), reads=True)) as watcher:
        watcher.add(folders)
        opened.was_watched = watcher.is_working
        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield opened
        finally:
            done.set()
            thread.join()
            drain()


def reads_of(opened: Opened, trees: Trees, tree: TreeId, given: set[str], earlier: Sequence[Layer]) -> Reads:
    """`given` are the user's ignored files that it saw."""
    if not (opened.was_watched and opened.is_complete):
        return Reads(everything=opened.was_watched)
    left = {path for layer in earlier for path in layer.paths}
    files = [path for path in opened if path and (path in given or trees.file(tree, path))]
    listed = [path for path in opened if not path or is_folder(trees.entry(tree, path))]
    used = any(not left.isdisjoint([path, *parents_of(path)]) for path in opened)
    inside = {path: trees.entries(trees.subtree(tree, path)) for path in listed if path}
    copied = [path for path, names in inside.items() if all(f"{path}/{name}" in opened for name in names)]
    return Reads(_encoded(files), _encoded(listed), _encoded(copied), used)


def _encoded(paths: list[str]) -> tuple[bytes, ...]:
    return tuple(map(os.fsencode, sorted(paths)))


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1] or name


@lru_cache(maxsize=50_000)
def _names(trees: Trees, tree: TreeId, suffixes: frozenset[str]) -> str:
    """A mark of the paths under a folder that end so. Empty if there are none."""
    found = [
        (name, inner)
        for name, entry in sorted(trees.entries(tree).items())
        if (inner := _names(trees, tree_of(entry), suffixes) if is_folder(entry) else _suffix(name) in suffixes)
    ]
    return short_hash(ascii(found)) if found else ""


@lru_cache(maxsize=50_000)
def _links(trees: Trees, tree: TreeId) -> str:
    """A mark of all links under a folder. Only the file at the end of one is reported as opened."""
    found = []
    for name, entry in sorted(trees.entries(tree).items()):
        if is_folder(entry):
            found.append((name, _links(trees, tree_of(entry))))
        elif mode_of(entry) == LINK:
            found.append((name, entry))
    found = [pair for pair in found if pair[1]]
    return short_hash(ascii(found)) if found else ""


def _listing(trees: Trees, tree: TreeId, folder: str, read: set[str]) -> object:
    """Installers look through whole projects. A new file counts only if it is like one that was read there."""
    entries = trees.entries(inner := trees.subtree(tree, folder) if folder else tree)
    others = sorted(name for name, entry in entries.items() if is_folder(entry) or not read)
    return others, _names(trees, inner, frozenset(map(_suffix, read)))


def mark_of(reads: Reads, trees: Trees, tree: TreeId, ignored: Callable[[str], object]) -> object:
    """Equal for two trees if the step would read the same in both."""
    files = list(map(os.fsdecode, reads.files))
    by_folder = defaultdict(set)
    for path in files:
        by_folder[posixpath.dirname(path)].add(posixpath.basename(path))
    listings = [_listing(trees, tree, folder, by_folder[folder]) for folder in map(os.fsdecode, reads.listed)]
    listings += [sorted(trees.entries(trees.subtree(tree, os.fsdecode(folder)))) for folder in reads.copied]
    if files or listings:
        listings.append(_links(trees, tree))
    return [trees.file(tree, path) or ignored(path) for path in files], listings, reads.everything and tree
