"""Two trees as a list of changed files, each with its hunks as line numbers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eventplan.domain.ids import EMPTY, Entry, TreeId
from eventplan.vcs.patches import Hunk, hunks_in, in_store, renames
from eventplan.vcs.trees import FILE, Trees, hash_of

Pair = tuple[Entry | None, Entry | None]


class FileChange(NamedTuple):
    """Its hunks count lines from 0. A binary file has none, nor has one past the limit for text."""

    path: str
    old_path: str
    old: Entry | None
    new: Entry | None
    hunks: Sequence[Hunk] | None


def _start(line: int, length: int) -> int:
    # git names the line before an empty range, and the first line of any other.
    return line - 1 if length else line


def _hunks(patch: bytes) -> list[Hunk] | None:
    if b"\nBinary files " in patch:
        return None
    return [Hunk(_start(old, gone), gone, _start(new, come), come) for old, gone, new, come in hunks_in(patch)]


class Comparer:
    """It remembers what git said of each pair of contents, so that many small comparisons cost one process."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._known: dict[Pair, list[Hunk] | None] = {}

    def files(self, old: TreeId, new: TreeId) -> list[FileChange]:
        diff = self._trees.diff(old, new)
        sources = (
            renames(self._trees, old, new)
            if {0, 1} <= {pair.index(None) for pair in diff.values() if None in pair}
            else {}
        )
        moved = set(sources.values())
        pairs = {path: (diff[sources.get(path, path)][0], diff[path][1]) for path in sorted(diff) if path not in moved}
        self.learn(pairs.values())
        return [FileChange(path, sources.get(path, path), *pair, self._known[pair]) for path, pair in pairs.items()]

    def hunks(self, pair: Pair) -> list[Hunk] | None:
        self.learn([pair])
        return self._known[pair]

    def learn(self, pairs: Iterable[Pair]) -> None:
        trees = self._trees
        asked = []
        for pair in dict.fromkeys(pair for pair in pairs if pair not in self._known):
            if len({entry and hash_of(entry) for entry in pair}) == 1:
                self._known[pair] = []
            elif any(map(trees.is_huge, pair)):
                self._known[pair] = None
            else:
                asked.append(pair)
        if not asked:
            return
        # Numbered plain files, so that git prints exactly one part for each pair, in order.
        old, new = (
            trees.write(EMPTY, {f"{n:09}": entry and f"{FILE} {hash_of(entry)}" for n, entry in enumerate(side)})
            for side in zip(*asked, strict=True)
        )
        patches = in_store(trees, "diff-tree", "-p", "-U0", "--histogram", old, new).split(b"\ndiff --git ")
        self._known.update(zip(asked, map(_hunks, patches), strict=True))
