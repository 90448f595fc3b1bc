"""A file's lines, each as plain text or as pairs of a kind of token and its text."""

from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String

if TYPE_CHECKING:
    from pygments.token import _TokenType

# Pygments reads about 200 kB a second.
MAX_HIGHLIGHTED_CHARS = 200_000
_KINDS = {Comment: "c", Keyword: "k", String: "s", Number: "n", Name.Function: "f", Name.Class: "f", Name.Tag: "k"}
Line = str | list[tuple[str, str]]


@lru_cache(maxsize=256)
def _lexer(name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(name)
    return found() if found else None


@cache
def _kind(token: "_TokenType") -> str:
    return next((kind for parent, kind in _KINDS.items() if token[: len(parent)] == parent), "")


def lines_of(text: str, path: str | None) -> list[Line]:
    """With no `path`, nothing is highlighted. Only a line feed ends a line, as in git."""
    plain = text.removesuffix("\n").split("\n") if text else []
    name = PurePosixPath(path or "")
    lexer = path and len(text) <= MAX_HIGHLIGHTED_CHARS and _lexer(f"x{name.suffix}" if name.suffix else name.name)
    if not lexer:
        return [*plain]
    lines: list[list[tuple[str, str]]] = [[]]
    for _, token, value in lexer.get_tokens_unprocessed(text):
        kind = _kind(token)
        first, *rest = value.split("\n")
        last = lines[-1]
        last.append((kind, last.pop()[1] + first) if last and last[-1][0] == kind else (kind, first))
        lines += [[(kind, part)] for part in rest]
    lines += [[] for _ in plain[len(lines) :]]
    # A reviewer must see the file's own text, whatever a lexer drops.
    return [line if "".join(part for _, part in line) == own else own for line, own in zip(lines, plain, strict=False)]
