"""Sorting the user's ignored paths: what a sandbox gets of them, and how."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from eventplan.domain.patterns import matcher
from eventplan.sandbox.blueprint import COPIED_BYTES, COPIED_FILES, COPIED_FOLDER_BYTES, Blueprint
from eventplan.vcs.disk import lstat
from eventplan.vcs.trees import MAX_FOLDER_DEPTH, parents_of

# Bytecode is made again when it is needed, and is most of what there would be to copy.
BYTECODE = "__pycache__"
# Tools write these as they go, and none answers for a source file.
_SCRATCH = BYTECODE, ".cache", ".vite", ".vite-temp", ".tmp"
_LOOKED_AT = 400


def _walk(root: Path, top: str) -> Iterator[tuple[str, int | None]]:
    """The files and links under a path, with their sizes, and the empty folders, with None."""
    stack = [top]
    while stack:
        path = stack.pop()
        info = lstat(f"{root}/{path}")
        if info is None or os.path.basename(path) == BYTECODE:
            continue
        if stat.S_ISLNK(info.st_mode) or (stat.S_ISREG(info.st_mode) and os.access(root / path, os.R_OK)):
            yield path, info.st_size
        elif stat.S_ISDIR(info.st_mode) and os.access(root / path, os.R_OK | os.X_OK):
            names = os.listdir(root / path) if path.count("/") < MAX_FOLDER_DEPTH - 1 else []
            stack += [f"{path}/{name}" for name in names]
            if not names:
                yield path, None


def folders_among(root: Path, ignored: list[str]) -> list[str]:
    """git lists what is in a folder that ignores itself, as a virtual environment does, and not the folder."""
    selfish = {os.path.dirname(path) for path in ignored if path.endswith("/.gitignore")}
    found = {*selfish, *(path for path in ignored if os.path.basename(path) != BYTECODE and os.path.isdir(root / path))}
    return sorted(path for path in found if found.isdisjoint(parents_of(path)))


def show(blueprint: Blueprint, ignored: list[str]) -> None:
    """What is small is copied. What is large is mounted, and so needs a namespace."""
    found = {path: dict(islice(_walk(blueprint.root, path), COPIED_FILES + 1)) for path in ignored}
    sizes = {path: sum(filter(None, files.values())) for path, files in found.items()}
    room = COPIED_BYTES
    for path in sorted(found, key=sizes.__getitem__):
        files = found[path]
        is_lone = path in files and blueprint.namespace
        limit = room if is_lone else min(room, COPIED_FOLDER_BYTES)
        if len(files) <= COPIED_FILES and sizes[path] <= limit:
            room -= sizes[path]
            blueprint.carried |= {name: str(blueprint.root / name) for name, size in files.items() if size is not None}
            blueprint.empty_folders += [name for name, size in files.items() if size is None]
        elif blueprint.namespace:
            blueprint.mounted.append(path)


def include(blueprint: Blueprint, ignored: list[str], patterns: list[str] | None) -> None:
    """What the plan names is seen by every job."""
    listing = blueprint.root / ".worktreeinclude"
    if patterns is None and listing.is_file():
        patterns = listing.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    if not patterns:
        return
    wanted = matcher(patterns)
    installs = {install.name for install in blueprint.installs}
    pythons = {python.inside for python in blueprint.pythons}
    for path in ignored:
        tops = {path, *parents_of(path)}
        is_whole = wanted(path) or wanted(f"{path}/")
        has_a_stand_in = not tops.isdisjoint(pythons) and (
            not blueprint.namespace or (blueprint.root / path).is_symlink()
        )
        if is_whole and (path in blueprint.mounted or has_a_stand_in):
            blueprint.included |= dict.fromkeys(tops & pythons or [path], "")
        # A pattern such as `.env` or `*.pem` is not meant for other people's packages, which take long to search.
        elif is_whole or tops.isdisjoint(installs) or any(path in pattern for pattern in patterns):
            names = (name for name, size in _walk(blueprint.root, path) if size is not None)
            blueprint.included |= {name: str(blueprint.root / name) for name in names if wanted(name)}
    if not blueprint.namespace:
        blueprint.carried |= {name: source for name, source in blueprint.included.items() if source}


def _outermost_first(top: Path) -> Iterator[os.stat_result]:
    yield os.lstat(top)
    folders = [str(top)]
    for folder in folders:  # grows
        with suppress(NotADirectoryError, PermissionError), os.scandir(folder) as listing:
            for entry in listing:
                if entry.name in _SCRATCH:
                    continue
                yield entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def changed_since(path: Path, moment_ns: int) -> bool:
    """Only the outermost entries are looked at. A build or an install changes some of those."""
    try:
        return any(info.st_ctime_ns > moment_ns for info in islice(_outermost_first(path), _LOOKED_AT))
    except FileNotFoundError:
        return True
