"""A real folder that holds a known tree, and can say how it has been changed and go back."""

import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from eventplan.core.errors import SandboxError
from eventplan.trees.disk import is_racy, lstat, remove, signature, write_file
from eventplan.trees.trees import EMPTY, Trees, parents_of
from eventplan.watch import Watcher

# By number: fcntl names it only from Python 3.12, and many builds of Python lack os.copy_file_range.
_FICLONE = 0x40049409


@dataclass
class Manifest:
    tree: str = EMPTY
    # Each file's stat signature; None if it cannot be trusted.
    files: dict[str, int | None] = field(default_factory=dict)
    folders: set[str] = field(default_factory=lambda: {""})
    # Files that are no part of the tree: where each was copied from, or "" if `setup` made it.
    extras: dict[str, str] = field(default_factory=dict)
    # Identifies the `setup` whose work is in place.
    setup: str | None = None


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


class Folder:
    def __init__(self, trees: Trees, root: str, manifest: Manifest, watched: bool = True) -> None:
        self._trees, self.root, self.manifest = trees, root, manifest
        os.makedirs(root, exist_ok=True)
        self._inode = os.lstat(root).st_ino
        self._watcher = Watcher(root)
        if not watched:
            self._watcher.close()
        self._touched: set[str] | None = None
        self._survey: Survey | None = None

    def close(self) -> None:
        self._watcher.close()

    def hand_over(self) -> None:
        """Someone else is about to write in the folder."""
        self._survey = None

    def survey(self) -> Survey:
        info = lstat(self.root)
        if info is None or info.st_ino != self._inode or not stat.S_ISDIR(info.st_mode):
            raise SandboxError(f"the sandbox at {self.root} vanished")
        if info.st_mode & 0o700 != 0o700:
            os.chmod(self.root, 0o755)
        if self._survey is None:
            touched = self._watcher.drain()
            self._touched = None if touched is None or self._touched is None else self._touched | touched - {".git"}
            self._survey = (self._touched is not None and self._look_at(self._touched)) or self._scan()
        return self._survey

    def _look_at(self, touched: set[str]) -> Survey | None:
        """None if the touched paths do not tell the whole story: a known folder changed, or a file has two names."""
        survey = Survey()
        if not touched.isdisjoint(self.manifest.folders):
            return None
        for path in touched:
            info = lstat(f"{self.root}/{path}")
            if info and info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode):
                return None
            if path in self.manifest.files:
                (survey.changed if info and not stat.S_ISDIR(info.st_mode) else survey.gone).add(path)
            if info and path not in survey.changed:
                survey.new.add(path)
        return survey

    def _scan(self) -> Survey:
        survey, files, known_folders = Survey(), self.manifest.files, self.manifest.folders
        seen, folders = set(), [""]
        for folder in folders:
            prefix = f"{folder}/" if folder else ""
            for child in list(os.scandir(f"{self.root}/{folder}")):
                path = prefix + child.name
                if child.is_dir(follow_symlinks=False):
                    if path in known_folders:
                        folders.append(path)
                        if child.stat(follow_symlinks=False).st_mode & 0o700 != 0o700:
                            os.chmod(child.path, 0o755)
                        continue
                elif path in files:
                    seen.add(path)
                    if files[path] != signature(child.stat(follow_symlinks=False)) or path in (self._touched or ()):
                        survey.changed.add(path)
                    continue
                survey.new.add(path)
        survey.new.discard(".git")
        survey.gone = files.keys() - seen
        self.manifest.folders = set(folders)
        self._watcher.add(folders)
        return survey

    def restore(self) -> None:
        """Undo whatever was done in the folder."""
        survey, manifest = self.survey(), self.manifest
        for path in survey.new | survey.changed:
            remove(f"{self.root}/{path}")
        for path in survey.changed | survey.gone:
            del manifest.files[path]
            source = manifest.extras.pop(path, None)
            if source is None:
                self._write(path, self._trees.file(manifest.tree, path) or "")
            elif source:
                self.carry(path, source)
            else:
                manifest.setup = None
        self.settle()

    def settle(self) -> None:
        """The folder is as its manifest says; forget the events of our own writes."""
        self._watcher.drain()
        self._touched, self._survey = set(), Survey()

    def check_out(self, tree: str, template: "Folder | None" = None) -> None:
        """Go from the tree that the folder holds to another. Files that `template` holds are copied from it."""
        diff = self._trees.diff(self.manifest.tree, tree)
        self.drop([path for path, (old, _) in diff.items() if old])
        written = []
        for path, (_, entry) in diff.items():
            if entry:
                shared = template and self._trees.file(template.manifest.tree, path) == entry
                written.append((path, self._write(path, entry, template.root if template and shared else None)))
        for path, info in written:
            self.manifest.files[path] = None if is_racy(info) else signature(info)
        self.manifest.tree = tree

    def drop(self, paths: Iterable[str]) -> None:
        """Remove known files, and the folders that this leaves empty."""
        for path in list(paths):
            os.unlink(f"{self.root}/{path}")
            del self.manifest.files[path]
            self.manifest.extras.pop(path, None)
            for parent in parents_of(path):
                try:
                    os.rmdir(f"{self.root}/{parent}")
                except OSError:
                    break
                self.manifest.folders.discard(parent)

    def _write(self, path: str, entry: str, template: str | None = None) -> os.stat_result:
        self._make_room(path)
        if template:
            copy_file(f"{template}/{path}", f"{self.root}/{path}")
        else:
            write_file(self._trees, f"{self.root}/{path}", entry)
        self.manifest.files[path] = None
        return os.lstat(f"{self.root}/{path}")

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
            self.manifest.files[path], self.manifest.extras[path] = None, source

    def keep_setup(self, identity: str) -> None:
        """Keep what `setup` made as extras. What it did to the tree's own files is undone."""
        survey, manifest = self.survey(), self.manifest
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
                manifest.files[path], manifest.extras[path] = signature(info), ""
        self.restore()
        manifest.setup = identity
