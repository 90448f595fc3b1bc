"""The white space and the commas between merged children."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from eventplan.vcs.merge.syntax.sequences import Item, Row


def present(row: Row) -> Item:
    item = row.ours or row.theirs
    assert item is not None
    return item


def line_end(text: bytes) -> bytes:
    return b"\r\n" if b"\r\n" in text else b"\n"


def spaces(rows: list[Row], versions: Sequence[Sequence[Item]], between: bytes) -> Iterator[bytes]:
    """What stands before each. Two that were neighbours on a side keep what was between them there."""
    before = [{after: earlier for earlier, after in pairwise([None, *items])} for items in versions]
    earlier = Row(None, None, None)
    for number, row in enumerate(rows):
        known = [
            item.space if item and before[n][item] is earlier[n] and (earlier[n] or not number) else None
            for n, item in enumerate(row)
        ]
        base, ours, theirs = known
        if ours is not None or theirs is not None:
            yield theirs if theirs is not None and ours in (None, base) else ours or b""
        else:
            yield _guessed(row, earlier, before, versions, between)
        earlier = row


def _guessed(
    row: Row,
    earlier: Row,
    before: list[dict[Item | None, Item | None]],
    versions: Sequence[Sequence[Item]],
    between: bytes,
) -> bytes:
    side = 1 if row.ours else 2
    if not any(earlier):
        return versions[side][0].space
    item = present(row)
    last = present(earlier)
    if item.name or item.inert:
        # As between two others of the same kinds; the widest, if a definition wants more room than an import.
        pairs = (pair for items in (versions[side], versions[3 - side]) for pair in pairwise(items))
        alike = [after.space for one, after in pairs if (one.kind, after.kind) == (last.kind, item.kind)]
        neighbour = before[side][item]
        was_first = neighbour is None or (neighbour.node is not None and not neighbour.node.is_named)
        if alike and (was_first or (neighbour and neighbour.kind != last.kind)):
            return max(set(alike), key=lambda space: (alike.count(space), space))
        if was_first and (b"\n" not in item.space or item.node is None):
            return between
    return item.space


def commas(rows: list[Row], versions: Sequence[Sequence[Item]]) -> list[bool]:
    """One after each element but the last, which has one if the last one had."""

    def is_element(item: Item) -> bool:
        return item.node is not None and item.node.is_named and not item.inert

    ends = [next((item.comma for item in reversed(items) if is_element(item)), False) for items in versions]
    elements = [number for number, row in enumerate(rows) if is_element(present(row))]
    wanted = [present(row).comma for row in rows]
    for number, following in pairwise(elements):
        # A keyword between two, as after the module of an import, takes the comma's place.
        wanted[number] = all(present(row).inert for row in rows[number + 1 : following])
    if elements:
        wanted[elements[-1]] = ends[2] if ends[0] == ends[1] else ends[1]
    return wanted
