"""Sorting the user's ignored paths: what a sandbox gets of them, and how."""

import os
import stat
from collections.abc import Iterator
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
_LOOKED_AT = 2000


def _walk(root: Path, top: str) -> Iterator[tuple[str, int | None]]:
    """The files and links under a path, with their sizes, and the empty folders, with None."""
    stack = [top]
    while stack:
        if os.path.basename(path := stack.pop()) == BYTECODE or (info := lstat(f"{root}/{path}")) is None:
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
        if len(files) > COPIED_FILES or sizes[path] > (room if is_lone else min(room, COPIED_FOLDER_BYTES)):
            blueprint.mounted += [path] * blueprint.namespace
        else:
            room -= sizes[path]
            blueprint.carried |= {name: str(blueprint.root / name) for name, size in files.items() if size is not None}
            blueprint.empty_folders += [name for name, size in files.items() if size is None]


def include(blueprint: Blueprint, ignored: list[str], patterns: list[str] | None) -> None:
    """What the plan names is seen by every job."""
    if patterns is None and (listing := blueprint.root / ".worktreeinclude").is_file():
        patterns = listing.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    if not patterns:
        return
    wanted = matcher(patterns)
    installs = {install.name for install in blueprint.installs}
    pythons = {python.inside for python in blueprint.pythons}
    for path in ignored:
        tops = {path, *parents_of(path)}
        is_whole = wanted(path) or wanted(f"{path}/")
        if is_whole and (path in blueprint.mounted or not (blueprint.namespace or tops.isdisjoint(pythons))):
            blueprint.included |= dict.fromkeys(tops & pythons or [path], "")
        # A pattern such as `.env` or `*.pem` is not meant for other people's packages, which take long to search.
        elif is_whole or tops.isdisjoint(installs) or any(path in pattern for pattern in patterns):
            names = (name for name, size in _walk(blueprint.root, path) if size is not None)
            blueprint.included |= {name: str(blueprint.root / name) for name in names if wanted(name)}
    if not blueprint.namespace:
        blueprint.carried |= {name: source for name, source in blueprint.included.items() if source}


def changed_since(path: Path, moment_ns: int) -> bool:
    """Only the outermost entries are looked at. A build or an install changes some of those."""
    folders = [str(path)]
    seen = 0
    if (info := lstat(path)) is None or info.st_ctime_ns > moment_ns:
        return True
    for folder in folders:
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    if entry.name not in _SCRATCH and entry.stat(follow_symlinks=False).st_ctime_ns > moment_ns:
                        return True
                    folders += [entry.path] * (entry.is_dir(follow_symlinks=False) and entry.name not in _SCRATCH)
                    if (seen := seen + 1) >= _LOOKED_AT:
                        return False
        except FileNotFoundError:
            return True
        except (NotADirectoryError, PermissionError):
            continue
    return False
