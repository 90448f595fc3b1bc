"""A folder as it is now, as a tree: raw bytes, with uncommitted and untracked files, without ignored ones."""

import marshal
import os
import stat
import tempfile
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.candidates import RESOURCES
from eventplan.domain.errors import ConfigurationError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.vcs.disk import is_racy, lstat, replace_file, signature, store_file
from eventplan.vcs.git import git, make_repository, split
from eventplan.vcs.gitfolders import common_git_folder
from eventplan.vcs.pristine import pristine_files
from eventplan.vcs.sparse import left_out, with_left_out
from eventplan.vcs.trees import Trees, parents_of
from eventplan.vcs.turns import in_turn

# A plain folder seldom has a .gitignore, and two subplans that import one module would collide on its bytecode.
PLAIN_EXCLUDES = "__pycache__/\n"
# Signatures for a listed file that is not there, and for one that must be read again whatever its stat data.
_ABSENT = 0
_RACY = 1
_Seen = dict[str, tuple[int, int]]


def is_checkout(folder: Path) -> bool:
    return (folder / ".git").exists()


def _ls_files(root: Path, *options: str) -> bytes:
    if is_checkout(root):
        return git(root, "ls-files", "-z", "--exclude-standard", *options)
    with tempfile.TemporaryDirectory() as scratch:
        make_repository(Path(scratch))
        Path(scratch, "info", "exclude").write_text(PLAIN_EXCLUDES)
        return git(root, f"--git-dir={scratch}", "--work-tree=.", "ls-files", "-z", "--exclude-standard", *options)


def without(paths: list[str], excluded: Sequence[str]) -> list[str]:
    prefixes = tuple(f"{path}/" for path in (RESOURCES, *excluded))
    return [path for path in paths if not f"{path}/".startswith(prefixes)]


def _is_nested(root: Path, path: str) -> bool:
    """Whether a folder is a repository whose files are the project's. Another worktree of the project's own is not."""
    return is_checkout(root / path) and common_git_folder(root / path) != common_git_folder(root)


def list_files(root: Path, excluded: Sequence[str] = ()) -> list[str]:
    """Every file that a snapshot would hold, those of submodules and nested repositories too."""
    if (pristine := pristine_files(root)) is not None:
        return without(list(pristine), excluded)
    found = []
    absent = set()
    for path in without(split(_ls_files(root, "--cached", "--others")), excluded):
        path = path.rstrip("/")
        info = lstat(f"{root}/{path}")
        if info is None:
            absent.add(path)
        elif not stat.S_ISDIR(info.st_mode):
            found.append(path)
        elif _is_nested(root, path):
            found += without([f"{path}/{inner}" for inner in list_files(root / path)], excluded)
    return [*found, *left_out(root, absent)]


def list_ignored(root: Path, nested: Sequence[str], excluded: Sequence[str]) -> list[str]:
    """The outermost ignored files and folders. `nested` lists the repositories inside this one."""
    paths = []
    for prefix in ("", *(f"{path}/" for path in nested)):
        listed = split(_ls_files(root / prefix, "--others", "--ignored", "--directory"))
        paths += [prefix + path.rstrip("/") for path in listed]
    # git also lists a folder that is not ignored itself, when all that is in it is.
    holders = {parent for path in paths for parent in parents_of(path)}
    return without([path for path in paths if path not in holders], excluded)


class Snapshot(NamedTuple):
    tree: TreeId = EMPTY
    # What git listed, then the files, with the signature and the time of each.
    listing: bytes = b""
    paths: Sequence[str] = ()
    signatures: Sequence[int] = ()
    times: Sequence[int] = ()
    nested: Sequence[str] = ()
    # Those of the paths that a sparse checkout leaves out, and that the tree holds.
    outside: Sequence[str] = ()
    # Whether it is known to be HEAD as git checks that out.
    is_pristine: bool = False


