"""Trees in memory, and the real merger on them."""

import copy

from eventplan.domain.candidates import Candidate
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.objects import Objects
from eventplan.vcs.trees import Trees

TREES = Trees(Objects(None))
_MERGES = {}


class RememberingMerger(Merger):
    """Examples repeat the same few collisions, and each costs a git process."""

    def merge(self, tree, pending, base, theirs, favor=None, taken=None):
        ours, taken = TREES.write(tree, pending), taken or {}
        sides = tuple((path, *pair, TREES.file(ours, path), taken.get(path)) for path, pair in theirs.items())
        if (key := (self._strategy, favor, sides)) not in _MERGES:
            _MERGES[key] = super().merge(tree, pending, base, theirs, favor, taken)
        return copy.deepcopy(_MERGES[key])


def appended(tree, path, line):
    before = TREES.read(entry) if (entry := TREES.file(tree, path)) else b""
    return TREES.write(tree, {path: TREES.blob(before + f"{line}\n".encode())})


def words_in(tree):
    return {path: TREES.read(entry).decode().split() for path, entry in TREES.files(tree)}


def onto(tree, change):
    """None if they collide."""
    return RememberingMerger(TREES).evaluate(Candidate(tree, [change])).clean_tree
