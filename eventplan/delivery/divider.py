"""Making the trees of a result's pieces."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from hashlib import sha256

from msgspec.structs import replace

from eventplan.delivery.codeowners import CodeOwners, read_codeowners
from eventplan.domain import events as ev
from eventplan.domain import splits
from eventplan.domain.candidates import Revision, display_path
from eventplan.domain.cutting import UNOWNED, Unit, by_folder, connected, cut
from eventplan.domain.errors import ValidationError
from eventplan.domain.folding.splits import as_merged
from eventplan.domain.ids import Changes, Diff, TreeId
from eventplan.domain.pieces import MAX_PIECES, Piece
from eventplan.domain.splits import PieceState
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.work import ForgeKind
from eventplan.vcs.moves import without
from eventplan.vcs.patches import renames
from eventplan.vcs.trees import Files, Trees, parents_of


class Divider:
    """For one result of a plan."""

    def __init__(self, trees: Trees, plan: PlanState) -> None:
        self._trees = trees
        self._plan = plan
        self.of = Revision(plan.base, plan.tree)

    @cached_property
    def _diff(self) -> Diff:
        return self._trees.diff(*self.of)

    @cached_property
    def _writers(self) -> dict[str, list[Subplan]]:
        found = defaultdict(list)
        for sub in self._plan.in_merge_order():
            for path in sub.changes or ():
                found[path].append(sub)
        return found

    def _ties(self) -> Iterator[tuple[str, str]]:
        """A rename's two names, and a file with those of the folder that takes or leaves its place."""
        diff = self._diff
        if any(old is None for old, _ in diff.values()) and any(new is None for _, new in diff.values()):
            yield from renames(self._trees, *self.of).items()
            yield from ((path, parent) for path in diff for parent in parents_of(path) if parent in diff)

    def _codeowners(self, forge: ForgeKind) -> CodeOwners | None:
        try:
            return read_codeowners(forge, Files(self._trees, self._plan.base))
        except ValidationError:
            if self._plan.settings.pull_request.split == "owner":
                raise
            return None

    def _by_subplan(self) -> Callable[[str], str]:
        """Subplans that write one file have one key. A repair or a person's commit goes with what it changes."""
        own = {path: [sub.name for sub in subs if not sub.is_added] for path, subs in self._writers.items()}
        groups = connected((sub.name for sub in self._plan.in_merge_order()), own.values())
        keys = {name: group[0] for group in groups for name in group}
        return lambda path: keys[(own[path] or [self._writers[path][0].name])[0]] if path in own else ""

    def _units(self, owners: dict[str, list[str]]) -> list[Unit]:
        groups = connected(self._diff, self._ties())
        match self._plan.settings.pull_request.split:
            case "owner":
                keys = [" ".join(_all_of(owners, paths)) or UNOWNED for paths in groups]
            case "folder":
                key_of = by_folder([*self._diff, *self._plan.split.landed_paths])
                keys = [key_of(self._lasting(paths)) for paths in groups]
            case "subplan":
                key_of = self._by_subplan()
                keys = [key_of(self._lasting(paths)) for paths in groups]
            case _:
                keys = [""] * len(groups)
        return list(map(Unit, groups, keys))

    def _lasting(self, paths: list[str]) -> str:
        return next((path for path in paths if self._diff[path][1]), paths[0])

    def _with_pins(self) -> tuple[list[Piece], dict[str, str]]:
        """Two pieces on which people have changed one file become one, or a push to one would undo the other's."""
        split = self._plan.split
        closed = {path: piece.name for piece in splits.having(split, PieceState.CLOSED) for path in piece.paths}
        kept = {name: one for name, one in split.pieces.items() if one.keys or name in closed.values()}
        pinned = []
        for name, change in split.pins:
            if name not in kept:
                continue
            for path in self._trees.diff(*change):
                # The file would bring along what its owners have refused.
                if closed.get(path, name) != name:
                    kept[name] = replace(kept[name], touches=sorted({*kept[name].touches, closed[path]}))
                else:
                    pinned.append((name, path))
        theirs = [one for one in splits.having(split, PieceState.OPEN) if split.deliveries[one.name].grows]
        holders = defaultdict(
            list, {path: [piece.name] for piece in theirs if piece.name in kept for path in piece.paths}
        )
        for name, path in pinned:
            holders[path].append(name)
        groups = connected(kept, holders.values())
        keepers = {name: group[0] for group in groups for name in group}
        pieces = [_joined([kept[name] for name in group]) for group in groups]
        return pieces, {path: keepers[name] for name, path in pinned}

    def divide(self, forge: ForgeKind) -> list[Piece]:
        split = self._plan.split
        codeowners = self._codeowners(forge) if self._diff else None
        owners = {path: codeowners.of(path) if codeowners else [] for path in self._diff}
        earlier, pins = self._with_pins()
        closed = {piece.name for piece in splits.having(split, PieceState.CLOSED)}
        limit = self._plan.settings.pull_request.max_files
        cuts = cut(self._units(owners), earlier, pins, closed, limit, split.names)
        if len(cuts) > MAX_PIECES:
            hint = "nothing was pushed. Raise max_files, or split in another way, and fork."
            raise ValidationError(f"that makes {len(cuts):,} pieces, past the limit of {MAX_PIECES:,}", hint)
        names = {one.name for one in cuts if one.paths}
        touches = {piece.name: piece.touches for piece in earlier}
        pieces = []
        for one in cuts:
            needs = [need for need in split.pieces[one.name].needs if need in names] if one.name in split.pieces else []
            piece = Piece(name=one.name, keys=one.keys, paths=sorted(one.paths), owners=_all_of(owners, one.paths))
            pieces.append(self._with_its_tree(replace(piece, needs=needs, touches=touches.get(one.name, []))))
        return pieces

    def _with_its_tree(self, piece: Piece) -> Piece:
        tree = self._trees.write(self.of.base, {path: self._diff[path][1] for path in piece.paths})
        change = sha256(ascii([(path, self._diff[path]) for path in piece.paths]).encode()).hexdigest()[:40]
        return replace(piece, base=self.of.base, tree=tree, change=change)

    def compose(self, pieces: list[Piece]) -> Piece:
        if len(pieces) == 1:
            return pieces[0]
        return self._with_its_tree(_joined(pieces))

    def view(self, name: str) -> PlanState:
        """The plan as if it had made only that piece, for its commits and its description."""
        plan = self._plan
        piece = plan.split.pieces[name]
        view = splits.seen_by(plan, name)
        changes: dict[str, Changes] = defaultdict(dict)
        for path in piece.paths:
            for sub in self._writers.get(path, ()):
                changes[sub.name][path] = (sub.changes or {})[path]
        view.subplans = {}
        for sub in (*map(plan.subplans.__getitem__, changes), *self._approvals):
            view.subplans[sub.name] = replace(sub, needs=[], dependents=[], parent=None, changes=changes.get(sub.name))
        view.amendments = {name: made for name, made in plan.amendments.items() if name in changes}
        if plan.summary:
            view.summary = replace(plan.summary, tree=piece.tree, changed=list(map(display_path, piece.paths)))
        return view

    @cached_property
    def _approvals(self) -> list[Subplan]:
        return [sub for sub in self._plan.in_merge_order() if sub.spec.approve is not None]


