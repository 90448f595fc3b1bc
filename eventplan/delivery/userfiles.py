"""The only code that writes to the user's files: work out a change against them as they are now, then make it."""

import errno
import os
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

from eventplan.delivery.swap import DRAFT, EditedError, aside_of, draft_of, put_back, replace, throw_away
from eventplan.domain.candidates import Collision, Patch, Pending
from eventplan.domain.ids import Changes, Diff, TreeId
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import Store
from eventplan.vcs.disk import entry_at, lstat, store_file, write_file
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.syncing import sync_all
from eventplan.vcs.trees import EXECUTABLE, LINK, mode_of, parents_of

_DRAFTS_AT_A_TIME = 2000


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
        self.collision = collision
        self.written = written


class UserFiles:
    def __init__(self, store: Store, boundaries: Boundaries) -> None:
        self._store = store
        self._trees = store.trees
        self._boundaries = boundaries
        self.root = boundaries.root
        self._folders = cache(self._way_down)
        # Names that another in the same change differs from only in case. A disk may take them for one.
        self._twins: set[str] = set()

    def _real(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        return f"{self._folders(folder)[-1][1]}/{name}"

    def _parents(self, path: str) -> list[str]:
        """The folders above a path within its boundary, outermost first."""
        return [parent for parent, _ in self._folders(path.rpartition("/")[0])[1:]]

    def _way_down(self, folder: str) -> list[tuple[str, str]]:
        """From a folder's boundary down to itself: each as a path of the tree, and as a real one."""
        root, inner = self._boundaries.locate(folder)
        top = folder.removesuffix(inner)
        steps = [*parents_of(f"{inner}/")][::-1]
        return [(top, str(root)), *((top + step, f"{root}/{step}") for step in steps)]

    def _blocking_parent(self, path: str) -> str | None:
        for parent, real in self._folders(path.rpartition("/")[0])[1:]:
            info = lstat(real)
            if info is None:
                return None
            if not stat.S_ISDIR(info.st_mode):
                return parent
        return None

    def _stat(self, path: str) -> os.stat_result | None:
        """Never through a link: a path below one does not exist."""
        return None if self._is_its_twin(path) or self._blocking_parent(path) else lstat(self._real(path))

    def _is_its_twin(self, path: str) -> bool:
        """Whether a disk could only give, for this path, what is there under another spelling."""
        if not self._twins:
            return False
        for part in sorted(self._twins.intersection([path, *parents_of(path)])):
            folder, name = os.path.split(self._real(part))
            # By the listing alone. A disk that is once asked for the other spelling may go on answering to it.
            with suppress(FileNotFoundError, NotADirectoryError):
                if name not in os.listdir(folder):
                    return True
        return False

    def _kept(self, path: str) -> str | None:
        info = self._stat(path)
        return info and store_file(self._trees, self._real(path), info)

    def work_out(self, base: TreeId, wanted: Diff, merger: Merger | None = None) -> tuple[Journal, list[Collision]]:
        """Merge `wanted`, a change to the tree `base`, onto the files. Returns the journal, or the collisions."""
        # Only named, not kept: what stands in a plan's way may be an ignored file.
        is_hidden = cache(lambda folder: self._blocking_parent(f"{folder}/" if folder else ""))
        self._twins = _twins(wanted)
        absent = {path for path in wanted if self._is_its_twin(path) or is_hidden(path.rpartition("/")[0])}
        current = {path: None if path in absent else entry_at(self._real(path)) for path in wanted}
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
        found = {path: self._stat(path) for path in after}
        permissions = {
            p: stat.S_IMODE(info.st_mode) for p, info in found.items() if info and stat.S_ISREG(info.st_mode)
        }
        if blocked := [
            p for p, entry in after.items() if entry and p not in permissions and self._is_blocked(p, after)
        ]:
            return Journal(), [_collision(path, "file/folder") for path in blocked]
        # What the merge saw, never a second look: the write is refused if a file is anything else by then.
        journal = Journal({p: current[p] if p in current else self._trees.file(ours, p) for p in after}, after)
        journal.permissions = permissions
        parents = {parent for path, entry in journal.before.items() if entry is None for parent in self._parents(path)}
        found_above = {parent: self._stat(parent) for parent in parents}
        journal.folders = sorted(p for p, info in found_above.items() if info and stat.S_ISDIR(info.st_mode))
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
        if self._is_its_twin(path):
            return False
        if parent := self._blocking_parent(path):
            return after.get(parent, "stays") is not None
        info = lstat(real := Path(self._real(path)))
        if info is None or stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            return False
        inside = [item for item in real.rglob("*") if item.is_symlink() or not item.is_dir()]
        staying = [item for item in inside if after.get(f"{path}/{item.relative_to(real)}", "stays") is not None]
        return bool(staying) or not stat.S_ISDIR(info.st_mode)

    def write(self, before: Changes, after: Changes, permissions: dict[str, int], kept_folders: list[str]) -> None:
        """Each file changes in one step, so after a crash it is either as it was or as it should be."""
        deleted = [path for path, entry in after.items() if entry is None]
        self._twins = _twins(after) if deleted else set()
        # A file that only moves stays as closed to others as it was.
        moved = {before[path]: stat.S_IMODE(info.st_mode) for path in deleted if (info := self._stat(path))}
        permissions = {p: moved[new] for p, new in after.items() if new in moved and not before[p]} | permissions
        written: list[str] = []
        self._swap_all(before, dict.fromkeys(deleted), written)
        self.prune(deleted, kept_folders)
        # Many drafts share a sync. Only so many, as each needs room beside the file that it replaces.
        wanted = ((path, entry) for path, entry in after.items() if entry)
        while batch := dict(islice(wanted, _DRAFTS_AT_A_TIME)):
            for path, entry in batch.items():
                with self._colliding(path, written):
                    self._draft(self._real(path), entry, permissions.get(path))
            sync_all([draft_of(self._real(path)) for path, entry in batch.items() if mode_of(entry) != LINK])
            self._swap_all(before, batch, written)
        folders = {real for folder in {p.rpartition("/")[0] for p in after} for _, real in self._folders(folder)}
        sync_all(list(filter(os.path.isdir, folders)))

    def _swap_all(self, before: Changes, after: Mapping[str, str | None], written: list[str]) -> None:
        for path, entry in after.items():
            self._swap(path, before[path], entry, written)
        throw_away([aside_of(self._real(path)) for path in after if before[path]])

    def _swap(self, path: str, old: str | None, new: str | None, written: list[str]) -> None:
        with self._colliding(path, written):
            replace(self._real(path), old, new)
        written.append(path)

    @contextmanager
    def _colliding(self, path: str, written: list[str]) -> Iterator[None]:
        try:
            if self._blocking_parent(path):
                raise EditedError("file/folder")
            yield
        except EditedError as error:
            raise CollisionError(_collision(path, error.kind), written) from None
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.ENOENT):
                raise CollisionError(_collision(path, "file/folder"), written) from None
            raise

    def _draft(self, real: str, entry: str, permissions: int | None) -> None:
        info = lstat(real)
        if info and stat.S_ISDIR(info.st_mode):
            for folder, _, _ in os.walk(real, topdown=False):
                os.rmdir(folder)
        elif info and stat.S_ISREG(info.st_mode):
            permissions = stat.S_IMODE(info.st_mode)
        if permissions is not None and bool(permissions & stat.S_IXUSR) != (mode_of(entry) == EXECUTABLE):
            permissions = permissions & ~0o111 | ((permissions & 0o444) >> 2 if mode_of(entry) == EXECUTABLE else 0)
        # A disk that ignores case may still answer for a twin that is gone.
        if info is None or self._twins:
            os.makedirs(os.path.dirname(real), exist_ok=True)
        if os.access(draft := draft_of(real), os.F_OK, follow_symlinks=False):
            os.unlink(draft)
        write_file(self._trees, draft, entry, permissions)
        if info and mode_of(entry) != LINK and (info.st_uid, info.st_gid) != (os.geteuid(), os.getegid()):
            with suppress(PermissionError):
                os.chown(draft, info.st_uid, info.st_gid)

    def tidy(self, before: Changes, after: Changes) -> None:
        """Clear up after a write that was cut short."""
        for path, entry in after.items():
            if not self._blocking_parent(path):
                put_back(real := self._real(path), entry, before[path])
                # Format 1 had one draft for a whole folder.
                for draft in filter(lstat, (draft_of(real), f"{os.path.dirname(real)}/{DRAFT}")):
                    os.unlink(draft)

    def prune(self, deleted: list[str], kept_folders: list[str]) -> None:
        """Remove the folders that deletions have left empty."""
        folders = {parent for path in deleted for parent in self._parents(path)}.difference(kept_folders)
        for folder in sorted(folders, reverse=True):
            if self._stat(folder):
                with suppress(OSError):  # it is not empty, or not a folder
                    os.rmdir(self._real(folder))


def _twins(paths: Iterable[str]) -> set[str]:
    names = {*paths}
    names.update(
        parent for folder in {path.rpartition("/")[0] for path in names} for parent in parents_of(f"{folder}/")
    )
    spellings = defaultdict(list)
    for name in names:
        spellings[unicodedata.normalize("NFD", name).casefold()].append(name)
    return {name for same in spellings.values() if len(same) > 1 for name in same}


def _collision(path: str, kind: str) -> Collision:
    return Collision(path=path, kind=kind)
