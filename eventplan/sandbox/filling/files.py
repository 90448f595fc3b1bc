"""A real folder that holds a known tree, and can say how it has been changed and go back."""

import fcntl
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from eventplan.domain.errors import SandboxError
from eventplan.domain.ids import EMPTY, TreeId
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.filling.index import Index
from eventplan.vcs.disk import entry_at, is_racy, lstat, remove, signature, write_content, write_file
from eventplan.vcs.trees import EXECUTABLE, FILE, Trees, is_folder, mode_of, parents_of
from eventplan.vcs.turns import in_turn
from eventplan.vcs.watch import Watcher

# By number: fcntl names it only from Python 3.12, and many builds of Python lack os.copy_file_range.
_FICLONE = 0x40049409
_SETTLING_SECONDS = 0.005


@dataclass
class Manifest:
    tree: TreeId = EMPTY
    # Each file's stat signature; None if it cannot be trusted.
    files: dict[str, int | None] = field(default_factory=dict)
    folders: set[str] = field(default_factory=lambda: {""})
    # Files that are no part of the tree: where each was copied from, or "" if `setup` made it.
    extras: dict[str, str] = field(default_factory=dict)
    # Identifies the `setup` whose work is in place; "" once some of that work is gone.
    setup: str | None = None
    # The modification times that files were given, and the rows of git's index.
    times: dict[str, int] = field(default_factory=dict)
    index: dict[bytes, bytes] = field(default_factory=dict)


@dataclass
class Survey:
    """Known files that were touched or are gone, and the outermost paths that are new."""

    changed: set[str] = field(default_factory=set)
    gone: set[str] = field(default_factory=set)
    new: set[str] = field(default_factory=set)


def copy_file(source: str, target: str) -> None:
    """Copy a file or a link. On a file system that has reflinks, the copy shares its blocks."""
    if sys.platform == "linux" and not os.path.islink(source):
        with suppress(OSError), open(source, "rb") as reader, open(target, "wb") as writer:
            fcntl.ioctl(writer, _FICLONE, reader.fileno())
            return shutil.copystat(source, target)
    shutil.copy2(source, target, follow_symlinks=False)


