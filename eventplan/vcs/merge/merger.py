"""The merge strategies. Paths that only one side changed are settled here; git gets those that collide."""

from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from eventplan.domain.candidates import (
    REGENERATE,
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
from eventplan.domain.ids import EMPTY, Changes, Diff, TreeId
from eventplan.domain.work import MergeStrategy, Regeneration
from eventplan.vcs.merge.drivers import Drivers
from eventplan.vcs.merge.folders import has_folder, may_be_renamed
from eventplan.vcs.merge.lines import Setting, Sides, merge_with_git
from eventplan.vcs.merge.pins import loses_a_pin
from eventplan.vcs.trees import Trees, parents_of

# It stands for the files of a folder that neither side touched, or git would take the folder for renamed.
_STAYS = ".eventplan-stays"


class NeedsGitError(Exception):
    """The merge cannot be done at once."""


class Merger:
    def __init__(
        self,
        trees: Trees,
        strategy: MergeStrategy = MergeStrategy.GIT_THREE_WAY,
        drivers: Drivers | None = None,
        *,
        at_once: bool = False,
        limited: bool = True,
    ) -> None:
        """`limited` is false only to redo the merge of a plan in which files of any size merged by lines."""
        self._trees = trees
        self._strategy = strategy
        self._at_once = at_once
        self._limited = limited
        self._drivers = drivers
        self._lately: deque[tuple[TreeId, list[Revision | Patch], TreeId]] = deque(maxlen=32)

    @property
    def regenerates(self) -> bool:
        return bool(self._drivers and self._drivers.rules)

    def using(self, strategy: MergeStrategy) -> "Merger":
        return Merger(self._trees, strategy, self._drivers, at_once=self._at_once)

    def evaluate(self, candidate: Candidate, past_conflicts: bool = False) -> Evaluation:
        """Compute a candidate's tree. It stops at a conflict, unless it is to leave that revision out and go on."""
        pending = Pending(candidate.pending)
        merges = []
        stuck = None
        for index, revision in enumerate(candidate.revisions):
            merges.append(merge := self.merge_revision(candidate.base, pending, revision, candidate.resolutions))
            if merge.conflicts and stuck is None:
                stuck = index
                if not past_conflicts:
                    break
            pending.add(merge.changes)
        return Evaluation(self._trees.write(candidate.base, pending), merges, stuck)

    def clean_tree(self, candidate: Candidate) -> TreeId | None:
        """As `evaluate` gives it, but carrying on from an earlier candidate that this one begins with.

        Otherwise each join in a deep plan would merge all its ancestors again.
        """
        revisions = [] if candidate.pending else list(candidate.revisions)
        if not revisions:
            return self.evaluate(candidate).clean_tree
        done = 0
        tree = candidate.base
        for base, earlier, result in reversed(self._lately.copy()):
            if len(earlier) > done and base == candidate.base and earlier == revisions[: len(earlier)]:
                done = len(earlier)
                tree = result
        evaluation = self.evaluate(Candidate(tree, revisions[done:], candidate.resolutions))
        # What a resolution or a driver settled may be settled otherwise next time.
        if evaluation.clean_tree and not any(
            one.resolution or one.driven or one.discarded for one in evaluation.merges
        ):
            self._lately.append((candidate.base, revisions, evaluation.tree))
        return evaluation.clean_tree

    def merge_revision(
        self,
        tree: TreeId,
        pending: Pending,
        revision: Revision | Patch,
        resolutions: Mapping[str, Resolution] = {},
        favor: Side | None = None,
    ) -> Merge:
        theirs, generated = self._apart(tree, pending, revision)
        merge = self.merge(tree, pending, revision.base, theirs, favor) if theirs else Merge()
        resolution = resolutions.get(merge.key or "") if merge.conflicts else None
        if resolution:
            reference = self.merge(tree, pending, revision.base, theirs, Side.OURS)
            merge = self._resolved(tree, pending, reference, resolution) or merge
        if merge.conflicts:
            return merge
        for rule, diff in generated:
            merge = self._regenerated(tree, pending, merge, rule, Patch(revision.base, diff), theirs)
            if merge.conflicts:
                break
        return merge

    def favouring(
        self, tree: TreeId, pending: Pending, revision: Revision, side: Side | None, sides: Mapping[str, Side] = {}
    ) -> Merge:
        """With its collisions settled as `sides` has them, and else for `side`. Nothing is regenerated yet."""
        return self.merge(tree, pending, revision.base, self._apart(tree, pending, revision)[0], side, sides)

    def taking(
        self,
        tree: TreeId,
        pending: Pending,
        revision: Revision,
        resolutions: Mapping[str, Resolution],
        sides: Mapping[str, Side] | None,
    ) -> Merge:
        """With a side chosen for some paths. If no other path collides, the merge holds the resolution."""
        if not sides:
            return self.merge_revision(tree, pending, revision, resolutions)
        if (settled := self.favouring(tree, pending, revision, None, sides)).conflicts:
            return settled
        return self.remember(tree, pending, revision, settled, [*sides.values()][-1])

    def _apart(
        self, tree: TreeId, pending: Pending, revision: Revision | Patch
    ) -> tuple[Diff, list[tuple[Regeneration, Diff]]]:
        """What is to be merged, and the files that both sides changed and that are made again instead."""
        theirs = revision.diff if isinstance(revision, Patch) else self._trees.diff(*revision)
        if not (self._drivers and self._drivers.rules):
            return theirs, []
        ours = _Ours(self._trees, tree, pending)
        rule_for = self._drivers.rule_for
        both = {
            path: rule_for(path)
            for path, (old, new) in theirs.items()
            if new and ours.file(path) not in (old, new, None)
        }
        rest = {path: pair for path, pair in theirs.items() if not both.get(path)}
        groups = [
            (rule, {p: theirs[p] for p in both if both[p] is rule})
            for rule in self._drivers.rules
            if rule in both.values()
        ]
        if groups and self._at_once:
            raise NeedsGitError
        # A change to the generated file alone, such as an upgrade within a range, would be lost with it.
        if groups and not rest and Merger(self._trees).merge(tree, pending, revision.base, theirs).conflicts:
            return theirs, []
        return rest, groups

    def _regenerated(
        self, tree: TreeId, pending: Pending, merge: Merge, rule: Regeneration, theirs: Patch, sources: Diff
    ) -> Merge:
        """`theirs` is their change to the generated files, and `sources` the rest of it."""
        assert self._drivers is not None
        trees = self._trees
        paths = list(theirs.diff)
        ours = _Ours(self._trees, tree, pending)
        # Tools keep what a lock file already pins, so they start from both sides' lines if git can join those.
        spliced = Merger(trees).merge(tree, pending, theirs.base, theirs.diff).changes
        seeds = [spliced, {}] if spliced else [{}]
        for seed in seeds:
            outcome = self._drivers.regenerated(rule, paths, trees.write(tree, pending | merge.changes | seed))
            error = outcome.error
            if outcome.changes is None:
                continue
            changes = {p: new for p, new in (merge.changes | seed | outcome.changes).items() if new != ours.file(p)}
            made = {path: (ours.file(path), changes.get(path, ours.file(path))) for path in paths}
            if not loses_a_pin(trees, self._drivers, rule, theirs, sources, made):
                return replace(merge, changes=changes, driven=[*merge.driven, outcome.key])
            error = f"`{rule.run}` would lose a change that was made in this file itself"
        failed = [Collision(path=path, kind=REGENERATE, note=error) for path in paths]
        if self._strategy not in (MergeStrategy.LAST_WINS, MergeStrategy.SEQUENTIAL_APPLY):
            return Merge(conflicts=failed)
        later = {path: new for path, (_, new) in theirs.diff.items()}
        return replace(merge, changes=merge.changes | later, discarded=[*merge.discarded, *failed])

    def _resolved(self, tree: TreeId, pending: Pending, reference: Merge, resolution: Resolution) -> Merge | None:
        before = self._trees.write(tree, pending | reference.changes)
        wanted = {path: (old, resolution.after[path]) for path, old in resolution.before.items()}
        settled = self.merge(before, Pending(), self._trees.write(before, resolution.before), wanted)
        if settled.conflicts:
            return None
        ours = _Ours(self._trees, tree, pending)
        changes = {path: new for path, new in (reference.changes | settled.changes).items() if new != ours.file(path)}
        return Merge(
            changes,
            [],
            [] if resolution.side is Side.EDIT else reference.discarded,
            reference.key,
            resolution,
            reference.driven,
        )

    def remember(self, tree: TreeId, pending: Pending, revision: Revision, settled: Merge, side: Side) -> Merge:
        """The merge that a user has settled, with the resolution that will settle it again."""
        reference = self.favouring(tree, pending, revision, Side.OURS)
        known = {}
        if reference.key:
            diff = self._trees.diff(
                *(self._trees.write(tree, pending | merge.changes) for merge in (reference, settled))
            )
            before, after = ({path: pair[index] for path, pair in diff.items()} for index in (0, 1))
            known = {reference.key: Resolution(key=reference.key, side=side, before=before, after=after)}
        return self.merge_revision(tree, pending, revision, known)

    def merge(
        self,
        tree: TreeId,
        pending: Pending,
        base: TreeId,
        theirs: Diff,
        favor: Side | None = None,
        taken: Mapping[str, Side] = {},
    ) -> Merge:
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
                if found and path not in collided:
                    collided.append(path)
        renames = (
            self._drivers.folder_renames if self._drivers and self._strategy is not MergeStrategy.LAST_WINS else "false"
        )
        moved = renames != "false" and (pending or tree != base)
        moved = moved and may_be_renamed(
            self._trees, base, theirs, ours.has_folder, lambda f: ours.has_touched(base, f)
        )
        if not (collided or moved):
            return Merge(changes)
        if self._strategy is MergeStrategy.LAST_WINS and favor is None:
            return _last_wins(ours, theirs, collided, blockers)
        if self._strategy is MergeStrategy.SEQUENTIAL_APPLY:
            favor = favor or Side.THEIRS
        if self._at_once:
            raise NeedsGitError
        paths = set(collided)
        if moved or blockers or any(None in (*theirs[path], ours.file(path)) for path in collided):
            # A file came or went, so git must see every addition and deletion to find the renames.
            ours_diff = self._trees.diff(base, self._trees.write(tree, pending))
            paths |= blockers | {path for diff in (theirs, ours_diff) for path, pair in diff.items() if None in pair}
        before = {path: self._trees.file(base, path) for path in paths}
        sides = Sides(
            before,
            {path: ours.file(path) for path in paths},
            {path: theirs[path][1] if path in theirs else before[path] for path in paths},
        )
        alone = {path: entry for path, entry in changes.items() if path not in paths}
        setting = Setting(
            ours.attributes(paths),
            lambda path: taken.get(path, favor),
            self._limited,
            renames if moved else "false",
            self._drivers,
            lambda: self._trees.write(tree, pending | alone),
        )
        if moved:
            self._mark_folders(sides, ours, base, theirs)
        merge = merge_with_git(self._trees, sides, setting)
        if not merge.conflicts:
            merge.changes = {
                path: new for path, new in merge.changes.items() if not path.endswith(f"/{_STAYS}")
            } | alone
        return merge

    def _mark_folders(self, sides: Sides, ours: "_Ours", base: TreeId, theirs: Diff) -> None:
        trees = self._trees
        after = {path: new for path, (_, new) in theirs.items()}
        for folder in {parent for path in sides.base for parent in parents_of(path)}:
            kept = ours.has_folder(folder) and has_folder(trees, base, after, folder)
            if kept and trees.subtree(base, folder) != EMPTY:
                for side in sides:
                    side[f"{folder}/{_STAYS}"] = trees.blob(b"")


class _Ours:
    def __init__(self, trees: Trees, tree: TreeId, pending: Pending) -> None:
        self._trees = trees
        self._tree = tree
        self._pending = pending

    def file(self, path: str) -> str | None:
        return self._pending[path] if path in self._pending else self._trees.file(self._tree, path)

    def has_folder(self, folder: str) -> bool:
        if folder not in self._pending.folders:
            return self._trees.subtree(self._tree, folder) != EMPTY
        return has_folder(self._trees, self._tree, self._pending, folder)

    def has_touched(self, base: TreeId, folder: str) -> bool:
        return folder in self._pending.folders or self._trees.subtree(self._tree, folder) != self._trees.subtree(
            base, folder
        )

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
