"""A change as a reviewer reads it: its files, their lines, and who wrote each."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from eventplan.domain.candidates import REGENERATE, STRUCTURED, Candidate, Revision, display_path
from eventplan.domain.ids import Entry, Record
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.vcs.comparing import Comparer, FileChange, Pair
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.patches import Hunk
from eventplan.vcs.trees import Trees, hash_of, mode_of
from eventplan.views.changeset import work_of
from eventplan.views.page.highlight import lines_of

MAX_SHOWN_BYTES = 20 << 20
_CONTEXT = 3


class Step(NamedTuple):
    """A file as a subplan's merge left it."""

    subplan: str
    entry: Entry | None


class Reviewed(NamedTuple):
    """`steps` lead from the file's `start` to its new side."""

    change: FileChange
    start: Entry | None
    steps: Sequence[Step]
    settled: str | None = None

    @property
    def pairs(self) -> Iterator[Pair]:
        return pairwise([self.start, *(step.entry for step in self.steps)])


class Review:
    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self.comparer = Comparer(trees)

    def of_subplan(self, plan: PlanState, sub: Subplan, attempt: int | None = None) -> list[Reviewed]:
        changes = self.comparer.files(*work_of(self._trees, plan, sub, attempt))
        return [Reviewed(change, change.old, [Step(sub.name, change.new)]) for change in changes]

    def of_plan(self, plan: PlanState, earlier: PlanState | None = None) -> list[Reviewed]:
        """With an `earlier` candidate, what has changed since then in the files that either of them touches."""
        trees = self._trees
        now = work_of(trees, plan, None)
        if earlier:
            then = work_of(trees, earlier, None)
            # What the base has gained since is no subplan's doing.
            carried = Merger(trees).clean_tree(Candidate(now.base, [then])) if then.base != now.base else None
            if carried:
                then = Revision(now.base, carried)
            paths = trees.diff(*now).keys() | trees.diff(*then).keys()
            now = Revision(trees.write(now.tree, {path: trees.file(then.tree, path) for path in paths}), now.tree)
        written: dict[str, list[tuple[int, Step]]] = {}
        for sub in plan.in_merge_order():
            for path, entry in (sub.changes or {}).items():
                written.setdefault(path, []).append((sub.turn.merged, Step(sub.name, entry)))
        settled = {path: driver for driver in (STRUCTURED, REGENERATE) for path in plan.settled_by(driver)}

        def reviewed(change: FileChange) -> Reviewed:
            # A rename is one step: the old name's removal is left out.
            before = written.get(change.old_path, []) if change.old_path != change.path else []
            steps = [*(one for one in before if one[1].entry), *written.get(change.path, [])]
            start = trees.file(plan.base, change.old_path) if earlier else change.old
            return Reviewed(
                change, start, [step for _, step in sorted(steps, key=lambda one: one[0])], settled.get(change.path)
            )

        return list(map(reviewed, self.comparer.files(*now)))

    def lines(self, file: Reviewed, highlight: bool = True, context: bool = True) -> Record:
        """`old` and `new` are lines by their number. With `context`, `new` is whole."""
        change = file.change
        trees = self._trees
        if not change.hunks:
            return {"hunks": []}
        if any(entry and trees.objects.size(hash_of(entry)) > MAX_SHOWN_BYTES for entry in (change.old, change.new)):
            return {"hunks": [], "note": "It is past 20 MiB. `eventplan diff --path` prints it."}
        texts = [
            trees.read(entry).decode(errors="backslashreplace") if entry else "" for entry in (change.old, change.new)
        ]
        old = lines_of(
            texts[0], change.old_path if highlight and any(hunk.old_count for hunk in change.hunks) else None
        )
        new = lines_of(texts[1], change.path if highlight else None)
        gone = (n for hunk in change.hunks for n in range(hunk.old_start, hunk.old_start + hunk.old_count))
        near = (n for _, _, start, count in change.hunks for n in range(start - _CONTEXT, start + count + _CONTEXT))
        return {
            "hunks": [
                [*hunk, names] for hunk, names in zip(change.hunks, self._authors(file, change.hunks), strict=True)
            ],
            "old": {n: old[n] for n in gone},
            "new": new if context else {n: new[n] for n in near if 0 <= n < len(new)},
            "lengths": [len(old), len(new)],
            "unended": [text[-1:] not in "\n" for text in texts],
        }

    def _authors(self, file: Reviewed, hunks: Sequence[Hunk]) -> list[list[str]]:
        """For each hunk, the subplans that wrote its new lines or removed its old ones."""
        names = list(dict.fromkeys(step.subplan for step in file.steps))
        from_base = file.start == file.change.old
        if len(names) < 2 and from_base:
            return [names for _ in hunks]
        self.comparer.learn(file.pairs)
        # Each line is its number in the base, or its writer's name. Lines past the last hunk so far are left out.
        lines: list[int | str] = []
        removers: dict[int | str, str] = {}
        listed = 0
        for step, pair in zip(file.steps, file.pairs, strict=True):
            for start, gone, _, come in reversed(self.comparer.hunks(pair) or ()):
                missing = max(start + gone - len(lines), 0)
                lines += range(listed, listed + missing)
                listed += missing
                removers |= dict.fromkeys(lines[start : start + gone], step.subplan)
                lines[start : start + gone] = [step.subplan] * come

        def authors(old: int, gone: int, new: int, come: int) -> list[str]:
            found = {*lines[new : new + come], *(removers.get(n) for n in range(old, old + gone) if from_base)}
            return [name for name in names if name in found] or (names if from_base else [])

        return [authors(*hunk) for hunk in hunks]


def summary(file: Reviewed) -> Record:
    """`id` changes with the contents, so a mark for what was seen lasts only as long as they do."""
    path, old_path, old, new, hunks = file.change
    modes = [entry and mode_of(entry) for entry in (old, new)]
    return {
        "id": "".join(hash_of(entry)[:10] if entry else "-" for entry in (old, new)) + (modes[1] or ""),
        "path": display_path(path),
        "from": display_path(old_path) if old_path != path else None,
        "modes": modes,
        "binary": hunks is None,
        "added": sum(hunk.new_count for hunk in hunks or ()),
        "removed": sum(hunk.old_count for hunk in hunks or ()),
        "subplans": list(dict.fromkeys(step.subplan for step in file.steps)),
        "settled": file.settled,
    }