class SandboxFiles:
    def __init__(self, trees: Trees, root: str, manifest: Manifest, blueprint: Blueprint, watched: bool = True) -> None:
        self._trees = trees
        self.root = root
        self.manifest = manifest
        self._blueprint = blueprint
        self.index = Index(manifest.index)
        # Whether a copy of an ignored file had to make way for a file of a tree.
        self.displaced = False
        os.makedirs(root, exist_ok=True)
        self._inode = os.lstat(root).st_ino
        self._watcher = Watcher(root)
        if not watched:
            self._watcher.close()
        self._touched: set[str] | None = None
        self._watched: set[str] = set()
        self._survey: Survey | None = None
        # Files of the tree that a command changed or removed, until the next `check_out`.
        self._spoilt: set[str] = set()
        # The folder around shows what the umask, the owner and the group of a new file are.
        around = os.lstat(os.path.dirname(root))
        self._folder_mode = around.st_mode | 0o700
        self._as_new = {
            mode: (stat.S_IFREG | around.st_mode & bits, 1, around.st_uid, around.st_gid)
            for mode, bits in ((FILE, 0o666), (EXECUTABLE, 0o777))
        }

    def close(self) -> None:
        self._watcher.close()

    def hand_over(self) -> None:
        """Someone else is about to write in the folder."""
        self._survey = None

    def survey(self) -> Survey:
        info = lstat(self.root)
        if info is None or info.st_ino != self._inode or not stat.S_ISDIR(info.st_mode):
            raise SandboxError(f"the sandbox at {self.root} vanished")
        self._mend_mode("", info.st_mode)
        if self._survey is None:
            touched = self._watcher.drain()
            self._touched = None if touched is None or self._touched is None else self._touched | touched - {".git"}
            # A write through a second name is reported for that name alone. It may be gone again by now, or with no
            # namespace it may lie outside.
            trusted = self._blueprint.namespace and not self._watcher.lost_a_name
            self._survey = self._look_at(self._touched) if trusted and self._touched is not None else None
        if self._survey is None:
            with in_turn():
                self._survey = self._scan()
        return self._survey

    def _mend_mode(self, folder: str, mode: int) -> None:
        """The tree's folders are as a checkout would make them. Those of `setup` need only be open to their owner."""
        if mode == self._folder_mode:
            return
        if mode & 0o700 != 0o700 or self._is_the_trees(folder):
            os.chmod(f"{self.root}/{folder}", stat.S_IMODE(self._folder_mode))

    def _is_the_trees(self, folder: str) -> bool:
        return not folder or is_folder(self._trees.entry(self.manifest.tree, folder))

    def written(self) -> set[str]:
        changed = self.survey().changed
        if self._touched is None:
            return changed
        # A file with no signature is taken for changed, until the watcher says otherwise.
        return {path for path in changed if path in self._touched or self.manifest.files[path] is not None}

    def is_being_emptied(self) -> bool:
        """Whether files are still going, although the command and all that it started have ended."""
        return bool(self.survey().gone and self._watcher.wait(_SETTLING_SECONDS) and self._watcher.lost_a_name)

    def _look_at(self, touched: set[str]) -> Survey | None:
        """None if the touched paths do not tell the whole story: a folder changed, or a file has two names."""
        survey = Survey()
        if not touched.isdisjoint(self.manifest.folders):
            return None
        for path in touched:
            info = lstat(f"{self.root}/{path}")
            if info and (info.st_nlink > 1 or stat.S_ISDIR(info.st_mode)):
                return None
            if path in self.manifest.files:
                (survey.changed if info and not stat.S_ISDIR(info.st_mode) else survey.gone).add(path)
            if info and path not in survey.changed:
                survey.new.add(path)
        return survey

    def _scan(self) -> Survey:
        survey = Survey()
        files = self.manifest.files
        known_folders = self.manifest.folders
        seen = set()
        folders = [""]
        for folder in folders:
            prefix = f"{folder}/" if folder else ""
            for child in list(os.scandir(f"{self.root}/{folder}")):
                path = prefix + child.name
                if child.is_dir(follow_symlinks=False):
                    if path in known_folders:
                        folders.append(path)
                        self._mend_mode(path, child.stat(follow_symlinks=False).st_mode)
                        continue
                elif path in files:
                    seen.add(path)
                    if files[path] != signature(child.stat(follow_symlinks=False)) or path in (self._touched or ()):
                        survey.changed.add(path)
                    continue
                survey.new.add(path)
        survey.new.discard(".git")
        # A folder that was touched may be a new one of the same name.
        same = self._watched if self._touched is not None and self._touched.isdisjoint(folders) else set()
        self._watcher.add(set(folders) - same)
        self._watched = set(folders)
        survey.gone = files.keys() - seen
        self.manifest.folders = set(folders)
        return survey

    def restore(self) -> None:
        """Undo whatever was done in the folder. The tree's own files wait for `check_out`, which may want them so."""
        survey = self.survey()
        manifest = self.manifest
        for path in survey.new:
            remove(f"{self.root}/{path}")
        for path in survey.gone:
            del manifest.files[path]
        for path in survey.changed | survey.gone:
            if (source := manifest.extras.pop(path, None)) is None:
                self._spoilt.add(path)
                continue
            if path in survey.changed:
                remove(f"{self.root}/{path}")
                del manifest.files[path]
            if source:
                self.carry(path, source)
            else:
                manifest.setup = ""
        self.settle()

    def settle(self) -> None:
        """The folder is as its manifest says; forget the events of our own writes."""
        self._watcher.drain()
        self._touched = set()
        self._survey = Survey()

    def check_out(self, tree: TreeId, template: "SandboxFiles | None" = None) -> None:
        """Go from the tree that the folder holds to another. Files that `template` holds are copied from it."""
        trees = self._trees
        spoilt = self._spoilt
        held = self.manifest
        wanted = {path: new for path, (_, new) in trees.diff(held.tree, tree).items()}
        wanted |= {path: trees.file(tree, path) for path in spoilt - wanted.keys()}
        self.drop(path for path, entry in wanted.items() if entry is None)
        for path, entry in wanted.items():
            if entry is None:
                continue
            if not (path in held.files and path not in held.extras and self._rewritten(path, entry, path in spoilt)):
                shared = template and trees.file(template.manifest.tree, path) == entry
                self._write(path, entry, template.root if template and shared else None)
            base = self._blueprint.base
            of_base = tree == base or entry == trees.file(base, path)
            self._note(path, entry, self._blueprint.times.get(path) if of_base else None)
        held.tree = tree
        self._spoilt = set()

    def _rewritten(self, path: str, entry: str, may_be_right: bool) -> bool:
        """Write over a file, if nothing would tell it from a new one. That spares freeing and finding its blocks."""
        info = os.lstat(full := f"{self.root}/{path}")
        if (info.st_mode, info.st_nlink, info.st_uid, info.st_gid) != self._as_new.get(mode_of(entry)):
            return False
        if may_be_right and entry_at(full) == entry:
            os.utime(full)
            return True
        with open(full, "r+b", buffering=0) as file:
            file.truncate(write_content(self._trees, file.fileno(), entry))
        return True

    def set_times(self) -> None:
        """Give the files of the base, which the folder holds, the times that the user's have now."""
        given = self.manifest.times
        wanted = self._blueprint.times
        if wanted == given:
            return
        for path, _ in wanted.items() - given.items():
            if entry := self._trees.file(self.manifest.tree, path):
                self._note(path, entry, wanted[path])

    def _note(self, path: str, entry: str, mtime_ns: int | None) -> None:
        if mtime_ns is None:
            self.manifest.times.pop(path, None)
        else:
            os.utime(f"{self.root}/{path}", ns=(time.time_ns(), mtime_ns), follow_symlinks=False)
            self.manifest.times[path] = mtime_ns
        info = os.lstat(f"{self.root}/{path}")
        # A write gives a file the time of the moment, so one with an older time cannot be written unseen.
        self.manifest.files[path] = None if is_racy(info.st_mtime_ns) else signature(info)
        self.index.set(path, entry, info)

    def drop(self, paths: Iterable[str]) -> None:
        """Remove known files, and the folders that this leaves empty."""
        for path in list(paths):
            if path in self.manifest.files:  # else a command has removed it
                os.unlink(f"{self.root}/{path}")
                del self.manifest.files[path]
            self.manifest.times.pop(path, None)
            if (source := self.manifest.extras.pop(path, None)) is None:
                self.index.drop(path)
            elif source:
                self.displaced = True
            else:
                self.manifest.setup = ""
            for parent in filter(self.manifest.folders.__contains__, parents_of(path)):
                try:
                    os.rmdir(f"{self.root}/{parent}")
                except OSError:
                    break
                self.manifest.folders.discard(parent)

    def drop_extras(self) -> None:
        """Leave the tree alone in the folder."""
        self.drop(self.manifest.extras)
        for folder in sorted(self.manifest.folders, reverse=True):
            if not self._is_the_trees(folder):
                os.rmdir(f"{self.root}/{folder}")
                self.manifest.folders.remove(folder)

    def _write(self, path: str, entry: str, template: str | None = None) -> None:
        self._make_room(path)
        if template:
            copy_file(f"{template}/{path}", f"{self.root}/{path}")
        else:
            write_file(self._trees, f"{self.root}/{path}", entry)

    def _make_room(self, path: str) -> None:
        """The tree's own files win over extras that stand in their way."""
        manifest = self.manifest
        if path in manifest.files:
            self.drop([path])
        elif path in manifest.folders:
            self.drop(inner for inner in manifest.files if inner.startswith(f"{path}/"))
            remove(f"{self.root}/{path}")
            manifest.folders = {other for other in manifest.folders if not f"{other}/".startswith(f"{path}/")}
        self.make_folder(path.rpartition("/")[0])

    def make_folder(self, path: str) -> None:
        if path not in self.manifest.folders:
            self._make_room(path)
            os.mkdir(f"{self.root}/{path}")
            self.manifest.folders.add(path)
            self._watcher.add([path])

    def is_free(self, path: str) -> bool:
        files = self.manifest.files
        return path not in files and not any(parent in files for parent in parents_of(path))

    def carry(self, path: str, source: str) -> None:
        """Copy an ignored file in. From os.devnull, make an empty one to mount on."""
        if self.is_free(path) and path not in self.manifest.folders and os.path.lexists(source):
            self._make_room(path)
            if source == os.devnull:
                open(f"{self.root}/{path}", "x").close()
            else:
                copy_file(source, f"{self.root}/{path}")
                # What the user has built since is of other sources, and must not pass for up to date.
                if 0 < self._blueprint.drawn_ns < os.lstat(source).st_ctime_ns:
                    os.utime(f"{self.root}/{path}", (1, 1), follow_symlinks=False)
            info = os.lstat(f"{self.root}/{path}")
            self.manifest.files[path] = None if is_racy(info.st_mtime_ns) else signature(info)
            self.manifest.extras[path] = source

    def keep_setup(self, identity: str) -> None:
        """Keep what `setup` made as extras. What it did to the tree's own files is undone."""
        survey = self.survey()
        manifest = self.manifest
        made = list(survey.new | {path for path in survey.changed if path in manifest.extras})
        made = [path for path in made if not self._trees.entry(manifest.tree, path)]
        survey.new.difference_update(made)
        survey.changed.difference_update(made)
        for path in survey.gone & manifest.extras.keys():
            survey.gone.remove(path)
            del manifest.files[path], manifest.extras[path]
        for path in made:
            info = os.lstat(f"{self.root}/{path}")
            if stat.S_ISDIR(info.st_mode):
                manifest.folders.add(path)
                self._watcher.add([path])
                made += [f"{path}/{name}" for name in os.listdir(f"{self.root}/{path}")]
            else:
                manifest.files[path] = signature(info)
                manifest.extras[path] = ""
        self.restore()
        manifest.setup = identity
