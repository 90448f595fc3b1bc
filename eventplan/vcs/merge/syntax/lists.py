"""Merging the lists and sections in Markdown and reStructuredText, such as those of a changelog."""

import re
from itertools import pairwise

from eventplan.vcs.merge.syntax import layout
from eventplan.vcs.merge.syntax.sequences import ClashError, Item, align, merge_text, require_nothing_doubled

_BULLET = re.compile(rb"(?<![ \t])[ \t]*[-*+][ \t]+(?=\S)")
_FENCE = re.compile(rb"[ \t]*(```|~~~)")
_LINK = re.compile(rb"(\[[^]^]+\]|\.\. _[^:]+):[ \t]+\S")
# These belong to the heading that follows them.
_LABELS = re.compile(rb"(?m)(?:^\.\. _[^:\n]+:\s*\n)+")
# A fenced block is matched only to be passed over. Some changelogs head a release with its number in bold.
_HEADING = re.compile(
    rb"^(?P<fence>```+)(?s:.*?)^(?P=fence)|^(?P<level>#+(?= )|\*\*(?=v?\d+\.\d[^*\n]*\*\*[ \t\r]*$)).*"
    rb"|(?:\A|(?<=\n\n)|(?<=\n\r\n))"
    rb"(?:(?P<over>([=~^*#-])\4{2,})\r?\n)?[^\s*-].*\n(?P<under>[=~^*#+-])(?P=under){2,}(?=[ \t\r]*$)",
    re.MULTILINE,
)


def _style(heading: re.Match[bytes]) -> bytes:
    if heading["level"]:
        return heading["level"]
    width = 5 if heading["over"] else 4
    return heading["under"] * width + b"_"


def _headings(text: bytes) -> list[tuple[bytes, int, int]]:
    """Each one's style, start and end."""
    found = (match for match in _HEADING.finditer(text) if not match["fence"])
    return [(_style(match), *match.span()) for match in found]


def _sections(text: bytes, style: bytes) -> tuple[list[Item], bytes]:
    """What comes before the first heading of this style, then each such heading with all that is under it."""
    labels = {label.end(): label.start() for label in _LABELS.finditer(text)}
    starts = {0: b""} | {labels.get(at, at): text[at:end] for one, at, end in _headings(text) if one == style}
    items = []
    space = b""
    for start, following in pairwise([*starts, len(text)]):
        piece = text[start:following]
        heading = starts[start]
        if body := piece.rstrip():
            name = heading.strip(b"=~^*#-+ \r\n") or None
            items.append(Item("section" if name else "text", space, b"", body, name=name, rank=_rank(name or b"")))
            space = b""
        space += piece[len(body) :]
    return items, space


def _rank(heading: bytes) -> tuple[int, ...] | None:
    """A changelog has its latest release first."""
    if version := re.search(rb"(?<!\d)\d+(\.\d+)+", heading):
        return tuple(-int(number[:9]) for number in version[0].split(b"."))
    return (-(10**9),) if re.search(rb"(?i)unreleased|\bnext$", heading) else None


def _items(text: bytes) -> tuple[list[Item], bytes]:
    """Bullets, links' targets, the pages of a table of contents, and paragraphs; and the white space at the end."""
    items: list[Item] = []
    space = b""
    fenced = False
    indent = 0
    in_contents = False
    for line in text.splitlines(keepends=True):
        body = line.rstrip()
        last = items[-1] if items else None
        fenced ^= bool(_FENCE.match(line))
        bullet = not fenced and _BULLET.match(line)
        depth = len(line) - len(line.lstrip())
        if not body:
            space += line
            continue
        ends_it = last and (last.kind in ("link", "page") or (last.name and line.startswith(b"#")))
        touches = space.count(b"\n") == 1 and not bullet and not ends_it
        in_contents = body == b".. toctree::" or (in_contents and depth > 0)
        if in_contents and depth and not body.lstrip().startswith(b":"):
            items.append(Item("page", space, b"", body, name=body.strip(), rank=_rank(body)))
        elif link := None if fenced else _LINK.match(line):
            items.append(Item("link", space, b"", body, name=link[1].lower()))
            indent = depth
        elif last and (touches or (last.name and depth > indent and (not bullet or depth > indent + 1))):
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
    old, *new = ({style for style, _, _ in _headings(text) if style.endswith(b"_")} for text in texts)
    # In reStructuredText, the order in which two styles first come makes one the other's child.
    if new[0] - old - new[1] and new[1] - old - new[0]:
        raise ClashError
    style = next((style for text in texts for style, _, _ in _headings(text)), None)
    versions, rests = zip(*(_sections(text, style) if style else _items(text) for text in texts), strict=True)
    rows = align(*versions)
    pieces = []
    line_end = layout.line_end(texts[1])
    for row, space in zip(rows, layout.spaces(rows, versions, line_end * (2 if style else 1)), strict=True):
        bodies = [item.body if item else b"" for item in row]
        pieces += [space, _merged(layout.present(row).kind, bodies) if row.ours and row.theirs else max(bodies[1:])]
    result = b"".join([*pieces, merge_text(*rests)])
    require_nothing_doubled(*(_items(text)[0] for text in (result, *texts[1:])))
    return result
