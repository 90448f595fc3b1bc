"""Ignored files that are laid into a sandbox in place of the user's own: what `prepare` made, or a subplan kept."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eventplan.sandbox.filling.files import copy_file
from eventplan.vcs.disk import remove

# Larger files are programs and archives, which name no folder that matters.
_MAX_SEARCHED_BYTES = 4 << 20


@dataclass(frozen=True)
class Layer:
    folder: Path
    paths: Sequence[str]
    # Those of the paths that are better mounted than copied.
    large: Sequence[str]
    # Where the project was when they were made, and the files that say so.
    made_at: str = ""
    mentions: Sequence[str] = ()
    # Of a prepared one: a mark of this very making, and one of its files' names.
    making: str = ""
    names: str = ""


def files_under(folder: Path, path: str) -> Iterator[str]:
    """Links count as files, and are not followed."""
    stack = [path]
    while stack:
        path = stack.pop()
        full = f"{folder}/{path}"
        if os.path.islink(full) or os.path.isfile(full):
            yield path
        elif os.path.isdir(full):
            stack += [f"{path}/{name}" for name in os.listdir(full)]


def _content(file: Path) -> bytes:
    if file.is_symlink():
        return os.readlink(os.fsencode(file))
    return file.read_bytes() if file.stat().st_size <= _MAX_SEARCHED_BYTES else b""


def mentioning(folder: Path, files: Iterable[str], place: str) -> list[str]:
    return [path for path in files if os.fsencode(place) in _content(folder / path)]


def relocate(file: Path, old: str, new: str) -> None:
    """A virtual environment names its own folder, and would go on importing another sandbox's files."""
    before = _content(file)
    after = before.replace(os.fsencode(old), os.fsencode(new))
    if file.is_symlink():
        file.unlink()
        os.symlink(after, os.fsencode(file))
    elif file.suffix == ".pyc":
        file.unlink()
    elif len(before) == len(after) or b"\0" not in before:
        info = file.stat()
        file.unlink()
        file.write_bytes(after)
        file.chmod(info.st_mode)
        os.utime(file, ns=(info.st_atime_ns, info.st_mtime_ns))


def copy_out(layer: Layer, path: str, root: Path, seen_at: str, is_taken: Callable[[str], object] | None) -> None:
    """Copy one of a layer's paths under `root`. With `is_taken`, the folder there stays, and so do those files."""
    source = layer.folder / path
    if is_taken is None and source.is_dir() and not source.is_symlink():
        shutil.copytree(source, root / path, symlinks=True, copy_function=copy_file)
    else:
        for name in files_under(layer.folder, path):
            if not (is_taken and is_taken(name)) and os.path.realpath((root / name).parent) == str(
                (root / name).parent
            ):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                remove(root / name)
                copy_file(str(layer.folder / name), str(root / name))
    if layer.made_at == seen_at:
        return
    for name in layer.mentions:
        if f"{name}/".startswith(f"{path}/") and os.path.lexists(root / name):
            relocate(root / name, layer.made_at, seen_at)
