"""One file merged by its syntax, or else left a conflict. A wrong merge is worse than a conflict."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from eventplan.vcs.merge.syntax.entries import FORMATS, merge_entries
from eventplan.vcs.merge.syntax.guards import GUARDS
from eventplan.vcs.merge.syntax.languages import LANGUAGES, Language
from eventplan.vcs.merge.syntax.lists import merge_lists
from eventplan.vcs.merge.syntax.sequences import ClashError

# Raise it when a result may differ.
VERSION = "2"
MAX_BYTES = 1 << 20
_PROSE = re.compile(r".*\.(md|markdown|mdx|rst)|(changes|changelog|history|news)(\.txt)?", re.IGNORECASE)
_OPENING = re.compile(rb"(\xef\xbb\xbf)?(#!|---|\+\+\+|%YAML)?")
# What a tool wrote is only right as a whole.
LOCK_FILE = re.compile(
    r"(.*/)?(npm-shrinkwrap\.json|go\.sum|[^/]*\.lock|([^/]*[.-]|py)?lock(\.[\w-]+)?\.(json|toml|ya?ml))"
)


def _holds_both(base: bytes, ours: bytes, theirs: bytes, result: bytes) -> bool:
    """Apart from how it was merged: each word that a side brought in is there, and none that a side took out."""
    old, one, other, new = (set(re.findall(rb"\w+", text)) for text in (base, ours, theirs, result))
    return (one | other) - old <= new <= one | other and not (old - one - other) & new


def _begins_rightly(texts: list[bytes], result: bytes) -> bool:
    """A byte order mark, a line for the shell and front matter count only at the very start."""
    base, ours, theirs, merged = (found[0] if (found := _OPENING.match(text)) else b"" for text in (*texts, result))
    return merged == (theirs if ours == base else ours) and base in (ours, theirs, base if ours == theirs else None)


def _merge_code(language: Language, texts: list[bytes]) -> bytes:
    from eventplan.vcs.merge.syntax.code import merge_code

    return merge_code(language, texts)


def _merger(path: str) -> Callable[[list[bytes]], bytes] | None:
    if LOCK_FILE.fullmatch(path):
        return None
    if language := LANGUAGES.get(os.path.splitext(path)[1].lower()):
        return partial(_merge_code, language)
    if form := next((form for form in FORMATS if form.paths.fullmatch(path)), None):
        return partial(merge_entries, form)
    return merge_lists if _PROSE.fullmatch(os.path.basename(path)) else None


def has_syntax(path: str) -> bool:
    return _merger(path) is not None


def merge_by_syntax(path: str, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    texts = [base, ours, theirs]
    merge = _merger(path)
    if merge and base and max(map(len, texts)) <= MAX_BYTES:
        with suppress(ClashError, RecursionError):
            result = merge(texts)
            if _holds_both(base, ours, theirs, result) and _begins_rightly(texts, result):
                if guard := GUARDS.get(os.path.splitext(path)[1].lower()):
                    guard(texts, result)
                return result
    return None
