"""One file merged by its syntax, or else left a conflict. A wrong merge is worse than a conflict."""

import os
import re
import time
from contextlib import suppress

from eventplan.vcs.merge.syntax.entries import FORMATS, merge_entries
from eventplan.vcs.merge.syntax.languages import LANGUAGES
from eventplan.vcs.merge.syntax.lists import merge_lists
from eventplan.vcs.merge.syntax.sequences import ClashError

# Raise it when a result may differ.
VERSION = "1"
MAX_BYTES, MAX_SECONDS = 1 << 20, 10
_PROSE = re.compile(r".*\.(md|markdown|mdx|rst)|(changes|changelog|history|news)(\.txt)?", re.IGNORECASE)
# What a tool wrote is only right as a whole.
LOCK_FILE = re.compile(r"(.*/)?(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|.*\.lock|go\.sum)")


def _holds_both(base: bytes, ours: bytes, theirs: bytes, result: bytes) -> bool:
    """Apart from how it was merged: each word that a side brought in is there, and none that a side took out."""
    old, one, other, new = (set(re.findall(rb"\w+", text)) for text in (base, ours, theirs, result))
    return (one | other) - old <= new <= one | other and not (old - one - other) & new


def merge_by_syntax(path: str, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    texts, language = [base, ours, theirs], LANGUAGES.get(os.path.splitext(path)[1].lower())
    if max(map(len, texts)) > MAX_BYTES or not base or LOCK_FILE.fullmatch(path):
        return None
    with suppress(ClashError, TimeoutError, RecursionError):
        if language:
            from eventplan.vcs.merge.syntax.code import merge_code

            result = merge_code(language, texts, time.monotonic() + MAX_SECONDS)
        elif form := next((form for form in FORMATS if form.paths.fullmatch(path)), None):
            result = merge_entries(form, texts)
        elif _PROSE.fullmatch(os.path.basename(path)):
            result = merge_lists(texts)
        else:
            return None
        return result if _holds_both(base, ours, theirs, result) else None
    return None
