"""Following text from a file that is gone into the files that gained it, however it was reformatted on the way."""

import re
from collections.abc import Container, Iterable, Iterator

from eventplan.domain.candidates import Revision
from eventplan.domain.ids import Diff, TreeId
from eventplan.vcs.trees import Trees


def _gained(trees: Trees, old: str | None, new: str | None) -> set[bytes]:
    before, after = (
        set(re.findall(rb"[\w\x80-\xff]+", trees.read(entry))) if entry and not trees.is_huge(entry) else set()
        for entry in (old, new)
    )
    return after - before


def heirs(trees: Trees, gone: Iterable[tuple[str | None, str | None]], diff: Diff) -> Iterator[str]:
    """The paths of `diff` that gained at least half of what one of `gone` held.

    Each of `gone` is a pair of versions, and only the words that the second adds to the first are followed.
    """
    wanted = [words for pair in gone if (words := _gained(trees, *pair))]
    if not wanted:
        return
    for path, pair in diff.items():
        gained = _gained(trees, *pair)
        if any(2 * len(words & gained) >= len(words) for words in wanted):
            yield path


def without(trees: Trees, change: Revision, paths: Container[str]) -> TreeId:
    """A change's tree, with these files left as they were."""
    return trees.write(change.tree, {path: old for path, (old, _) in trees.diff(*change).items() if path in paths})
