"""Writing to the terminal. Names and output come from users and their tools, so they are never passed on raw."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

from eventplan.views.status import to_json

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile("\x1b\\[[0-9;]*m")
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}

# A mark and a colour for each state.
LOOKS = {
    "queued": ("·", "dim"),
    "processing": ("▸", "cyan"),
    "complete": ("✓", "green"),
    "merged": ("✓", "green"),
    "errored": ("✗", "red"),
    "cancelled": ("-", "yellow"),
    "conflicted": ("!", "yellow"),
    "waiting": ("?", "yellow"),
    "undone": ("-", "dim"),
    "dropped": ("-", "dim"),
}


def escaped(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def plain(text: str) -> str:
    """Show control characters as escapes. Colour codes and the CR of a CRLF are only dropped."""
    return escaped(_COLOURS.sub("", text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    text = plain(" ".join(text.split()))
    return text if len(text) <= width else text[: width - 1] + "…"


def styled(text: str, style: str | None) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and not os.environ.get("NO_COLOR") else text


def say(text: str = "", style: str | None = None, *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    text = styled(plain(text), style) if stream.isatty() else plain(text)
    line = f"{text}\n".encode(stream.encoding, "replace")
    if not err:
        return _write(line)
    # A run goes on, and stops cleanly, after its terminal has gone.
    with suppress(OSError):
        stream.write(line.decode(stream.encoding))
        stream.flush()


def _write(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(0) from None


def pour(chunks: Iterable[bytes]) -> None:
    """Bytes as they are into a pipe or a file; as text on a terminal."""
    import codecs

    if sys.stdout.isatty():
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            _write(plain(text).encode(sys.stdout.encoding, "replace"))
    else:
        for chunk in chunks:
            _write(chunk)


def say_json(value: object, indent: int | None = None) -> None:
    _write(json.dumps(to_json(value), indent=indent).encode() + b"\n")


def complain(message: str, hint: str | None) -> None:
    say(f"Error: {message}", "red", err=True)
    if hint:
        say(f"Hint: {hint}", err=True)


def columns(rows: list[list[str]]) -> list[str]:
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    padded = ([cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width] for row in rows)
    return ["  ".join(cells).rstrip() for cells in padded]
