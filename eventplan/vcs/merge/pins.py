"""Whether making a generated file again has lost a change that no other file implies, such as a lock file's pin."""

from collections import Counter

from eventplan.domain.candidates import Patch
from eventplan.domain.ids import Diff, TreeId
from eventplan.domain.work import Regeneration
from eventplan.vcs.merge.drivers import Drivers
from eventplan.vcs.trees import Trees

Lines = Counter[bytes]


def _lines(trees: Trees, entry: str | None) -> Lines:
    if entry is None or trees.is_huge(entry):
        return Counter([(entry or "").encode()])
    # A list's last item has no comma until another follows it.
    return Counter(line.rstrip(b", \t") for line in trees.read(entry).splitlines() if line.strip())


def _holds(before: Lines, after: Lines, ours: Lines, merged: Lines) -> bool:
    """Whether the step from `before` to `after` is in the merged file. Our side may have made it too."""
    added = all(merged[line] >= after[line] for line in after - before)
    removed = all(merged[line] <= after[line] + max(ours[line] - before[line], 0) for line in before - after)
    return added and removed


def loses_a_pin(trees: Trees, drivers: Drivers, rule: Regeneration, theirs: Patch, sources: Diff, made: Diff) -> bool:
    """`made` has each generated file as our side had it, and as it was made again."""

    def generated_from(tree: TreeId, path: str) -> Lines | None:
        outcome = drivers.regenerated(rule, list(made), tree)
        if outcome.changes is None:
            return None
        return _lines(trees, outcome.changes.get(path, trees.file(tree, path)))

    for path, (old, new) in theirs.diff.items():
        base, wanted, ours, merged = (_lines(trees, entry) for entry in (old, new, *made[path]))
        if _holds(base, wanted, ours, merged):
            continue
        # What their other changes give by themselves, such as a checksum of the manifest, may well be replaced.
        unpinned = trees.write(theirs.base, {source: entry for source, (_, entry) in sources.items()})
        if not drivers.can_regenerate(rule, unpinned):
            return False  # a log from before this was asked
        implied = generated_from(unpinned, path) or base
        if _holds(implied, wanted, ours, merged):
            continue
        # Lines that differ at each run, such as a time, are no one's choice.
        again = generated_from(trees.write(unpinned, {path: new}), path) or wanted
        if again - wanted - implied:
            implied = implied & (base | again)
            wanted = wanted & again
        if not _holds(implied, wanted, ours, merged):
            return True
    return False
