"""The factory makes and recycles sandboxes. The manager gives each user one sandbox for each boundary."""

import os
from collections import defaultdict
from pathlib import Path

from eventplan.domain.errors import ConfigurationError, NoSandboxBoundaryError
from eventplan.sandbox.blueprint import Blueprint, file_times
from eventplan.sandbox.filling.repository import History
from eventplan.sandbox.filling.strategies import Sandbox
from eventplan.sandbox.filling.supply import Supply, put_back
from eventplan.sandbox.pool import sweep
from eventplan.sandbox.resources import BoundaryCache, Registry, Resource
from eventplan.store.location import cache_folder
from eventplan.store.store import short_hash
from eventplan.vcs.objects import Objects
from eventplan.vcs.snapshot import Snapshots, is_checkout
from eventplan.vcs.trees import Trees


class SandboxFactory:
    """Makes sandboxes under `root`, by default the user's cache folder. `close` puts them back in their pools."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self._home = Path(root).resolve() if root else cache_folder()
        self._supplies: dict[tuple[Path, str], Supply] = {}

    def create(self, resource: Resource) -> Sandbox:
        """A sandbox that holds a boundary's files as they are now."""
        root = Path(resource.location or os.devnull).resolve()
        if not root.is_dir():
            raise ConfigurationError(f'resource "{resource.id}" has no folder', "give it a `location` that exists.")
        if resource.strategy == "overlay":
            raise ConfigurationError("an overlay exists only for a plan's commands", 'use "copy_on_write".')
        own = self._home / "trees" / short_hash(root)
        own.mkdir(parents=True, exist_ok=True, mode=0o700)
        trees = Trees(Objects(own))
        base = (snapshot := Snapshots(trees, root, own / "snapshot").take()).tree
        blueprint = Blueprint(resource.id, root, resource.strategy, base, History.of(root), is_checkout(root))
        blueprint.times = file_times(trees, base, snapshot)
        sandbox = self._supplies.setdefault((root, base), Supply(blueprint, trees, self._home)).take()
        sandbox.prepare(base, lambda _: None)
        sandbox.enter()
        return sandbox

    def release(self, sandbox: Sandbox) -> None:
        self._supplies[sandbox.blueprint.root, sandbox.blueprint.base].give_back(sandbox, False)

    def close(self) -> None:
        put_back(self._supplies.values())
        sweep(self._home)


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
        boundary = self._boundary(plan_id, resource, resource_registry)
        held = self._held[plan_id]
        if boundary.id not in held:
            held[boundary.id] = self._factory.create(boundary)
        return held[boundary.id]

    def release(self, plan_id: str) -> None:
        for sandbox in self._held.pop(plan_id, {}).values():
            self._factory.release(sandbox)
