"""The factory makes and recycles sandboxes. The manager gives each user one sandbox for each boundary."""

import os
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eventplan.domain.errors import ConfigurationError, EventplanError, NoSandboxBoundaryError
from eventplan.sandbox.boundary import BoundaryCache, Registry, Resource
from eventplan.sandbox.pool import Pool, cache_folder, sweep
from eventplan.sandbox.repository import History, Repositories
from eventplan.sandbox.site import Site, file_times
from eventplan.sandbox.strategies import FolderSandbox, OverlaySandbox, RunSetup, Sandbox
from eventplan.store.store import short_hash
from eventplan.vcs.disk import remove
from eventplan.vcs.objects import Objects
from eventplan.vcs.snapshot import Snapshots, is_checkout
from eventplan.vcs.trees import EMPTY, Trees


class SandboxFactory:
    """Makes sandboxes under `root`, by default the user's cache folder. `close` puts them back in their pools."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self._home = Path(root).resolve() if root else cache_folder()
        self._sites: dict[str, _SiteFactory] = {}

    def _add_site(self, resource_id: str, site: Site, trees: Trees) -> None:
        """A run's sandboxes hold trees of its store, and are filled by the attempt that takes them."""
        self._sites[resource_id] = _SiteFactory(site, trees, self._home)

    def create(self, resource: Resource) -> Sandbox:
        """A sandbox of a boundary. Outside a run, it holds the resource's files as they are now."""
        if resource.id in self._sites:
            return self._sites[resource.id].take()
        root = Path(resource.location or os.devnull).resolve()
        if not root.is_dir():
            raise ConfigurationError(f'resource "{resource.id}" has no folder', "give it a `location` that exists.")
        if resource.strategy == "overlay":
            raise ConfigurationError("an overlay exists only for a plan's commands", 'use "copy_on_write".')
        own = self._home / "trees" / short_hash(root)
        own.mkdir(parents=True, exist_ok=True)
        trees = Trees(Objects(own))
        base = (snapshot := Snapshots(trees, root, own / "snapshot").take()).tree
        site = Site(resource.id, root, resource.strategy, base, History.of(root), is_checkout(root))
        site.times = file_times(trees, base, snapshot)
        sandbox = self._sites.setdefault(f"\0{root}{base}", _SiteFactory(site, trees, self._home)).take()
        sandbox.prepare(base, lambda _: None)
        sandbox.enter()
        return sandbox

    def release(self, sandbox: Sandbox, broken: bool = False) -> None:
        if broken:
            sandbox.discard()
            return
        for factory in self._sites.values():
            if factory.site.root == sandbox.site.root and factory.site.base == sandbox.site.base:
                factory.idle.append(sandbox)
                return

    def close(self) -> None:
        sandboxes = [sandbox for factory in self._sites.values() for sandbox in factory.drain()]
        # Closing an inotify descriptor waits on the kernel, so they wait together.
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(_close, sandboxes))
        sweep(self._home)


def _close(sandbox: Sandbox) -> None:
    try:
        sandbox.close()
    except (OSError, EventplanError):
        sandbox.discard()


class _SiteFactory:
    def __init__(self, site: Site, trees: Trees, home: Path) -> None:
        assert trees.objects.repository is not None
        self.site, self._trees = site, trees
        self.idle: list[Sandbox] = []
        self._pool = Pool(home, trees.objects.repository.parent, site.root)
        self._repositories = Repositories(site.history) if site.is_checkout else None
        self._shared: FolderSandbox | None = None
        self._mutex = threading.Lock()

    def take(self) -> Sandbox:
        try:
            while not (sandbox := self.idle.pop()).is_intact():
                sandbox.discard()
            return sandbox
        except IndexError:
            if self.site.strategy == "overlay":
                slot, _ = self._pool.claim(reuse=False)
                return OverlaySandbox(self.site, self._trees, slot, self._repositories, self._base_folder)
            return self._folder(copied=self.site.strategy == "copy_on_write")

    def _folder(self, copied: bool = False, site: Site | None = None) -> FolderSandbox:
        while True:
            slot, manifest = self._pool.claim(reuse=True, set_up=bool((site or self.site).setup))
            if manifest.tree == EMPTY or manifest.tree in self._trees.objects:
                break
            slot.discard()
        template = self._base_folder(None).folder if copied and not manifest.files else None
        return FolderSandbox(site or self.site, self._trees, (slot, manifest), self._repositories, template, not site)

    def _base_folder(self, run_setup: RunSetup | None) -> FolderSandbox:
        """The one folder of the base that overlays lie on, and that copies are made from."""
        with self._mutex:
            if self._shared and not self._shared.is_intact():
                self._shared.discard()
                self._shared = None
            if self._shared is None:
                site = self.site
                if run_setup is None:
                    site = Site(site.name, site.root, site.strategy, site.base, site.history, False, times=site.times)
                shared = self._folder(site=site)
                try:
                    shared._fill(site.base, run_setup or (lambda _: None))
                    remove(shared.path / ".git")
                    shared.folder.index.rows()  # settled now, as several threads will read it
                except BaseException:
                    shared.discard()
                    raise
                self._shared = shared
            return self._shared

    def drain(self) -> list[Sandbox]:
        sandboxes = [*self.idle, *([self._shared] if self._shared else [])]
        self.idle, self._shared = [], None
        return sandboxes


class SandboxManager:
    def __init__(self, factory: SandboxFactory) -> None:
        self._factory = factory
        self.boundary_cache = BoundaryCache()
        self._held: defaultdict[str, dict[str, Sandbox]] = defaultdict(dict)

    def resolve_sandbox_key(self, plan_id: str, resource: Resource, resource_registry: Registry) -> str:
        """The id of the boundary whose sandbox holds the resource."""
        return self._boundary(plan_id, resource, resource_registry).id

    def _boundary(self, plan_id: str, resource: Resource, registry: Registry) -> Resource:
        if boundary := self.boundary_cache.get_boundary(resource, registry):
            return boundary
        hint = "give it a strategy, or a parent that has one."
        raise NoSandboxBoundaryError(f'resource "{resource.id}" of plan {plan_id} has no sandbox boundary', hint)

    def get_or_create(self, plan_id: str, resource: Resource, resource_registry: Registry) -> Sandbox:
        """The sandbox of the resource's boundary. Calls with one `plan_id` share it until `release`."""
        boundary, held = self._boundary(plan_id, resource, resource_registry), self._held[plan_id]
        if boundary.id not in held:
            held[boundary.id] = self._factory.create(boundary)
        return held[boundary.id]

    def release(self, plan_id: str, broken: bool = False) -> None:
        for sandbox in self._held.pop(plan_id, {}).values():
            self._factory.release(sandbox, broken)