class Snapshots:
    """Takes snapshots of one folder, reading only the files whose stat data changed since the last one."""

    def __init__(self, trees: Trees, root: Path, memo: Path, excluded: Sequence[str] = ()) -> None:
        self._trees = trees
        self._root = root
        self._memo = memo
        self._excluded = excluded

    def _load(self) -> Snapshot:
        try:
            raw = self._memo.read_bytes()
            if raw[:4] == _checksum(raw[4:]):
                tree, listing, paths, signatures, times, nested = marshal.loads(raw[4:])
                if tree in self._trees.objects:
                    return Snapshot(tree, listing, split(paths), signatures, times, nested)
        except (OSError, ValueError, EOFError):
            pass  # it only saves time
        return Snapshot()

    def take(self) -> Snapshot:
        files = pristine_files(self._root)
        found = self._as_listed() if files is None else self._of(files)
        if _ABSENT not in found.signatures:
            return found
        absent = {path for path, mark in zip(found.paths, found.signatures, strict=True) if mark == _ABSENT}
        if not (rows := left_out(self._root, absent)):
            return found
        tree = with_left_out(self._trees, self._root, found.tree, rows, self._memo.with_suffix(".sparse"))
        return found._replace(tree=tree, outside=list(rows))

    def _of(self, files: dict[str, int]) -> Snapshot:
        old = self._load()
        stale = {path for path, mark in zip(old.paths, old.signatures, strict=True) if files.get(path) != mark}
        listing = os.fsencode("".join(f"{path}\0" for path in files))
        return self._updated(old, stale, listing, time.time_ns())._replace(is_pristine=True)

    def _as_listed(self) -> Snapshot:
        started_ns = time.time_ns()
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(_ls_files, self._root, "--cached", "--others")
            old = self._load()
            stale = self._stale(old.paths, old.signatures)
            return self._updated(old, stale, pending.result(), started_ns)

    def _updated(self, old: Snapshot, stale: set[str], listing: bytes, started_ns: int) -> Snapshot:
        if listing == old.listing and not stale and not old.nested and old.tree != EMPTY:
            return old
        rows = zip(old.paths, old.signatures, old.times, strict=True)
        known = {path: (mark, mtime) for path, mark, mtime in rows if path not in stale}
        try:
            with in_turn():
                changes, seen, nested = self._read(without(split(listing), self._excluded), known, started_ns)
        except PermissionError as error:
            raise ConfigurationError(f"cannot read {error.filename}", "make it readable, or ignore it.") from None
        tree = self._trees.write(old.tree, dict.fromkeys(path for path in old.paths if path not in seen) | changes)
        self._trees.objects.flush()
        signatures, times = ([pair[column] for pair in seen.values()] for column in (0, 1))
        paths = os.fsencode("".join(f"{path}\0" for path in seen))
        raw = marshal.dumps((tree, listing, paths, signatures, times, nested))
        self._memo.parent.mkdir(exist_ok=True)
        replace_file(self._memo, _checksum(raw) + raw)
        return Snapshot(tree, listing, list(seen), signatures, times, nested)

    def _stale(self, paths: Sequence[str], signatures: Sequence[int]) -> set[str]:
        stale = set()
        root = os.open(self._root, os.O_RDONLY)
        try:
            for path, old in zip(paths, signatures, strict=True):
                try:
                    now = signature(os.lstat(path, dir_fd=root))
                except OSError:
                    now = _ABSENT
                if now != old:
                    stale.add(path)
        finally:
            os.close(root)
        return stale

    def _read(self, listed: list[str], known: _Seen, since: int) -> tuple[Changes, _Seen, list[str]]:
        changes: Changes = {}
        seen = {}
        nested = []
        is_link = cache(lambda folder: os.path.islink(f"{self._root}/{folder}"))
        for path in listed:  # grows as nested repositories are found
            if path in known:
                seen[path] = known[path]
                continue
            path = path.rstrip("/")
            changes[path] = None
            seen[path] = (_ABSENT, 0)
            if (info := lstat(f"{self._root}/{path}")) is None:
                continue
            seen[path] = _RACY if is_racy(info.st_ctime_ns, since) else signature(info), info.st_mtime_ns
            # The index may still list files under a folder that has since become a link.
            if any(map(is_link, parents_of(path))):
                continue
            if stat.S_ISDIR(info.st_mode) and _is_nested(self._root, path):
                nested.append(path)
                seen[path] = _RACY, 0
                inner = split(_ls_files(self._root / path, "--cached", "--others"))
                listed += without([f"{path}/{name}" for name in inner], self._excluded)
            else:
                with suppress(FileNotFoundError):  # an editor's temporary file, say
                    changes[path] = store_file(self._trees, f"{self._root}/{path}", info)
        return changes, seen, nested


def _checksum(raw: bytes) -> bytes:
    return zlib.crc32(raw).to_bytes(4)
