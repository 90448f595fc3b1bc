"""The only code that writes to the user's files: work out a change against them as they are now, then make it."""

import errno
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from eventplan.delivery.swap import EditedError, draft_of, put_back, replace
from eventplan.domain.candidates import Collision, Patch, Pending
from eventplan.domain.ids import Changes, Diff, TreeId
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.disk import entry_at, lstat, store_file, write_file
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.syncing import sync
from eventplan.vcs.trees import EXECUTABLE, LINK, mode_of, parents_of


@dataclass
class Journal:
    """A change to real files, with what is needed to take it back."""

    before: Changes = field(default_factory=dict)
    after: Changes = field(default_factory=dict)
    # Permission bits of the files as they were, and folders that were there already; trees hold neither.
    permissions: dict[str, int] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)


class CollisionError(Exception):
    """The user changed a file between the look at it and the write. `written` are the paths changed before that."""

    def __init__(self, collision: Collision, written: list[str]) -> None:
        self.collision, self.written = collision, written


class UserFiles:
    def __init__(self, store: Store, boundaries: Boundaries) -> None:
        self._store, self._trees, self._boundaries = store, store.trees, boundaries
        self.root = boundaries.root

    def _real(self, path: str) -> Path:
        return Path(*self._boundaries.locate(path))

    def _parents(self, path: str) -> list[str]:
        """The folders above a path within its boundary, outermost first."""
        inner = self._boundaries.locate(path)[1]
        return [path.removesuffix(inner) + parent for parent in parents_of(inner)][::-1]

    def _blocking_parent(self, path: str) -> str | None:
        for parent in self._parents(path):
            if (info := lstat(self._real(parent))) is None or not stat.S_ISDIR(info.st_mode):
                return parent if info else None
        return None

    def _stat(self, path: str) -> os.stat_result | None:
        """Never through a link: a path below one does not exist."""
        return None if self._blocking_parent(path) else lstat(self._real(path))

    def _kept(self, path: str) -> str | None:
        info = self._stat(path)
        return info and store_file(self._trees, str(self._real(path)), info)

    def work_out(self, base: TreeId, wanted: Diff, merger: Merger | None = None) -> tuple[Journal, list[Collision]]:
        """Merge `wanted`, a change to the tree `base`, onto the files. Returns the journal, or the collisions."""
        # Only named, not kept: what stands in a plan's way may be an ignored file.
        current = {path: entry_at(self._real(path)) if self._stat(path) else None for path in wanted}
        wanted = {path: pair for path, pair in wanted.items() if current[path] != pair[1]}
        edited = [path for path, (old, _) in wanted.items() if current[path] != old]
        if created := [path for path in edited if wanted[path][0] is None]:
            return Journal(), [_collision(path, "already exists") for path in created]
        after: Changes = {path: new for path, (_, new) in wanted.items()}
        ours = base
        folders = {
            parent for path, (old, _) in wanted.items() if merger and old is None for parent in self._parents(path)
        }
        # A file or a folder that is gone may have been renamed, which only a whole snapshot can show.
        gone = any(self._trees.entry(base, folder) and not self._stat(folder) for folder in folders)
        if edited or gone:
            whole = gone or (merger and merger.regenerates) or any(current[path] is None for path in edited)
            ours = self._boundaries.snapshot(self._store) if whole else base
            current |= {path: self._kept(path) for path in edited}
            merge = (merger or Merger(self._trees)).merge_revision(ours, Pending(current), Patch(base, wanted))
            if merge.conflicts:
                return Journal(), list(merge.conflicts)
            after = merge.changes
        if blocked := [path for path, entry in after.items() if entry and self._is_blocked(path, after)]:
            return Journal(), [_collision(path, "file/folder") for path in blocked]
        # What the merge saw, never a second look: the write is refused if a file is anything else by then.
        journal = Journal({p: current[p] if p in current else self._trees.file(ours, p) for p in after}, after)
        journal.permissions = {
            p: stat.S_IMODE(info.st_mode) for p in after if (info := self._stat(p)) and stat.S_ISREG(info.st_mode)
        }
        parents = {parent for path, entry in journal.before.items() if entry is None for parent in self._parents(path)}
        journal.folders = sorted(p for p in parents if (info := self._stat(p)) and stat.S_ISDIR(info.st_mode))
        return journal, []

    def tree_after(self, journal: Journal, wanted: Diff) -> TreeId:
        """The project as it will be once the journal is written."""
        now = self._boundaries.snapshot(self._store)
        # An ignored file that the result holds, and that is there already, is in no snapshot.
        unseen = [
            path
            for path, (_, new) in wanted.items()
            if new and path not in journal.after and not self._trees.file(now, path)
        ]
        return self._trees.write(now, {p: wanted[p][1] for p in unseen if self._stat(p)} | journal.after)

    def _is_blocked(self, path: str, after: Changes) -> bool:
        """Whether something that is to stay stands where the file must go."""
        if parent := self._blocking_parent(path):
            return after.get(parent, "stays") is not None
        info = lstat(real := self._real(path))
        if info is None or stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            return False
        inside = [item for item in real.rglob("*") if item.is_symlink() or not item.is_dir()]
        staying = [item for item in inside if after.get(f"{path}/{item.relative_to(real)}", "stays") is not None]
        return bool(staying) or not stat.S_ISDIR(info.st_mode)

    def write(self, before: Changes, after: Changes, permissions: dict[str, int], kept_folders: list[str]) -> None:
        """Each file changes in one step, so after a crash it is either as it was or as it should be."""
        deleted = [path for path, entry in after.items() if entry is None]
        written: list[str] = []
        for path in deleted:
            self._change(path, before[path], None, None, written)
        self.prune(deleted, kept_folders)
        for path, entry in after.items():
            if entry is not None:
                self._change(path, before[path], entry, permissions.get(path), written)
        roots = {self._boundaries.locate(path)[0] for path in after}
        for folder in roots.union(map(self._real, {parent for path in after for parent in self._parents(path)})):
            if folder.is_dir():
                sync(folder)

    def _change(self, path: str, old: str | None, new: str | None, permissions: int | None, written: list[str]) -> None:
        real = self._real(path)
        try:
            if self._blocking_parent(path):
                raise EditedError("file/folder")
            if new:
                self._write_file(real, old, new, permissions)
            else:
                replace(real, old, None)
        except EditedError as error:
            raise CollisionError(_collision(path, error.kind), written) from None
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.ENOENT):
                raise CollisionError(_collision(path, "file/folder"), written) from None
            raise
        written.append(path)

    def _write_file(self, real: Path, expected: str | None, entry: str, permissions: int | None) -> None:
        info = lstat(real)
        if info and stat.S_ISDIR(info.st_mode):
            for folder, _, _ in os.walk(real, topdown=False):
                os.rmdir(folder)
        elif info and stat.S_ISREG(info.st_mode):
            permissions = stat.S_IMODE(info.st_mode)
        if permissions is not None and bool(permissions & stat.S_IXUSR) != (mode_of(entry) == EXECUTABLE):
            permissions = permissions & ~0o111 | ((permissions & 0o444) >> 2 if mode_of(entry) == EXECUTABLE else 0)
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_of(real)
        draft.unlink(missing_ok=True)
        write_file(self._trees, str(draft), entry, permissions)
        if mode_of(entry) != LINK:
            if info and (info.st_uid, info.st_gid) != (os.geteuid(), os.getegid()):
                with suppress(PermissionError):
                    os.chown(draft, info.st_uid, info.st_gid)
            sync(draft)
        replace(real, expected, entry)

    def tidy(self, before: Changes, after: Changes) -> None:
        """Clear up after a write that was cut short."""
        for path, entry in after.items():
            if not self._blocking_parent(path):
                put_back(self._real(path), entry, before[path])
                if lstat(draft := draft_of(self._real(path))):
                    os.unlink(draft)

    def prune(self, deleted: list[str], kept_folders: list[str]) -> None:
        """Remove the folders that deletions have left empty."""
        folders = {parent for path in deleted for parent in self._parents(path)}.difference(kept_folders)
        for folder in sorted(folders, reverse=True):
            if self._stat(folder):
                with suppress(OSError):  # it is not empty, or not a folder
                    os.rmdir(self._real(folder))


def _collision(path: str, kind: str) -> Collision:
    return Collision(path=path, kind=kind)
