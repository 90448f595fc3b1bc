"""Keeping a check's Cargo build beside its sandbox, for the next run of that check. No other command sees it."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from eventplan.actors.job import Job
from eventplan.domain.ids import TreeId
from eventplan.domain.secrets import Secrets
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.environments.reads import Opened, Reads, mark_of, reads_of, watching
from eventplan.sandbox.filling.strategies import Sandbox
from eventplan.sandbox.running.processes import Stopper
from eventplan.store.store import short_hash
from eventplan.toolchains import cargo_builds
from eventplan.vcs.disk import entry_at, is_racy, remove
from eventplan.vcs.objects import CHUNK_BYTES
from eventplan.vcs.trees import LINK, Trees, mode_of, parents_of

# For each sandbox: so many different checks.
_KEPT = 3
# Cargo writes these in other ways.
_ESCAPED = re.compile(r'[\x00-\x1f"\\]')
# Variables that differ from one job or one terminal to the next.
_PASSING = re.compile(
    r"EVENTPLAN_(PLAN|SUBPLAN|ATTEMPT|PORT|BASE)|TRACEPARENT|_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|STY"
    r"|(SSH|TERM|ITERM|TMUX|XDG_SESSION|DBUS|VSCODE|GNOME_TERMINAL|KITTY)(_.*)?"
)


class _Note(msgspec.Struct):
    tree: TreeId
    # What any crate's build may have asked for, without telling Cargo.
    setting: str
    # All that the project's own crates were built from. None if that is not known.
    mark: str | None
    opened: list[bytes]
    was_watched: bool
    fetched: list[str]

    @property
    def read(self) -> Opened:
        opened = Opened(map(os.fsdecode, self.opened))
        opened.was_watched = self.was_watched
        return opened


def build_name(job: Job, blueprint: Blueprint) -> str:
    """Equal for jobs that share a build. Empty where none is kept."""
    if not (blueprint.tooling.crates and job.spec.checks) or blueprint.strategy == "overlay":
        return ""
    return short_hash(ascii((job.spec.checks, job.spec.cwd, job.around.env)))


class WarmBuild:
    """What was fetched stays built while only Rust code differs, and the project's own crates while nothing does."""

    def __init__(self, job: Job, trees: Trees, tree: TreeId, sandbox: Sandbox, layers: Sequence[Layer]) -> None:
        self._trees = trees
        self._tree = trees.split(tree, None)
        self._sandbox = sandbox
        self._secret_names = job.secrets
        self._name = build_name(job, sandbox.blueprint)
        self._home = sandbox.builds / self._name
        makings = [layer.making or os.urandom(8) for layer in layers]
        self._around = sandbox.blueprint.root, sandbox.blueprint.setup_identity, sandbox.base_commit, makings

    def _places(self, env: dict[str, str]) -> dict[str, Path]:
        """Where Cargo will build, by the name that is kept for each. None that has anything in it already."""
        sandbox = self._sandbox
        if named := next(filter(None, map(env.get, cargo_builds.PLACES)), None):
            is_ours = Path(named).is_relative_to(sandbox.scratch) and not os.path.lexists(named)
            return {"named": Path(named)} if is_ours else {}
        paths = [os.path.join(folder, "target") for folder in sandbox.blueprint.tooling.crates]
        places = {short_hash(path): sandbox.writable() / path for path in paths if not sandbox.holds(path)}
        return {name: place for name, place in places.items() if place.parent.resolve(strict=False) == place.parent}

    def _setting(self, env: dict[str, str]) -> str:
        scratch = str(self._sandbox.scratch)
        lasting = {name: value.replace(scratch, "") for name, value in env.items() if not _PASSING.fullmatch(name)}
        crates = self._sandbox.blueprint.tooling.crates
        folders = sorted({"", *crates, *(parent for folder in crates for parent in parents_of(folder))})
        configs = [self._trees.entry(self._tree, os.path.join(folder, cargo_builds.CONFIG)) for folder in folders]
        return short_hash(ascii((sorted(lasting.items()), configs)))

    def _mark(self, opened: Opened) -> str:
        carried = self._sandbox.blueprint.carried
        is_known = opened.was_watched and opened.is_complete
        reads = reads_of(opened, self._trees, self._tree, set(carried), ()) if is_known else Reads(everything=True)
        files = mark_of(reads, self._trees, self._tree, lambda path: path in carried and entry_at(carried[path]))
        return short_hash(ascii((self._around, reads, files)))

    def _take_note(self, setting: str) -> _Note | None:
        """A build has one only while it is idle."""
        with suppress(OSError, msgspec.DecodeError):
            note = msgspec.msgpack.decode((self._home / "note").read_bytes(), type=_Note)
            (self._home / "note").unlink()
            return note if note.setting == setting else None
        return None

    def _differences(self, note: _Note) -> Iterator[str]:
        """The paths that may matter to its build. That it looked for a file in vain cannot be watched."""
        opened = note.read
        for path, (old, new) in self._trees.diff(note.tree, self._tree).items():
            if path in opened or not (note.was_watched and old and new and mode_of(old) == mode_of(new) != LINK):
                yield path

    def _usable(self, note: _Note) -> tuple[list[str], bool] | None:
        """The fetched packages that may stay, and whether the project's own may. None if nothing may."""
        if note.tree not in self._trees.objects:
            return None
        differences = list(self._differences(note))
        # A fetched crate's build script may have read any other file of the project.
        if not all(map(cargo_builds.is_source, differences)):
            return None
        return note.fetched, not differences and note.mark == self._mark(note.read)

    def _fetched(self, opened: Opened) -> list[str]:
        if not opened.was_watched:
            opened = Opened(path for path, _ in self._trees.files(self._tree))
        if any(path.endswith(cargo_builds.VENDORED) for path in opened):
            return []
        locks = (self._sandbox.path / folder / "Cargo.lock" for folder in self._sandbox.blueprint.tooling.crates)
        found = [cargo_builds.fetched_packages(lock.read_bytes()) for lock in locks if lock.is_file()]
        return sorted(set[str]().union(*found))

    @contextmanager
    def lent(self, env: dict[str, str], stopper: Stopper) -> Iterator[None]:
        places = self._places(env) if self._name else {}
        if not places:
            yield
            return
        started_ns = time.time_ns()
        setting = self._setting(env)
        note = self._take_note(setting)
        usable = note and self._usable(note)
        before = note.read if note and usable else None
        with watching(self._sandbox.path) as opened:
            for name, place in places.items():
                kept = self._home / name
                if usable and kept.is_dir() and place.parent.is_dir():
                    for path in cargo_builds.to_remove(kept, *usable):
                        remove(path)
                    kept.rename(place)
            remove(self._home)
            yield
        built = {name: place for name, place in places.items() if place.is_dir() and not place.is_symlink()}
        if built and not self._has_written_a_secret(built.values(), env, started_ns):
            opened.was_watched &= opened.is_complete and (before is None or before.was_watched)
            opened.update(before or ())
            self._keep(built, opened, setting, was_stopped=stopper.requested)

    def _has_written_a_secret(self, places: Iterable[Path], env: dict[str, str], since_ns: int) -> bool:
        """A program may have one compiled in, and Cargo records the variables that a build has read."""
        secrets = Secrets()
        for name in self._secret_names:
            value = env.get(name, "")
            secrets.add(name, value)
            secrets.add(name, max(_ESCAPED.split(value), key=len))
        if not secrets:
            return False
        try:
            return any(_holds(path, secrets) for place in places for path in _written_in(place, since_ns))
        except OSError:
            return True

    def _keep(self, built: dict[str, Path], opened: Opened, setting: str, was_stopped: bool) -> None:
        self._home.mkdir(parents=True)
        for name, place in built.items():
            place.rename(self._home / name)
        # What it built from a file that it had changed answers for no tree.
        mark = None if was_stopped or any(self._sandbox.written()) else self._mark(opened)
        paths = list(map(os.fsencode, opened))
        note = _Note(self._tree, setting, mark, paths, opened.was_watched, self._fetched(opened))
        (self._home / "note").write_bytes(msgspec.msgpack.encode(note))
        for old in sorted(self._sandbox.builds.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            remove(old)


def _written_in(folder: Path, since_ns: int) -> Iterator[Path]:
    for child in list(os.scandir(folder)):
        if child.is_dir(follow_symlinks=False):
            yield from _written_in(Path(child.path), since_ns)
        elif child.is_file(follow_symlinks=False) and is_racy(child.stat().st_ctime_ns, since_ns):
            yield Path(child.path)


def _holds(path: Path, secrets: Secrets) -> bool:
    with path.open("rb") as file:
        return bool(secrets.sightings(iter(partial(file.read, CHUNK_BYTES), b"")))
