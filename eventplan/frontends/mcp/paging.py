"""Cutting a long answer into pages."""

import json
from itertools import accumulate
from typing import Any

from eventplan.domain.errors import ValidationError

# Clients refuse answers past about 25,000 tokens, and each answer is sent twice: as text and as data.
PAGE_CHARS = 24_000


def page(items: list[Any], offset: int, limit: int | None) -> tuple[list[Any], int | None]:
    """The items from `offset`: `limit` of them, or else as many as fit. Then the next offset, if there are more."""
    if offset < 0 or (limit is not None and limit < 1):
        raise ValidationError("`offset` cannot be negative, and `limit` must be at least 1")
    rest = items[offset:]
    if limit is None:
        sizes = accumulate(len(json.dumps(item)) for item in rest)
        limit = next((count or 1 for count, size in enumerate(sizes) if size > PAGE_CHARS), len(rest))
    return rest[:limit], offset + limit if limit < len(rest) else None