def _joined(pieces: list[Piece]) -> Piece:
    return Piece(
        name=pieces[0].name if pieces else "",
        keys=list(dict.fromkeys(key for piece in pieces for key in piece.keys)),
        paths=sorted(path for piece in pieces for path in piece.paths),
        owners=sorted({owner for piece in pieces for owner in piece.owners}),
        touches=sorted({name for piece in pieces for name in piece.touches} - {piece.name for piece in pieces}),
    )


def _all_of(owners: dict[str, list[str]], paths: Collection[str]) -> list[str]:
    return sorted({owner for path in paths for owner in owners[path]})


def narrowed(trees: Trees, plan: PlanState, names: list[str]) -> dict[str, ev.SubplanNarrowed]:
    """An amendment that was made after a piece's last push has not landed with it, and keeps its files."""
    shipments = {name: plan.split.deliveries[name].shipped for name in names}
    counts = {
        path: one.amendments if one else {}
        for name, one in shipments.items()
        for path in as_merged(plan.split, name).paths
    }

    def landed(sub: Subplan, change: Revision, number: int) -> set[str]:
        return {path for path in trees.diff(*change) if path in counts and counts[path].get(sub.name, 0) > number}

    found = {}
    for sub in plan.subplans.values():
        if sub.state is SubplanState.WITHDRAWN:
            continue
        amendments = []
        unlanded: set[str] = set()
        for number, one in enumerate(plan.amendments.get(sub.name, ())):
            amendments.append(without(trees, one.revision, landed(sub, one.revision, number)))
            unlanded.update(trees.diff(one.before, amendments[-1]))
        tree: TreeId | None = None
        if sub.revision:
            tree = without(
                trees, sub.revision, {path for path in trees.diff(*sub.revision) if path in counts} - unlanded
            )
        earlier = sub.revision and sub.revision.tree, [one.tree for one in plan.amendments.get(sub.name, ())]
        if (tree, amendments) != earlier:
            found[sub.name] = ev.SubplanNarrowed(tree=tree, amendments=amendments)
    return found
