"""Counts, lists and amounts, for people."""

import re

# The places just inside @name, #1, !1, GH-1, the address of an issue, and [skip ci].
_LIVE = re.compile(
    r"""(?<=(?<![^\W_])@)(?=\w)
    | (?<=[#!])(?=\d)
    | (?<=\bGH-)(?=\d)
    | (?:(?<=/issues/)|(?<=/pull/)|(?<=/pulls/)|(?<=/merge_requests/)|(?<=/work_items/))(?=\d)
    | (?<=\[)(?=(?:skip|no)[ _-](?:ci|actions)\]|(?:ci|actions)[ _-]skip\])""",
    re.VERBOSE | re.IGNORECASE,
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def dollars(amount: float) -> str:
    """A small amount keeps its digits, or it would pass for nothing."""
    return f"${amount:,.2f}" if amount >= 0.1 or amount == round(amount, 2) else f"${amount:.6f}".rstrip("0")


def spending(cost: float | None, tokens: int | None) -> str:
    """Empty if neither is known."""
    parts = [] if cost is None else [dollars(cost)]
    if tokens is not None:
        parts.append(count(tokens, "token"))
    return ", ".join(parts)


def inert(text: str) -> str:
    """Text that was not written for a forge. A space of no width keeps it from notifying, closing or skipping."""
    return _LIVE.sub("\u200b", text)
