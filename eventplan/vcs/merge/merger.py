"""The four merge strategies. Paths that only one side changed are settled here; git gets those that collide."""

from collections.abc import Mapping

from eventplan.domain.candidates import (
    Candidate,
    Collision,
    Evaluation,
    Merge,
    Patch,
    Pending,
    Resolution,
    Revision,
    Side,
)
from eventplan.domain.ids import Changes, Diff, TreeId
from eventplan.domain.work import MergeStrategy
from eventplan.vcs.merge.lines import Sides, merge_with_git
from eventplan.vcs.trees import Trees, parents_of


class NeedsGitError(Exception):
    """The merge cannot be done at once."""


class Merger:
    def __init__(
        self,
        trees: Trees,
        strategy: MergeStrategy = MergeStrategy.GIT_THREE_WAY,
        *,
        at_once: bool = False,
        limited: bool = True,
    ) -> None:
        """`limited` is false only to redo a merge from a format 1 log, where files of any size merged by lines."""
        self._trees, self._strategy, self._at_once, self._limited = trees, strategy, at_once, limited

    def using(self, strategy: MergeStrategy) -> "Merger":
        return Merger(self._trees, strategy, at_once=self._at_once)

    def evaluate(self, candidate: Candidate, past_conflicts: bool = False) -> Evaluation:
        """Compute a candidate's tree. It stops at a conflict, unless it is to leave that revision out and go on."""
        pending, merges, stuck = Pending(candidate.pending), [], None
        for index, revision in enumerate(candidate.revisions):
            merges.append(merge := self.merge_revision(candidate.base, pending, revision, candidate.resolutions))
            if merge.conflicts and stuck is None:
                stuck = index
                if not past_conflicts:
                    break
            pending.add(merge.changes)
        return Evaluation(self._trees.write(candidate.base, pending), merges, stuck)

    def merge_revision(
        self,
        tree: TreeId,
        pending: Pending,
        revision: Revision | Patch,
        resolutions: Mapping[str, Resolution] = {},
        favor: Side | None = None,
    ) -> Merge:
        theirs = revision.diff if isinstance(revision, Patch) else self._trees.diff(*revision)
        merge = self.merge(tree, pending, revision.base, theirs, favor) if theirs else Merge()
        if merge.conflicts and (resolution := resolutions.get(merge.key or "")):
            return (
                self._resolved(tree, pending, self.merge(tree, pending, revision.base, theirs, Side.OURS), resolution)
                or merge
            )
        return merge

    def _resolved(self, tree: TreeId, pending: Pending, reference: Merge, resolution: Resolution) -> Merge | None:
        before = self._trees.write(tree, pending | reference.changes)
        wanted = {path: (old, resolution.after[path]) for path, old in resolution.before.items()}
        settled = self.merge(before, Pending(), self._trees.write(before, resolution.before), wanted)
        if settled.conflicts:
            return None
        ours = _Ours(self._trees, tree, pending)
        changes = {path: new for path, new in (reference.changes | settled.changes).items() if new != ours.file(path)}
        return Merge(
            changes, [], [] if resolution.side is Side.EDIT else reference.discarded, reference.key, resolution
        )

    def remember(self, tree: TreeId, pending: Pending, revision: Revision, settled: Merge, side: Side) -> Merge:
        """Add to a merge that a user has settled the resolution that will settle it again."""
        reference = self.merge_revision(tree, pending, revision, favor=Side.OURS)
        if reference.key:
            diff = self._trees.diff(
                *(self._trees.write(tree, pending | merge.changes) for merge in (reference, settled))
            )
            before, after = ({path: pair[index] for path, pair in diff.items()} for index in (0, 1))
            settled.resolution = Resolution(key=reference.key, side=side, before=before, after=after)
        return settled

    def merge(self, tree: TreeId, pending: Pending, base: TreeId, theirs: Diff, favor: Side | None = None) -> Merge:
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
        if self._strategy is MergeStrategy.LAST_WINS and favor is None:
            return _last_wins(ours, theirs, collided, blockers)
        if self._strategy is MergeStrategy.SEQUENTIAL_APPLY:
            favor = favor or Side.THEIRS
        if self._at_once:
            raise NeedsGitError
        paths = set(collided)
        if blockers or any(None in (*theirs[path], ours.file(path)) for path in collided):
            # A file came or went, so git must see every addition and deletion to find the renames.
            ours_diff = self._trees.diff(base, self._trees.write(tree, pending))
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
    def __init__(self, trees: Trees, tree: TreeId, pending: Pending) -> None:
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
    discarded = [Collision(path=path, kind="file") for path in collided if path in changes]
    return Merge(changes, discarded=discarded)
