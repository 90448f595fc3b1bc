"""Telling, without git, that a clone of eventplan's own is still as git checked it out."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from eventplan.vcs.disk import lstat, signature
from eventplan.vcs.gitfolders import plain_head
from eventplan.vcs.turns import in_turn

_RECORD = ".git/eventplan-pristine"
# These decide what git sees and writes there, and where it fetches from.
_SETTINGS = "index", "config", "info/attributes", "info/exclude"


class _Marks(NamedTuple):
    # What a person would mind losing: the files, HEAD and a stash.
    work: str
    settings: str


def _signatures(root: Path) -> dict[str, int]:
    found = {}
    prefixes = [""]
    with in_turn():
        for prefix in prefixes:  # grows
            for child in list(os.scandir(f"{root}/{prefix}")):
                path = prefix + child.name
                if not child.is_dir(follow_symlinks=False):
                    found[path] = signature(child.stat(follow_symlinks=False))
                elif path != ".git":
                    prefixes.append(f"{path}/")
    return dict(sorted(found.items()))


def _marks(root: Path, signatures: dict[str, int]) -> _Marks:
    work = plain_head(root), signatures, os.path.exists(f"{root}/.git/logs/refs/stash")
    infos = (lstat(f"{root}/.git/{name}") for name in _SETTINGS)
    settings = [info and signature(info) for info in infos]
    return _Marks(*(sha256(ascii(part).encode()).hexdigest() for part in (work, settings)))


def _recorded(root: Path) -> _Marks:
    work, _, settings = os.fsdecode((root / _RECORD).read_bytes()).partition(" ")
    return _Marks(work, settings)


def note_pristine(root: Path) -> None:
    """Git has just checked out HEAD here, and nothing else is there."""
    if plain_head(root):
        with suppress(OSError):  # the next run clones it again
            (root / _RECORD).write_text(" ".join(_marks(root, _signatures(root))))


def forget_pristine(root: Path) -> None:
    (root / _RECORD).unlink()


def pristine_files(root: Path) -> dict[str, int] | None:
    """Its files, each with its signature, if nothing has changed since that note."""
    with suppress(OSError):
        recorded = _recorded(root)
        signatures = _signatures(root)
        if recorded == _marks(root, signatures):
            return signatures
    return None


def was_worked_in(root: Path) -> bool:
    """False also where there is no note to tell by."""
    with suppress(OSError):
        return _recorded(root).work != _marks(root, _signatures(root)).work
    return False
