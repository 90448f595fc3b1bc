"""The four merge strategies. Paths that only one side changed are settled here; git gets those that collide."""

from eventplan.domain.commands import Merge
from eventplan.domain.state import Changes, Pending, Record, Revision
from eventplan.vcs.merge.lines import Favor, Sides, merge_with_git
from eventplan.vcs.trees import Diff, Trees, parents_of


class Merger:
    def __init__(self, trees: Trees, strategy: str = "git_three_way", limited: bool = True) -> None:
        """`limited` is false only to redo a merge from a format 1 log, where files of any size merged by lines."""
        self._trees, self._strategy, self._limited = trees, strategy, limited

    def write(self, tree: str, pending: Changes) -> str:
        return self._trees.write(tree, pending)

    def merge_revision(self, tree: str, pending: Pending, revision: Revision, favor: Favor | None = None) -> Merge:
        if revision.base == revision.tree:
            return Merge()
        return self.merge(tree, pending, revision.base, self._trees.diff(revision.base, revision.tree), favor)

    def merge(self, tree: str, pending: Pending, base: str, theirs: Diff, favor: Favor | None = None) -> Merge:
        """Merge `theirs`, a change to `base`, into ours: `tree` with `pending` on top."""
        ours = _Ours(self._trees, tree, pending)
        changes: Changes = {}
        collided: list[str] = []
        blockers: set[str] = set()
        for path, (old, new) in theirs.items():
            current = ours.file(path)
            if current == old:
                changes[path] = new
            elif current != new or new is None:  # a deletion on both sides may be two different renames
                collided.append(path)
            if new is not None and current is None:
                found = [other for other in ours.in_the_way(path) if theirs.get(other, (0, 0))[1] is not None]
                blockers.update(found)
                collided += [path] if found and path not in collided else []
        if not collided:
            return Merge(changes)
        if self._strategy == "last_wins" and favor is None:
            return _last_wins(ours, theirs, collided, blockers)
        if self._strategy == "sequential_apply":
            favor = favor or "theirs"
        paths = set(collided)
        if blockers or any(None in (*theirs[path], ours.file(path)) for path in collided):
            # A file came or went, so git must see every addition and deletion to find the renames.
            ours_diff = self._trees.diff(base, self.write(tree, pending))
            paths |= blockers | {path for diff in (theirs, ours_diff) for path, pair in diff.items() if None in pair}
        before = {path: self._trees.file(base, path) for path in paths}
        sides = Sides(
            before,
            {path: ours.file(path) for path in paths},
            {path: theirs[path][1] if path in theirs else before[path] for path in paths},
        )
        merge = merge_with_git(self._trees, sides, ours.attributes(paths), favor, self._limited)
        if not merge.conflicts:
            merge.changes |= {path: entry for path, entry in changes.items() if path not in paths}
        return merge


class _Ours:
    def __init__(self, trees: Trees, tree: str, pending: Pending) -> None:
        self._trees, self._tree, self._pending = trees, tree, pending

    def file(self, path: str) -> str | None:
        return self._pending[path] if path in self._pending else self._trees.file(self._tree, path)

    def in_the_way(self, path: str) -> list[str]:
        """The files that a new file would displace: one where it needs a folder, or those in a folder of its name."""
        others = list(parents_of(path))
        others += [inner for inner, _ in self._trees.files(self._trees.subtree(self._tree, path), f"{path}/")]
        if path in self._pending.folders:
            others += [inner for inner in self._pending if inner.startswith(f"{path}/")]
        return [other for other in others if self.file(other)]

    def attributes(self, paths: set[str]) -> dict[str, bytes]:
        folders = {"", *(f"{parent}/" for path in paths for parent in parents_of(path))}
        entries = {f"{folder}.gitattributes": self.file(f"{folder}.gitattributes") for folder in folders}
        return {
            path: self._trees.read(entry) for path, entry in entries.items() if entry and not self._trees.is_huge(entry)
        }


def _last_wins(ours: _Ours, theirs: Diff, collided: list[str], blockers: set[str]) -> Merge:
    changes: Changes = dict.fromkeys(sorted(blockers))
    changes |= {path: new for path, (_, new) in theirs.items() if new != ours.file(path)}
    discarded: list[Record] = [
        {"path": path, "kind": "file", "hunks": [], "related": []} for path in collided if path in changes
    ]
    return Merge(changes, discarded=discarded)
