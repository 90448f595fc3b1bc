"""Which piece each changed file goes to. A file stays in the piece that has it, so that its branch stays too."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, groupby, takewhile
from typing import NamedTuple

from eventplan.domain.pieces import Piece

UNOWNED = "unowned"
_NAME_CHARS = 50


class Unit(NamedTuple):
    """Files that are never parted, and what they are grouped by."""

    paths: list[str]
    key: str


@dataclass
class Cut:
    name: str
    keys: list[str]
    paths: list[str] = field(default_factory=list)


def connected(items: Iterable[str], ties: Iterable[Iterable[str]]) -> list[list[str]]:
    """The items in groups, in their order, with all that a tie names in one."""
    groups = {item: [item] for item in items}
    for tie in ties:
        distinct = {id(groups[item]): groups[item] for item in tie}
        largest = max(distinct.values(), key=len, default=[])
        for group in distinct.values():
            if group is not largest:
                largest += group
                groups.update(dict.fromkeys(group, largest))
    found = defaultdict(list)
    for item, group in groups.items():
        found[id(group)].append(item)
    return list(found.values())


def by_folder(paths: list[str]) -> Callable[[str], str]:
    """A file's key is the top folder that tells these apart, or the one that they share if it lies right in that."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    shared = list(takewhile(lambda names: len(set(names)) == 1, levels))
    return lambda path: "/".join(path.split("/")[:-1][: len(shared) + 1]) or "root"


def _within_folders(units: list[Unit], limit: int, depth: int) -> Iterator[list[Unit]]:
    """Each folder whole, if it is small enough."""
    if len(units) == 1 or sum(len(unit.paths) for unit in units) <= limit:
        yield units
        return
    for _, inside in groupby(units, lambda unit: unit.paths[0].split("/")[: depth + 1]):
        yield from _within_folders(list(inside), limit, depth + 1)


def _packed(units: list[Unit], limit: int | None) -> list[list[str]]:
    if limit is None:
        return [[path for unit in units for path in unit.paths]]
    parts: list[list[str]] = []
    for folder in _within_folders(sorted(units, key=lambda unit: unit.paths[0].split("/")), limit, 0):
        paths = [path for unit in folder for path in unit.paths]
        if not parts or len(parts[-1]) + len(paths) > limit:
            parts.append([])
        parts[-1] += paths
    return parts


def _names(key: str, is_numbered: bool, taken: set[str]) -> Iterator[str]:
    slug = re.sub(r"[^a-z0-9_]+", "-", key.lower()).strip("-")[:_NAME_CHARS].strip("-") or "part"
    for number in count(1):
        name = f"{slug}-{number}" if is_numbered or number > 1 else slug
        if name not in taken:
            taken.add(name)
            yield name


def cut(
    units: list[Unit],
    earlier: list[Piece],
    pins: Mapping[str, str],
    closed: set[str],
    limit: int | None,
    taken: set[str],
) -> list[Cut]:
    """`pins` give some paths their piece. A closed piece gets all further files of its keys, so they stay closed."""
    cuts = {piece.name: Cut(piece.name, piece.keys) for piece in earlier}
    homes = {path: piece.name for piece in earlier for path in piece.paths}
    homeless = defaultdict(list)
    for unit in units:
        named = [place[path] for place in (pins, homes) for path in unit.paths if place.get(path) in cuts]
        if named:
            cuts[named[0]].paths += unit.paths
        else:
            homeless[unit.key].append(unit)
    taken = set(taken)
    for key, new in sorted(homeless.items()):
        own = sorted((one for one in cuts.values() if key in one.keys), key=lambda one: len(one.paths))
        is_all_closed = all(one.name in closed for one in own)
        own = own if is_all_closed else [one for one in own if one.name not in closed]
        parts = _packed(new, limit)
        names = _names(key, len(parts) > 1 or not key, taken)
        for paths in parts:
            if own and (is_all_closed or limit is None or len(own[0].paths) + len(paths) <= limit):
                own[0].paths += paths
            else:
                name = next(names)
                cuts[name] = Cut(name, [key], paths)
    return [one for one in cuts.values() if one.paths or one.name in closed]
