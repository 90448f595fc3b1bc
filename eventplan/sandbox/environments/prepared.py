"""The cache of what `prepare` left. It lies outside every store, and an entry never changes."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from eventplan.domain.errors import ConfigurationError
from eventplan.sandbox.blueprint import COPIED_FILES, COPIED_FOLDER_BYTES
from eventplan.sandbox.environments.layers import Layer, files_under, mentioning
from eventplan.sandbox.environments.reads import Reads
from eventplan.sandbox.running.processes import Stopper
from eventplan.store.locks import Lock
from eventplan.store.store import short_hash
from eventplan.vcs.disk import remove
from eventplan.vcs.syncing import sync_all

DEFAULT_LIMIT_MB = 10_000


class _About(msgspec.Struct):
    """Written last, so that an entry without it does not count. Names are bytes, as they need not be UTF-8."""

    project: bytes
    paths: list[bytes]
    large: list[bytes]
    made_at: bytes
    mentions: list[bytes]
    size: int
    warnings: list[bytes]
    reads: Reads
    making: str
    names: str


def _read(entry: Path) -> _About | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode((entry / "about").read_bytes(), type=_About)
    return None


def limit_bytes() -> int:
    if not (limit := os.environ.get("EVENTPLAN_PREPARE_CACHE_MB") or str(DEFAULT_LIMIT_MB)).isdecimal():
        raise ConfigurationError(f"EVENTPLAN_PREPARE_CACHE_MB is {limit!r}", "give a whole number of megabytes.")
    return int(limit) * 1_000_000


class PreparedCache:
    """One job's use of the cache. What it finds is not evicted until `holds` is closed."""

    def __init__(self, home: Path, project: Path, holds: ExitStack) -> None:
        self._home = home
        self._folder = home / "prepared"
        self._project = project
        self._holds = holds
        self.warnings: list[str] = []

    def ways(self, step: str) -> set[Reads]:
        """What the runs of a step have read. Each entry's key is the step's, a dash, and a mark of what it read."""
        return {about.reads for entry in self._folder.glob(f"{step}-*") if (about := _read(entry))}

    def find(self, key: str) -> Layer | None:
        entry = self._folder / key
        with suppress(FileNotFoundError), ExitStack() as held:
            held.enter_context(Lock.take(entry / "about", shared=True))
            if (about := _read(entry)) is None:
                return None
            paths, large, mentions, warnings = (
                list(map(os.fsdecode, names)) for names in (about.paths, about.large, about.mentions, about.warnings)
            )
            if all(os.path.lexists(entry / "files" / path) for path in paths):
                os.utime(entry / "about")
                self._holds.push(held.pop_all())
                self.warnings += warnings
                made_at = os.fsdecode(about.made_at)
                return Layer(entry / "files", paths, large, made_at, mentions, about.making, about.names)
        return None

    @contextmanager
    def turn(self, key: str, stopper: Stopper) -> Iterator[None]:
        """Wait until no one else, in any process, is making this entry, or until the job is stopped."""
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with Lock.take_unless(self._folder / f"{key}.lock", lambda: stopper.requested) or nullcontext():
            yield

    def put(
        self, key: str, source: Path, paths: list[str], made_at: str | None, warnings: list[str], reads: Reads
    ) -> Layer:
        """Move the paths out of `source`. `made_at` is None where every sandbox is seen at one place."""
        with Lock.take(self._folder, shared=True):
            remove(entry := self._folder / key)
            (folder := entry / "files").mkdir(parents=True)
            for path in paths:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source / path, folder / path)
            sizes = {path: {n: os.lstat(folder / n).st_size for n in files_under(folder, path)} for path in paths}
            large = [
                p for p, one in sizes.items() if len(one) > COPIED_FILES or sum(one.values()) > COPIED_FOLDER_BYTES
            ]
            files = {name: size for one in sizes.values() for name, size in one.items()}
            sync_all([f"{folder}/{name}" for name in files if not (folder / name).is_symlink()])
            mentions = mentioning(folder, files, made_at) if made_at else []
            names = [list(map(os.fsencode, listed)) for listed in (paths, large, mentions, warnings)]
            project = os.fsencode(self._project)
            place = os.fsencode(made_at or "")
            marks = os.urandom(8).hex(), short_hash(ascii(sorted(files)))
            about = _About(project, names[0], names[1], place, names[2], sum(files.values()), names[3], reads, *marks)
            (entry / "about").write_bytes(msgspec.msgpack.encode(about))
            layer = self.find(key)
        assert layer is not None
        trim(self._home)
        return layer


def trim(home: Path, drain: Collection[Path] = ()) -> None:
    """Evict what was used longest ago, down to the limit. With `drain`, all of those projects'. None that is in use."""
    if not (folder := home / "prepared").is_dir():
        return
    room = limit_bytes()
    with Lock.take(folder):
        entries = {entry: _read(entry) for entry in folder.iterdir() if entry.is_dir()}
        for entry in sorted(entries, key=lambda one: -(one / "about").stat().st_mtime if entries[one] else 0):
            about = entries[entry]
            if about and not (
                drain and (Path(os.fsdecode(about.project)) in drain or not os.path.exists(about.project))
            ):
                room -= about.size
                if room >= 0:
                    continue
            with suppress(BlockingIOError), Lock.take(entry / "about", wait=False):
                (entry / "about").unlink()
                remove(entry)
        if not drain:
            return
        for lock in folder.glob("*.lock"):
            with suppress(BlockingIOError), Lock.take(lock, wait=False):
                lock.unlink()
