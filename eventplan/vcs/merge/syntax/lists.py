"""Merging the lists and sections in Markdown and reStructuredText, such as those of a changelog."""

import re
from collections import Counter
from itertools import pairwise

from eventplan.vcs.merge.syntax import layout
from eventplan.vcs.merge.syntax.sequences import ClashError, Item, align, merge_text

_BULLET = re.compile(rb"[ \t]*[-*+][ \t]+(?=\S)")
_FENCE = re.compile(rb"[ \t]*(```|~~~)")
# A fenced block is matched only to be passed over.
_HEADING = re.compile(
    rb"^(?P<fence>```+)(?s:.*?)^(?P=fence)|^(?P<level>#+) .*|(?:\A|(?<=\n\n)|(?<=\n\r\n))"
    rb"(?:(?P<over>([=~^*#-])\4{2,})\r?\n)?[^\s*-].*\n(?P<under>[=~^*#+-])(?P=under){2,}(?=[ \t\r]*$)",
    re.MULTILINE,
)


def _headings(text: bytes) -> list[tuple[bytes, int, int]]:
    """Each one's style, start and end."""
    found = (match for match in _HEADING.finditer(text) if not match["fence"])
    return [(match["level"] or match["under"] * (4 + bool(match["over"])) + b"_", *match.span()) for match in found]


def _sections(text: bytes, style: bytes) -> tuple[list[Item], bytes]:
    """What comes before the first heading of this style, then each such heading with all that is under it."""
    starts = {0: 0} | {start: end for one, start, end in _headings(text) if one == style}
    items, space = [], b""
    for start, following in pairwise([*starts, len(text)]):
        piece, heading = text[start:following], text[start : starts[start]]
        if body := piece.rstrip():
            name = heading.strip(b"=~^*#-+ \r\n") or None
            items.append(Item("section" if name else "text", space, b"", body, name=name, rank=_rank(name or b"")))
            space = b""
        space += piece[len(body) :]
    return items, space


def _rank(heading: bytes) -> tuple[int, ...] | None:
    """A changelog has its latest release first."""
    if version := re.search(rb"\d+(\.\d+)+", heading):
        return tuple(-int(number[:9]) for number in version[0].split(b"."))
    return (-(10**9),) if b"unreleased" in heading.lower() else None


def _items(text: bytes) -> tuple[list[Item], bytes]:
    """A bullet with the lines that continue it, or else a paragraph; and the white space at the end."""
    items: list[Item] = []
    space, fenced, indent = b"", False, 0
    for line in text.splitlines(keepends=True):
        body, last = line.rstrip(), items[-1] if items else None
        fenced ^= bool(_FENCE.match(line))
        bullet, depth = not fenced and _BULLET.match(line), len(line) - len(line.lstrip())
        if not body:
            space += line
            continue
        touches = space.count(b"\n") == 1 and not bullet and not (last and last.name and line.startswith(b"#"))
        if last and (touches or (last.name and depth > indent and (not bullet or depth > indent + 1))):
            last.body += space + body
        else:
            items.append(
                Item(f"bullet {depth}" if bullet else "prose", space, b"", body, name=body if bullet else None)
            )
            indent = depth
        space = line[len(body) :]
    return items, space


def _merged(kind: str, texts: list[bytes]) -> bytes:
    """A section holds others, or lists, and so may an item of a list."""
    if len(set(texts)) < 3 or kind == "prose":
        return merge_text(*texts)
    if kind == "text":
        return merge_lists(texts)
    ends = [_headings(text)[0][2] if text and kind == "section" else len(text.partition(b"\n")[0]) for text in texts]
    heads, rests = zip(*((text[:end], text[end:]) for text, end in zip(texts, ends, strict=True)), strict=True)
    if kind == "section" or (all(rests) and any(_BULLET.search(rest) for rest in rests)):
        return merge_text(*heads) + merge_lists(list(rests))
    return merge_text(*texts)


def merge_lists(texts: list[bytes]) -> bytes:
    if len(set(texts)) < 3:
        return merge_text(*texts)
    style = next((style for text in texts for style, _, _ in _headings(text)), None)
    versions, rests = zip(*(_sections(text, style) if style else _items(text) for text in texts), strict=True)
    rows, pieces, line_end = align(*versions), [], b"\r\n" if b"\r\n" in texts[1] else b"\n"
    for row, space in zip(rows, layout.spaces(rows, versions, line_end * (2 if style else 1)), strict=True):
        bodies = [item.body if item else b"" for item in row]
        pieces += [space, _merged(layout.present(row).kind, bodies) if row.ours and row.theirs else max(bodies[1:])]
    result = b"".join([*pieces, merge_text(*rests)])
    if style:
        return result
    counts = [Counter(item.body for item in items if item.name) for items in (_items(result)[0], *versions[1:])]
    if any(times > max(counts[1][body], counts[2][body], 1) for body, times in counts[0].items()):
        raise ClashError
    return result
