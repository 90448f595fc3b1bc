"""Bringing a small folder back to exactly what it should hold. That is far cheaper than making it anew."""

import os
import stat
from collections.abc import Iterable, Mapping

from eventplan.vcs.disk import is_racy, lstat, remove, signature
from eventplan.vcs.trees import parents_of


def _is_open_file(info: os.stat_result) -> bool:
    # Through a second name, writing it would change some other file.
    return info.st_mode & 0o170700 == stat.S_IFREG | 0o600 and info.st_nlink == 1


def _bring_to(path: str, size: int, content: bytes) -> None:
    if not (size or content):
        return
    with open(path, "r+b") as file:
        if size != len(content) or file.read() != content:
            file.seek(0)
            file.write(content)
            file.truncate()


def _is_open_folder(info: os.stat_result | None) -> bool:
    return info is not None and info.st_mode & 0o170700 == stat.S_IFDIR | 0o700


class Seal:
    """Tells that nothing in a small folder was touched, for one call of stat on each path."""

    def __init__(self) -> None:
        self._contents: object = None
        self._signatures: dict[str, int] = {}

    def holds(self, contents: object) -> bool:
        if contents != self._contents:
            return False
        try:
            return all(signature(os.lstat(path)) == old for path, old in self._signatures.items())
        except OSError:
            return False

    def set(self, root: str, contents: object) -> None:
        """A file that is still new could be written again unseen. So it is set when the same is wanted once more."""
        is_wanted_again = contents == self._contents
        self._contents = contents
        self._signatures = {root: 0}
        if is_wanted_again:
            inner = (f"{top}/{name}" for top, folders, files in os.walk(root) for name in (*folders, *files))
            infos = {path: os.lstat(path) for path in (root, *inner)}
            if not any(is_racy(info.st_ctime_ns) for info in infos.values()):
                self._signatures = {path: signature(info) for path, info in infos.items()}


def mirror(root: str, files: Mapping[str, bytes], folders: Iterable[str] = ()) -> None:
    """Nothing is taken on trust: a command may have done anything there."""
    missing_folders = {*folders, *(parent for path in (*files, *folders) for parent in parents_of(path))}
    missing_files = dict(files)
    prefixes = [""]
    if not _is_open_folder(lstat(root)):
        remove(root)
        os.mkdir(root)
    for prefix in prefixes:
        for name in os.listdir(f"{root}/{prefix}"):
            path = prefix + name
            info = os.lstat(full := f"{root}/{path}")
            if path in missing_folders and _is_open_folder(info):
                missing_folders.remove(path)
                prefixes.append(f"{path}/")
            elif path in files and _is_open_file(info):
                _bring_to(full, info.st_size, missing_files.pop(path))
            else:
                remove(full)
    for path in sorted(missing_folders):
        os.mkdir(f"{root}/{path}")
    for path, content in missing_files.items():
        with open(f"{root}/{path}", "xb") as file:
            file.write(content)
