"""Pointing the paths in a text at other places."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

Move = Callable[[str], str]
# A path begins after a separator, the scheme of a file's URL, or a flag such as -I.
_BEFORE = r"(?:(?<![\w./~-])|(?<=file://)|(?<=sqlite:///)|(?<=-[A-Za-z]))"
_AFTER = r"""(?=$|[/:;,'"\s)])"""


def is_under(path: str, folder: object) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def mover(moves: Mapping[str, str]) -> Move:
    """The longest path wins, and nothing is moved twice."""
    if not moves:
        return str
    pattern = re.compile(f"{_BEFORE}(?:{'|'.join(map(re.escape, sorted(moves, key=len, reverse=True)))}){_AFTER}")

    def move(text: str) -> str:
        # The pattern is slow, and most texts name none of them.
        return pattern.sub(lambda match: moves[match[0]], text) if any(map(text.__contains__, moves)) else text

    return move


_real = lru_cache(maxsize=1024)(os.path.realpath)


def with_aliases(moves: Mapping[str, str], paths: Iterable[str]) -> dict[str, str]:
    """Also those of `paths` that reach a moved place through a link, as all under /tmp do on macOS."""
    move = mover(moves)
    linked = {path: _real(path) for path in paths if moves and path.startswith("/") and move(path) == path}
    return {path: move(real) for path, real in linked.items() if move(real) != real} | dict(moves)
