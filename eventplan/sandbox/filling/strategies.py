"""The sandbox strategies: a pooled folder (`git_worktree`, `copy_on_write`), and an overlay on one."""

import os
import re
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path

from eventplan.domain.errors import SandboxError
from eventplan.domain.ids import EMPTY, Changes, TreeId
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.environments.layers import Layer, copy_out, files_under
from eventplan.sandbox.filling.files import Manifest, SandboxFiles
from eventplan.sandbox.filling.index import Index
from eventplan.sandbox.filling.mirror import Seal, mirror
from eventplan.sandbox.filling.newfiles import NewFiles
from eventplan.sandbox.filling.repository import Repositories
from eventplan.sandbox.pool import BUILDS, PoolEntry
from eventplan.sandbox.running.processes import Mount
from eventplan.vcs.disk import lstat, remove, signature, store_file, write_file
from eventplan.vcs.trees import Trees, is_folder, parents_of, tree_of
from eventplan.vcs.turns import in_turn

# In the scratch folder: the part that a confined command may write, and the file that EVENTPLAN_CHANGED names.
OUTBOX = "out"
CHANGED = "changed"

RunSetup = Callable[["Sandbox"], None]


class Sandbox(ABC):
    """One boundary's private files. `path` is the folder that its writes land in."""

    def __init__(
        self, blueprint: Blueprint, trees: Trees, pooled: PoolEntry, repositories: Repositories | None
    ) -> None:
        self.blueprint = blueprint
        self._trees = trees
        self._pooled = pooled
        self._repositories = repositories
        self.path = pooled.folder / "files"
        self.scratch = pooled.folder / "scratch"
        self.builds = pooled.folder / BUILDS
        self._tree = EMPTY
        self._mount_count = 0
        # What `setup` wrote into mounted ignored folders.
        self.setup_layer = pooled.folder / "layer"
        self._in_setup = False
        self._index_signature = 0
        self._git_seal = Seal()
        self.base_commit: str | None = None
        self._shown: dict[str, Layer] = {}
        # Of the shown paths that are mounted: the folder that takes the writes, or a file's own copy.
        self._private: dict[str, Path] = {}
        pooled.guard()

    @property
    def seen_at(self) -> Path:
        """Where a command finds the files."""
        return self.blueprint.root if self.blueprint.namespace else self.path

    def prepare(self, tree: TreeId, run_setup: RunSetup) -> None:
        """Hold exactly this tree, whatever the sandbox was used for before."""
        mirror(str(self.scratch), {CHANGED: self.list_changed(tree)}, [OUTBOX])
        self._shown = {}
        self._private = {}
        self.fill(tree, run_setup)
        self._start_repository(tree)

    def move_to(self, tree: TreeId, run_setup: RunSetup) -> None:
        """Hold another tree, and leave git as it is."""
        if tree == self._tree:
            return
        if self._repositories:
            os.rename(self.path / ".git", self.scratch / "git")
        self.fill(tree, run_setup)
        if self._repositories:
            os.rename(self.scratch / "git", self.path / ".git")
        self._tree = tree
        (self.scratch / CHANGED).write_bytes(self.list_changed(tree))

    def writable(self) -> Path:
        """`path`, for eventplan itself to write in as a command would."""
        return self.path

    def keeping(self, name: str, source: object, write: Callable[[Path], None]) -> Path:
        """A small folder beside the files. It is written again only for another source, or if a command changed it."""
        folder = self._pooled.folder / name
        written = self._pooled.written
        if written.get(folder) != (source, _signatures(folder)):
            remove(folder)
            write(folder)
            written[folder] = source, _signatures(folder)
        return folder

    def has_spoilt_one(self) -> bool:
        """Whether a command has changed a folder that `keeping` wrote."""
        written = self._pooled.written
        spoilt = [folder for folder, (_, signatures) in written.items() if signatures != _signatures(folder)]
        for folder in spoilt:
            del written[folder]
        return bool(spoilt)

    def was_given(self, path: str) -> bool:
        """Whether it is a layer's, or lies under an overlay."""
        shown = any(f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/") for other in self._shown)
        return shown or any(os.path.lexists(layer / path) for layer in self._layers()[1:])

    def holds(self, path: str) -> bool:
        return self.was_given(path) or os.path.lexists(self.path / path)

    def list_changed(self, tree: TreeId) -> bytes:
        diff = self._trees.diff(self.blueprint.base, tree)
        return os.fsencode("".join([f"{path}\0" for path, (_, new) in diff.items() if new]))

    def is_intact(self) -> bool:
        return self._pooled.is_intact()

    def require_intact(self) -> None:
        if not self.is_intact():
            raise self._vanished()

    def _vanished(self) -> SandboxError:
        return SandboxError(f"the sandbox at {self.path} vanished", "if something cleaned the cache, retry.")

    @abstractmethod
    def _index(self) -> Index: ...

    @abstractmethod
    def fill(self, tree: TreeId, run_setup: RunSetup) -> None: ...

    @abstractmethod
    def _changed_tree(self) -> TreeId: ...

    @abstractmethod
    def written(self) -> Iterable[str]:
        """At least the files of its tree that a command wrote, whether or not it changed them."""

    @abstractmethod
    def _cover(self) -> Mount: ...

    @abstractmethod
    def close(self) -> None: ...

    def discard(self) -> None:
        self._pooled.discard()

    def capture(self) -> TreeId:
        """The files as they are now, less the ignored ones."""
        tree = self._changed_tree()
        if tree == EMPTY != self._tree and self._repositories and not (self.path / ".git").exists():
            raise self._vanished()
        self.require_intact()
        return tree

    @cached_property
    def _borrowed(self) -> dict[str, str]:
        """The object folders that the sandbox's git reads, by where it finds them."""
        sources = [f"{self._trees.objects.repository}/objects", self.blueprint.history.objects]
        return {
            f"{self._pooled.folder}/objects{number}" if self.blueprint.namespace else source: source
            for number, source in enumerate(sources)
            if source and self._repositories and os.path.isdir(source)
        }

    def _start_repository(self, tree: TreeId) -> None:
        self._tree = tree
        if not self._repositories:
            return
        folder = f"{self.path}/.git"
        index = self._index()
        contents = tree, index.encoded()
        if not self._git_seal.holds(contents):
            self._trees.objects.flush()
            self.base_commit = self._repositories.create(folder, tree, self.blueprint.base, index, list(self._borrowed))
            self._index_signature = signature(os.lstat(f"{folder}/index"))
            self._git_seal.set(folder, contents)

    def _overlay(self, target: Path, upper: Path, *lowers: Path) -> Mount:
        # A volatile overlay cannot use a work folder twice.
        self._mount_count += 1
        work = self.scratch / f"work{self._mount_count}"
        work.mkdir(parents=True)
        upper.mkdir(exist_ok=True)
        return ("overlay", *map(str, (target, work, upper, *lowers)))

    def enter(self) -> tuple[list[Mount], list[Mount]]:
        """Hand the sandbox to a command: the mounts that read the real project, then those that cover it."""
        if not self.blueprint.namespace:
            return [], []
        root = self.blueprint.root
        view = self.scratch / "ignored"
        first: list[Mount] = [("read-only", target, source) for target, source in self._borrowed.items()]
        if self.blueprint.mounted and self._in_setup:
            first.append(self._overlay(view, self.setup_layer, root))
        elif self.blueprint.mounted:
            layers = [self.setup_layer] if self.setup_layer.exists() else []
            first.append(self._overlay(view, self.scratch / "upper", *layers, root))
        then = [self._cover(), *(("optional", f"{root}/{p}", f"{view}/{p}") for p in self._still_mounted())]
        for path, private in sorted(self._private.items()):
            lower = self._shown[path].folder / path
            then.append(
                self._overlay(root / path, private, lower)
                if lower.is_dir()
                else ("bind", f"{root}/{path}", f"{private}")
            )
        return first, then

    def _still_mounted(self) -> list[str]:
        return [path for path in self.blueprint.mounted if self._shown.keys().isdisjoint([path, *parents_of(path)])]

    def show(self, layers: Iterable[Layer], tree: TreeId, copied: bool = False) -> None:
        """Put the layers' paths in place of whatever is there, but for the files of `tree`. Later layers win."""
        before = self._shown
        self._shown = {path: layer for layer in layers for path in layer.paths}
        stale = {path for path in before.keys() | self._shown.keys() if before.get(path) != self._shown.get(path)}
        for path in sorted(stale | {path for path in self._shown if not stale.isdisjoint(parents_of(path))}):
            self._private.pop(path, None)
            if not any(self._trees.file(tree, up) or (self.path / up).is_symlink() for up in parents_of(path)):
                self._show(path, tree, copied)

    def _show(self, path: str, tree: TreeId, copied: bool) -> None:
        layer = self._shown.get(path)
        shared = self._trees.entry(tree, path) is not None
        if not shared:
            remove(self.path / path)
        if layer is None:
            return
        is_folder = (layer.folder / path).is_dir() and not (layer.folder / path).is_symlink()
        covered = not {*self._private, *self._still_mounted()}.isdisjoint(parents_of(path))
        wanted = is_folder and self.blueprint.namespace and path in layer.large
        if (covered or wanted) and not (shared or copied):
            self._mount_count += 1
            (private := self.scratch / f"shown{self._mount_count}" / path).parent.mkdir(parents=True)
            self._private[path] = private
            if not is_folder:
                shutil.copy2(layer.folder / path, private, follow_symlinks=False)
        else:
            copy_out(
                layer, path, self.path, str(self.seen_at), (lambda p: self._trees.file(tree, p)) if shared else None
            )

            if is_folder and not shared and self.blueprint.strategy == "overlay":
                os.setxattr(self.path / path, "user.overlay.opaque", b"y")

    def new_files(self, also_ignored: Iterable[str] = ()) -> NewFiles:
        # What is shown never joins a result, even where this tree's rules do not ignore it.
        shown = (path for path in self._shown if "\n" not in path and not self._trees.entry(self._tree, path))
        rules = "".join("/" + re.sub(r"([][\\*? ])", r"\\\1", path) + "\n" for path in shown)
        rules += "".join(f"**/{name}\n" for name in also_ignored)
        return NewFiles(self.path, self._pooled.folder / "rules", self.blueprint.history.excludes + rules)

    def _store(self, path: str) -> str | None:
        if (info := lstat(f"{self.path}/{path}")) is None:
            return None
        if stat.S_ISREG(info.st_mode) and not info.st_mode & stat.S_IRUSR:
            os.chmod(f"{self.path}/{path}", info.st_mode | stat.S_IRUSR)
        return store_file(self._trees, f"{self.path}/{path}", info)

    def _with_new(self, changes: Changes, roots: Collection[str]) -> Changes:
        """Add to the changes of known files those new ones, at or under `roots`, that git would track."""
        index = lstat(f"{self.path}/.git/index") if self._repositories else None
        staged = index and signature(index) != self._index_signature
        if not (staged or roots):
            return changes
        finder = self.new_files()
        gone = [path for path, new in changes.items() if new is None]
        deleted = {path: old for path in gone if (old := self._trees.file(self._tree, path))}
        paths = finder.unignored(roots) + finder.moved(roots, deleted)
        added: Changes = {path: entry for path in paths if (entry := self._store(path))}
        if staged:
            for path in finder.forced(self.path / ".git/index"):
                if self._trees.file(self._tree, path):
                    continue
                if entry := self._store_ignored(path):
                    added[path] = entry
        return changes | added

    def _store_ignored(self, path: str) -> str | None:
        """It is in the topmost of the folders that are laid over each other."""
        mounted = not set(self.blueprint.mounted).isdisjoint([path, *parents_of(path)])
        layers = [self.scratch / "upper", self.setup_layer, self.blueprint.root] if mounted else self._layers()
        for layer in layers:
            if any(os.path.islink(layer / parent) for parent in parents_of(path)):
                break
            if info := lstat(layer / path):
                return store_file(self._trees, str(layer / path), info)
        return None

    def _layers(self) -> list[Path]:
        return [self.path]


class FolderSandbox(Sandbox):
    """A real folder, so every file operation works. Recycling it costs what changed."""

    def __init__(
        self,
        blueprint: Blueprint,
        trees: Trees,
        claim: tuple[PoolEntry, Manifest],
        repositories: Repositories | None,
        template: SandboxFiles | None = None,
        watched: bool = True,
    ) -> None:
        super().__init__(blueprint, trees, claim[0], repositories)
        self.folder = SandboxFiles(trees, str(self.path), claim[1], blueprint, watched)
        self._template = template
        self._ignored_are_in = False

    def fill(self, tree: TreeId, run_setup: RunSetup) -> None:
        folder = self.folder
        blueprint = self.blueprint
        folder.restore()
        if folder.manifest.setup != (blueprint.setup and blueprint.setup_identity):
            folder.drop_extras()
            remove(self.setup_layer)
            folder.manifest.setup = None
            self._ignored_are_in = False
        if folder.displaced or not self._ignored_are_in:
            self._add_ignored_and_set_up(run_setup)
        folder.check_out(tree, self._template)
        for path in blueprint.empty_folders:
            if folder.is_free(path):
                folder.make_folder(path)
        for path in blueprint.mounted:
            if not (blueprint.root / path).is_dir():
                folder.carry(path, os.devnull)
            elif folder.is_free(path):
                folder.make_folder(path)
        folder.settle()

    def _add_ignored_and_set_up(self, run_setup: RunSetup) -> None:
        folder = self.folder
        blueprint = self.blueprint
        with in_turn():
            folder.check_out(blueprint.base, self._template)
            folder.set_times()
        for path, source in blueprint.carried.items():
            folder.carry(path, source)
        self._ignored_are_in = True
        folder.displaced = False
        if blueprint.setup and folder.manifest.setup is None:
            for path in blueprint.mounted:
                if (blueprint.root / path).is_dir() and folder.is_free(path):
                    folder.make_folder(path)
            folder.settle()
            self._start_repository(blueprint.base)
            self._in_setup = True
            try:
                run_setup(self)
            finally:
                self._in_setup = False
            folder.keep_setup(blueprint.setup_identity)

    def enter(self) -> tuple[list[Mount], list[Mount]]:
        self.folder.hand_over()
        return super().enter()

    def writable(self) -> Path:
        self.folder.hand_over()
        return self.path

    def _show(self, path: str, tree: TreeId, copied: bool) -> None:
        self.folder.hand_over()
        super()._show(path, tree, copied)

    def _index(self) -> Index:
        return self.folder.index

    def _cover(self) -> Mount:
        return "bind", str(self.blueprint.root), str(self.path)

    def _changed_tree(self) -> TreeId:
        survey = self.folder.survey()
        extras = self.folder.manifest.extras
        changes: Changes = dict.fromkeys(survey.gone - extras.keys())
        changes |= {path: self._store(path) for path in survey.changed - extras.keys()}
        # A file that `setup` made, or a copy of an ignored one, counts if it was rewritten and is not ignored now.
        rewritten = [path for path in survey.changed & extras.keys() if self._differs(path, extras[path])]
        changes = self._with_new(changes, [*survey.new, *rewritten])
        if self.folder.is_being_emptied():
            raise self._vanished()
        return self._trees.write(self._tree, changes)

    def written(self) -> Iterable[str]:
        return self.folder.written()

    def _differs(self, path: str, source: str) -> bool:
        ours = lstat(f"{self.path}/{path}")
        theirs = lstat(source)
        return not (ours and theirs) or (ours.st_mtime_ns, ours.st_size) != (theirs.st_mtime_ns, theirs.st_size)

    def hand_on(self) -> tuple[PoolEntry, Manifest]:
        """For another plan's sandbox to be made in its place. That one clears away all that it does not want."""
        folder = self.folder
        folder.manifest.files |= dict.fromkeys(folder.survey().changed)
        folder.manifest.index = folder.index.rows()
        folder.close()
        return self._pooled, folder.manifest

    def close(self) -> None:
        """Go back to the pool holding the base alone: no result, and no copy of an ignored file."""
        folder = self.folder
        folder.survey()
        folder.close()
        with in_turn():
            self._return_to_base()
        self._pooled.put_back(folder.manifest)

    def _return_to_base(self) -> None:
        folder = self.folder
        folder.restore()
        folder.drop(path for path, source in folder.manifest.extras.items() if source)
        folder.check_out(self.blueprint.base)
        for path in [*self.blueprint.mounted, *self.blueprint.empty_folders]:
            for empty in (path, *parents_of(path)):
                if empty in folder.manifest.folders and not os.listdir(self.path / empty):
                    os.rmdir(self.path / empty)
                    folder.manifest.folders.remove(empty)
        folder.manifest.index = folder.index.rows()
        remove(self.path / ".git")
        remove(self.scratch)

    def discard(self) -> None:
        self.folder.close()
        super().discard()


class OverlaySandbox(Sandbox):
    """An overlay on a folder of the base that all of a run's sandboxes share. `path` holds only what differs."""

    def __init__(
        self,
        blueprint: Blueprint,
        trees: Trees,
        pooled: PoolEntry,
        repositories: Repositories | None,
        get_lower: Callable[[RunSetup], FolderSandbox],
    ) -> None:
        super().__init__(blueprint, trees, pooled, repositories)
        self._get_lower = get_lower

    def fill(self, tree: TreeId, run_setup: RunSetup) -> None:
        self._lower = self._get_lower(run_setup)
        self.setup_layer = self._lower.setup_layer
        remove(self.path)
        self._write_difference(self.blueprint.base, tree, str(self.path))
        self._pooled.guard()

    def is_intact(self) -> bool:
        return super().is_intact() and self._lower.is_intact()

    def _layers(self) -> list[Path]:
        return [self.path, self._lower.path]

    def _index(self) -> Index:
        if not (diff := self._trees.diff(self.blueprint.base, self._tree)):
            return self._lower.folder.index
        index = Index(dict(self._lower.folder.index.rows()))
        for path, (_, entry) in diff.items():
            if entry:
                index.set(path, entry, os.lstat(f"{self.path}/{path}"))
            else:
                index.drop(path)
        return index

    def _write_difference(self, old: TreeId, new: TreeId, folder: str) -> None:
        os.mkdir(folder)
        before = self._trees.entries(old)
        after = self._trees.entries(new)
        for name in {name for name, _ in before.items() ^ after.items()}:
            if (entry := after.get(name)) is None:
                os.mknod(f"{folder}/{name}", stat.S_IFCHR, 0)  # a whiteout
            elif is_folder(entry):
                self._write_difference(self._trees.subtree(old, name), tree_of(entry), f"{folder}/{name}")
            else:
                write_file(self._trees, f"{folder}/{name}", entry)

    def _cover(self) -> Mount:
        return self._overlay(self.blueprint.root, self.path, self._lower.path)

    def _changed_tree(self) -> TreeId:
        if not self.path.is_dir() or not self._lower.path.is_dir():
            raise self._vanished()
        changes: Changes = {}
        new: list[str] = []
        self._read_upper("", changes, new)
        # git reads the rules from the upper folder, which lacks those that did not change.
        for folder in {"", *(f"{parent}/" for path in (*new, *changes) for parent in parents_of(path))}:
            rules = f"{folder}.gitignore"
            missing = rules not in changes and (self.path / folder).is_dir() and not lstat(self.path / rules)
            if missing and lstat(self._lower.path / rules):
                shutil.copy2(self._lower.path / rules, self.path / rules, follow_symlinks=False)
        return self._trees.write(self.blueprint.base, self._with_new(changes, new))

    def written(self) -> Iterable[str]:
        return (path for name in os.listdir(self.path) if name != ".git" for path in files_under(self.path, name))

    def _read_upper(self, prefix: str, changes: Changes, new: list[str]) -> None:
        trees = self._trees
        base = self.blueprint.base
        lower = self._lower.folder.manifest
        if not os.access(self.path / prefix, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(self.path / prefix, 0o755)
        for child in list(os.scandir(self.path / prefix)):
            path = prefix + child.name
            is_dir = child.is_dir(follow_symlinks=False)
            if not is_dir or path not in lower.folders or _is_opaque(child.path):
                # It hides whatever the base has at this path.
                changes |= {inner: None for inner, _ in trees.files(trees.subtree(base, path), f"{path}/")}
                changes |= {path: None} if trees.file(base, path) else {}
            if is_dir and (path in lower.folders or is_folder(trees.entry(self._tree, path))):
                self._read_upper(f"{path}/", changes, new)
            elif not is_dir and trees.file(self._tree, path):
                changes[path] = self._store(path)
            elif is_dir or child.is_symlink() or child.is_file():
                new.append(path)

    def close(self) -> None:
        self.discard()


def _signatures(folder: Path) -> set[int]:
    paths = (f"{top}/{name}" for top, folders, files in os.walk(folder) for name in (*folders, *files))
    return {signature(os.lstat(path)) for path in paths}


def _is_opaque(folder: str) -> bool:
    if not os.access(folder, os.R_OK):
        os.chmod(folder, 0o755)
    return "user.overlay.opaque" in os.listxattr(folder) and os.getxattr(folder, "user.overlay.opaque") == b"y"
