"""Merging three versions of a list of children: who is who, and in what order they end."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

_WORD = re.compile(rb"[\w\x80-\xff]+")
_MAX_PAIRS = 100_000


class ClashError(Exception):
    """The two sides cannot both be had."""


class RivalsError(ClashError):
    """Both added one name, with different contents. No merge of the lines around it may settle that."""


@dataclass(slots=True, eq=False)
class Item:
    """A child, with the layout and the comments that go with it. They stand in the order of these fields."""

    kind: str
    space: bytes
    comments: bytes
    body: bytes
    comma: bool = False
    tail: bytes = b""
    name: bytes | None = None
    # It has a name, and yet its place among its siblings has a meaning.
    ordered: bool = False
    # For one with no name: what tells it from its siblings, such as its role in its parent.
    role: Hashable = None
    # It does nothing, so it may stand beside whatever the other side inserts.
    inert: bool = False
    repeatable: bool = False
    # Where two that have one are added at one place, the lower comes first.
    rank: tuple[int, ...] | None = None
    node: "Node | None" = None

    @property
    def is_free(self) -> bool:
        return self.inert or (self.name is not None and not self.ordered)


class Row(NamedTuple):
    base: Item | None
    ours: Item | None
    theirs: Item | None


@dataclass
class _Side:
    items: Sequence[Item]
    # For each item: its place in the base, or else something that stands for what was added.
    ids: list[Hashable] = field(default_factory=list)
    # For each that was added: the places in the base that it stands instead of, and those on either side.
    replaces: dict[Hashable, range] = field(default_factory=dict)


def _opcodes(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[str, int, int, int, int]]:
    """difflib's, which take quadratic time on a list that repeats itself. So equal ends are cut off first."""
    head = next(
        (n for n, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), min(len(old), len(new))
    )
    ends = enumerate(zip(reversed(old[head:]), reversed(new[head:]), strict=False))
    tail = next((n for n, pair in ends if pair[0] != pair[1]), min(len(old), len(new)) - head)
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    counts = Counter(middles[1])
    found = SequenceMatcher(None, *middles, autojunk=sum(counts[one] for one in middles[0]) > _MAX_PAIRS).get_opcodes()
    shifted = [(tag, i1 + head, i2 + head, j1 + head, j2 + head) for tag, i1, i2, j1, j2 in found]
    return [("equal", 0, head, 0, head), *shifted, ("equal", len(old) - tail, len(old), len(new) - tail, len(new))]


def _edited(old: list[Item], new: list[Item]) -> Iterator[tuple[int, int]]:
    """Pairs from a run that was replaced, in order. How alike two look counts for nothing."""
    if len(old) == len(new) == 1 and old[0].kind == new[0].kind and old[0].name is new[0].name is None:
        yield 0, 0
        return
    places = {item.role: number for number, item in enumerate(new) if item.role and item.name is None}
    last = -1
    for number, item in enumerate(old):
        if item.name is None and places.get(item.role, -1) > last:
            last = places[item.role]
            yield number, last


def _matched(base: Sequence[Item], items: Sequence[Item], repeated: set[bytes]) -> _Side:
    def mark(item: Item) -> Hashable:
        return item.body if item.name is None or item.name in repeated else (item.name,)

    places = {mark(item): place for place, item in enumerate(base) if item.name and item.name not in repeated}
    found: dict[int, int] = {n: places[mark(item)] for n, item in enumerate(items) if mark(item) in places}
    taken = set(found.values())
    for tag, i1, i2, j1, j2 in _opcodes([*map(mark, base)], [*map(mark, items)]):
        old = [i for i in range(i1, i2) if i not in taken]
        new = [j for j in range(j1, j2) if j not in found]
        if tag == "equal":
            found.update((j, i) for i, j in zip(range(i1, i2), range(j1, j2), strict=True) if i not in taken)
        else:
            found.update((new[j], old[i]) for i, j in _edited([base[i] for i in old], [items[j] for j in new]))
    side = _Side(items)
    kept = [*sorted(found.values()), len(base)]
    last = -1
    seen = Counter[Hashable]()
    for number, item in enumerate(items):
        if number in found:
            side.ids.append(last := found[number])
            continue
        # The same addition by both is one, wherever each put it; but a statement only if both put it at one place.
        what = (item.kind, item.body if item.repeatable else mark(item), None if item.name else last)
        seen[what] += 1
        side.ids.append(added := (what, seen[what]))
        side.replaces[added] = range(last + 1, kept[bisect(kept, last)])
    return side


def _require_apart(base: Sequence[Item], side: _Side, other: _Side) -> None:
    """What one side did must not rest on something that the other removed."""
    theirs = dict(zip(other.ids, other.items, strict=True))
    refilled = {place for added in other.replaces.keys() - side.replaces.keys() for place in other.replaces[added]}
    for identity, item in zip(side.ids, side.items, strict=True):
        if identity in theirs:
            continue
        if isinstance(identity, int):
            old = base[identity]
            if (item.comments.split(), item.body, item.tail) != (old.comments.split(), old.body, old.tail):
                raise ClashError
            continue
        gone = side.replaces[identity]
        if item.repeatable and refilled.isdisjoint(gone):
            continue
        near = gone if item.is_free else range(max(gone.start - 1, 0), min(gone.stop + 1, len(base)))
        if any(place not in theirs for place in near):
            raise ClashError


