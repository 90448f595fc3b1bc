"""Where sandboxes live between runs. Each is a folder that its user holds a lock on."""

import marshal
import os
import time
from contextlib import suppress
from pathlib import Path

from eventplan.sandbox.filling.files import Manifest
from eventplan.store.locks import Lock
from eventplan.store.store import short_hash
from eventplan.vcs.disk import lstat, remove

IDLE_SANDBOXES = max(os.cpu_count() or 1, 4) + 1
IDLE_DAYS = 14
_CANARY_NAMES = 200
# It lies in a sandbox while an agent is at work there.
UNFINISHED = "unfinished"
# Beside a sandbox's files: what checks have built there.
BUILDS = "builds"


def suits(entry: Path, build: str) -> bool:
    """Whether it keeps that build. With no name, whether it keeps none, and so no check wants it."""
    return (entry / BUILDS / build).exists() == bool(build)


class PoolEntry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = Lock.take(folder, wait=False)
        self._canary: Path | None = None
        # Small folders that were written beside its files: what each was made from, and its paths' signatures.
        self.written: dict[Path, tuple[object, set[int]]] = {}

    def guard(self) -> None:
        """Leave a file that a cleaner of the cache takes before it reaches the project's: listed first, and oldest.

        Without it, files that a cleaner has removed so far would look like the attempt's own deletions.
        """
        self._canary = self._canary or next(self.folder.glob("canary*"), self.folder / "canary")
        if not self._canary.exists():
            self._canary.touch()
            os.utime(self._canary, (0, 0))
        (self.folder / "files").mkdir(exist_ok=True)
        for number in range(_CANARY_NAMES):
            if next(name for name in os.listdir(self.folder) if name in ("files", self._canary.name)) != "files":
                break
            self._canary = self._canary.rename(self.folder / f"canary{number}")

    def is_intact(self) -> bool:
        return self._canary is not None and self._canary.exists()

    def take_manifest(self) -> Manifest | None:
        """An entry has a manifest only while it is clean and idle, so a dead run's has none."""
        path = self.folder / "manifest"
        try:
            values = marshal.loads(path.read_bytes())
            manifest = Manifest(**values)
        except (OSError, ValueError, EOFError, TypeError):
            return None
        path.unlink()
        return manifest

    def put_back(self, manifest: Manifest) -> None:
        if manifest.setup:
            (self.folder / "set-up").touch()
        (self.folder / "manifest").write_bytes(marshal.dumps(vars(manifest)))
        self._lock.release()

    def discard(self) -> None:
        with self._lock, suppress(OSError):  # the next run tries again
            remove(self.folder)


class Pool:
    def __init__(self, home: Path, owner: Path, boundary: object) -> None:
        """The sandboxes of one boundary. `owner` is the store whose trees they hold."""
        self.folder = home / "sandboxes" / short_hash((owner, boundary))
        self._owner = owner

    def has_built(self, build: str) -> bool:
        return any(suits(path.parent, build) for path in self.folder.glob("*/manifest"))

    def claim(self, reuse: bool, set_up: bool = False, build: str = "") -> tuple[PoolEntry, Manifest]:
        """An idle sandbox, by preference one in which `setup` has run or has not, as asked; else a new one."""
        self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # A new entry has no lock and no manifest for an instant, like a dead one.
        with Lock.take(self.folder.parent, shared=True):
            self.folder.mkdir(exist_ok=True)
            (self.folder / "owner").write_bytes(os.fsencode(self._owner))
            idle = self.folder.glob("*/manifest") if reuse else ()
            ranks = {
                path: (path.with_name("set-up").exists() != set_up, not suits(path.parent, build)) for path in idle
            }
            for path in sorted(ranks, key=ranks.__getitem__):
                with suppress(BlockingIOError, FileNotFoundError):
                    pooled = PoolEntry(path.parent)
                    if manifest := pooled.take_manifest():
                        return pooled, manifest
                    pooled.discard()
            path = self.folder / os.urandom(4).hex()
            path.mkdir()
            return PoolEntry(path), Manifest()


def _awaits_salvage(entry: Path) -> bool:
    note = lstat(entry / UNFINISHED)
    return note is not None and note.st_mtime > time.time() - IDLE_DAYS * 86400


def sweep(home: Path, drain: Path | None = None) -> None:
    """Remove dead runs' sandboxes, and idle ones that are too many, too old, or of a store that is gone.

    With `drain`, also every idle sandbox of that store. One that is in use is never touched.
    """
    if not (home / "sandboxes").is_dir():
        return
    doomed = []
    with Lock.take(home / "sandboxes"):
        for pool in (home / "sandboxes").iterdir():
            with suppress(OSError):
                owner = Path(os.fsdecode((pool / "owner").read_bytes()))
                old = (pool / "owner").stat().st_mtime < time.time() - IDLE_DAYS * 86400
                is_wanted = not old and owner != drain and owner.exists()
                room = IDLE_SANDBOXES if is_wanted else 0
                entries = sorted(filter(Path.is_dir, pool.iterdir()), key=lambda path: suits(path, ""))
                if not entries:
                    remove(pool)
                for path in entries:
                    if is_wanted and _awaits_salvage(path):
                        continue
                    if room and (path / "manifest").exists():
                        room -= 1
                        continue
                    with suppress(BlockingIOError):
                        doomed.append(PoolEntry(path))
    for pooled in doomed:
        pooled.discard()
