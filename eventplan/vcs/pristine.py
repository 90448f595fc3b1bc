"""Telling, without git, that a clone of eventplan's own still holds just what git checked out."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from eventplan.vcs.disk import signature
from eventplan.vcs.gitfolders import plain_head
from eventplan.vcs.turns import in_turn

_RECORD = ".git/eventplan-pristine"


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


def _digest(root: Path, head: tuple[str, str], signatures: dict[str, int]) -> bytes:
    index = signature(os.lstat(f"{root}/.git/index"))
    return sha256(ascii((head, index, signatures)).encode()).digest()


def note_pristine(root: Path) -> None:
    """Git has just checked out HEAD here, and nothing else is there."""
    if head := plain_head(root):
        with suppress(OSError):  # it only saves time
            (root / _RECORD).write_bytes(_digest(root, head, _signatures(root)))


def pristine_files(root: Path) -> list[str] | None:
    """Its files, if neither they, nor HEAD, nor the index have changed since that note."""
    with suppress(OSError):
        record = (root / _RECORD).read_bytes()
        signatures = _signatures(root)
        head = plain_head(root)
        if head and record == _digest(root, head, signatures):
            return list(signatures)
    return None