def _runs(side: _Side, common: set[Hashable]) -> dict[Hashable, list[Item]]:
    """What a side alone added, by the common item that it follows."""
    runs: dict[Hashable, list[Item]] = {}
    anchor: Hashable = None
    for identity, item in zip(side.ids, side.items, strict=True):
        if identity in common:
            anchor = identity
        elif not isinstance(identity, int):
            runs.setdefault(anchor, []).append(item)
    return runs


def _is_statement(item: Item) -> bool:
    return not (item.name or item.inert) and bool(_WORD.search(item.body))


def _has_a_heading(run: list[Item]) -> bool:
    is_short = not any(b"\n" in item.body or b"{" in item.body for item in run)
    return is_short and any(item.inert or item.comments for item in run)


def _interleaved(ours: list[Item], theirs: list[Item]) -> list[Row]:
    rows = [*(Row(None, item, None) for item in ours), *(Row(None, None, item) for item in theirs)]
    if not (ours and theirs):
        return rows
    both = [*ours, *theirs]
    first = rows[: len(ours)]
    second = rows[len(ours) :]
    if not all(any(item.name for item in run) and all(item.is_free for item in run) for run in (ours, theirs)):
        raise ClashError
    if ours[0].rank and theirs[0].rank:
        return [row for _, row in sorted(zip(both, rows, strict=True), key=lambda pair: pair[0].rank or (1,))]
    # A comment above a short entry may head a group, which the other side's entries are not to join.
    if _has_a_heading(ours) != _has_a_heading(theirs) and len({item.repeatable for item in both}) == 1:
        return rows if _has_a_heading(theirs) else [*second, *first]
    # Imports come before what uses them. Short entries are most often kept sorted.
    if all(item.name and b"\n" not in item.body and item.kind == both[0].kind for item in both) and all(
        [item.body.lower() for item in run] == sorted(item.body.lower() for item in run) for run in (ours, theirs)
    ):
        return [row for _, row in sorted(zip(both, rows, strict=True), key=lambda pair: pair[0].body.lower())]
    leading = [next((n for n, item in enumerate(run) if not item.repeatable), len(run)) for run in (ours, theirs)]
    return [*first[: leading[0]], *second[: leading[1]], *first[leading[0] :], *second[leading[1] :]]


def align(base: Sequence[Item], ours: Sequence[Item], theirs: Sequence[Item]) -> list[Row]:
    """The children of the result, in order, each with its versions."""
    counts = (Counter(item.name for item in items if item.name) for items in (base, ours, theirs))
    repeated = {name for count in counts for name, number in count.items() if number > 1}
    one = _matched(base, ours, repeated)
    other = _matched(base, theirs, repeated)
    _require_apart(base, one, other)
    _require_apart(base, other, one)
    by_id = [dict(zip(side.ids, side.items, strict=True)) for side in (one, other)]
    common = by_id[0].keys() & by_id[1].keys()
    orders = [[identity for identity in side.ids if identity in common] for side in (one, other)]
    old = [[identity for identity in order if isinstance(identity, int)] for order in orders]
    moved = [order != sorted(order) for order in old]
    if all(moved) and old[0] != old[1]:
        raise ClashError
    runs = _runs(one, common), _runs(other, common)
    # What both added, but at different places, may have been meant once.
    added = [{item.body for run in side.values() for item in run if _is_statement(item)} for side in runs]
    if added[0] & added[1]:
        raise ClashError
    # A statement that one side added cannot be placed among what the other has moved about.
    if orders[0] != orders[1] and not all(i.is_free for run in runs[0 if moved[1] else 1].values() for i in run):
        raise ClashError
    rows = _interleaved(runs[0].get(None, []), runs[1].get(None, []))
    for identity in orders[moved[1]]:
        rows.append(Row(base[identity] if isinstance(identity, int) else None, by_id[0][identity], by_id[1][identity]))
        rows += _interleaved(runs[0].get(identity, []), runs[1].get(identity, []))
    return rows


def require_nothing_doubled(*result_and_sides: Sequence[Item]) -> None:
    result, ours, theirs = (Counter(item.name for item in items if item.name) for items in result_and_sides)
    if any(times > max(ours[name], theirs[name], 1) for name, times in result.items()):
        raise ClashError


def _fuller(one: list[bytes], other: list[bytes], replaced: int) -> list[bytes]:
    """Of two edits to the same lines, the one that is the other and more, unless that other also removed some."""
    short, long = sorted((one, other), key=len)
    if short == long or (len(short) >= replaced and short in (long[: len(short)], long[-len(short) :])):
        return long
    raise ClashError


def merge_text(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """By lines. As in git, edits that touch each other clash."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if base == ours else ours
    lines = base.splitlines(keepends=True)
    edits = dict[tuple[int, int], list[bytes]]()
    for side in (ours.splitlines(keepends=True), theirs.splitlines(keepends=True)):
        for tag, i1, i2, j1, j2 in _opcodes(lines, side):
            if tag != "equal":
                edits[i1, i2] = _fuller(side[j1:j2], edits.get((i1, i2), side[j1:j2]), i2 - i1)
    pieces = []
    done = -1
    for (start, end), new in sorted(edits.items()):
        if start <= done:
            raise ClashError
        pieces += [*lines[max(done, 0) : start], *new]
        done = end
    return b"".join([*pieces, *lines[max(done, 0) :]])
