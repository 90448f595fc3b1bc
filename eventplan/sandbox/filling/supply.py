"""One boundary's sandboxes during a run: taken from the pool, used again and again, and put back."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import EMPTY
from eventplan.sandbox.blueprint import Blueprint
from eventplan.sandbox.filling.files import Manifest
from eventplan.sandbox.filling.repository import Repositories
from eventplan.sandbox.filling.strategies import FolderSandbox, OverlaySandbox, RunSetup, Sandbox
from eventplan.sandbox.pool import Pool, PoolEntry, suits
from eventplan.vcs.disk import remove
from eventplan.vcs.trees import Trees

# Each holds descriptors, and an inotify instance, of which a user has 128.
_SPARES = 16


class Spares:
    """Folders that go straight from one plan of a campaign to the next, and to the pool only at its end."""

    def __init__(self) -> None:
        self._idle: list[FolderSandbox] = []

    def keeps(self, sandbox: Sandbox) -> bool:
        """One that has a build waits in the pool, where the check that wants it looks."""
        if isinstance(sandbox, FolderSandbox) and len(self._idle) < _SPARES and suits(sandbox.builds.parent, ""):
            self._idle.append(sandbox)
            return True
        return False

    def claim(self) -> tuple[PoolEntry, Manifest] | None:
        while True:
            try:
                sandbox = self._idle.pop()
            except IndexError:
                return None
            with suppress(OSError, EventplanError):
                sandbox.require_intact()
                return sandbox.hand_on()
            sandbox.discard()

    def close(self) -> None:
        sandboxes = self._idle
        self._idle = []
        _close_all(sandboxes)


class Supply:
    def __init__(self, blueprint: Blueprint, trees: Trees, home: Path, spares: Spares | None = None) -> None:
        assert trees.objects.repository is not None
        self.blueprint = blueprint
        self._trees = trees
        self._idle: list[Sandbox] = []
        self._spares = spares if blueprint.strategy == "git_worktree" else None
        # Clones share one pool, or a campaign would leave idle copies of every repository.
        boundary = blueprint.root.parent if blueprint.root.parent.name == "clones" else blueprint.root
        self._pool = Pool(home, trees.objects.repository.parent, boundary)
        self._repositories = Repositories(blueprint.history) if blueprint.is_checkout else None
        self._shared: FolderSandbox | None = None
        self._mutex = threading.Lock()
        self._changed = threading.Condition()
        # The thread that is filling a folder for its first use.
        self._filler: int | None = None

    def take(self, build: str = "") -> Sandbox:
        """Folders are filled one at a time: threads that each make many small calls only slow each other down.

        So for short attempts, one that is used already often comes free first.
        """
        with self._changed:
            is_in_the_pool = bool(build) and not self._idle_with(build) and self._pool.has_built(build)
            self._changed.wait_for(lambda: (self._idle and not is_in_the_pool) or self._filler is None)
            fit = [] if is_in_the_pool else (build and self._idle_with(build)) or self._idle
            idle = self._idle.pop(self._idle.index(fit[-1])) if fit else None
            if not idle and self.blueprint.strategy != "overlay":
                self._filler = threading.get_ident()
        if idle and not idle.is_intact():
            idle.discard()
            return self.take(build)
        if idle or self.blueprint.strategy != "overlay":
            return idle or self._folder(self.blueprint, shared=False, build=build)
        pooled, _ = self._pool.claim(reuse=False)
        return OverlaySandbox(self.blueprint, self._trees, pooled, self._repositories, self._base_folder)

    def _idle_with(self, build: str) -> list[Sandbox]:
        return [one for one in self._idle if suits(one.builds.parent, build)]

    def filled(self) -> None:
        """Follows each `take`, however that ends."""
        with self._changed:
            if self._filler == threading.get_ident():
                self._filler = None
                self._changed.notify_all()

    def give_back(self, sandbox: Sandbox, broken: bool) -> None:
        if broken:
            return sandbox.discard()
        with self._changed:
            self._idle.append(sandbox)
            self._changed.notify_all()

    def _folder(self, blueprint: Blueprint, shared: bool, build: str = "") -> FolderSandbox:
        while True:
            spare = self._spares.claim() if self._spares and not build else None
            pooled, manifest = spare or self._pool.claim(reuse=True, set_up=bool(blueprint.setup), build=build)
            if manifest.tree == EMPTY or manifest.tree in self._trees.objects:
                break
            pooled.discard()
        copied = blueprint.strategy == "copy_on_write" and not shared and not manifest.files
        template = self._base_folder(None).folder if copied else None
        return FolderSandbox(blueprint, self._trees, (pooled, manifest), self._repositories, template, not shared)

    def _base_folder(self, run_setup: RunSetup | None) -> FolderSandbox:
        """The one folder of the base that overlays lie on, and that copies are made from."""
        with self._mutex:
            if self._shared and not self._shared.is_intact():
                self._shared.discard()
                self._shared = None
            if self._shared is None:
                bare = replace(self.blueprint, carried={}, mounted=[], empty_folders=[], setup=None)
                shared = self._folder(self.blueprint if run_setup else bare, shared=True)
                try:
                    shared.fill(self.blueprint.base, run_setup or (lambda _: None))
                    remove(shared.path / ".git")
                    shared.folder.index.rows()  # settled now, as several threads will read it
                except BaseException:
                    shared.discard()
                    raise
                self._shared = shared
            return self._shared

    def drain(self) -> list[Sandbox]:
        sandboxes = [*self._idle, *([self._shared] if self._shared else [])]
        self._idle = []
        self._shared = None
        return [one for one in sandboxes if not (self._spares and self._spares.keeps(one))]


def put_back(supplies: Iterable[Supply]) -> None:
    """Return their idle sandboxes to the pools."""
    _close_all([sandbox for supply in supplies for sandbox in supply.drain()])


def _close_all(sandboxes: Sequence[Sandbox]) -> None:
    # Closing an inotify descriptor waits on the kernel, so they wait together.
    with ThreadPoolExecutor(8) as threads:
        others = threads.map(_close, sandboxes[1:])
        list(chain(map(_close, sandboxes[:1]), others))


def _close(sandbox: Sandbox) -> None:
    try:
        sandbox.close()
    except (OSError, EventplanError):
        sandbox.discard()
