"""A run's sandboxes on one machine, and the workspace that one attempt gets: a sandbox for each boundary."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

from eventplan.domain.errors import ConfigurationError, SandboxError
from eventplan.domain.state import PlanState, split_path
from eventplan.sandbox.boundary import Registry
from eventplan.sandbox.caveats import editable_installs, environments, stale_environments
from eventplan.sandbox.layout import PROJECT, Layout
from eventplan.sandbox.manager import SandboxFactory, SandboxManager
from eventplan.sandbox.processes import Command, Exit, Supervisor
from eventplan.sandbox.repository import History
from eventplan.sandbox.site import Site, file_times, include_ignored, show_ignored, why_no_namespace
from eventplan.sandbox.strategies import Sandbox
from eventplan.store.store import Store, short_hash
from eventplan.vcs.snapshot import is_checkout, list_ignored
from eventplan.vcs.trees import Trees


def describe_sites(layout: Layout, store: Store, plan: PlanState, namespace: bool) -> tuple[list[Site], list[str]]:
    """Each boundary as a site, and warnings about what its sandboxes cannot do."""
    sites, warnings, settings = [], [], plan.settings
    for boundary in layout.boundaries:
        root, tree, now = boundary.root, store.trees.split(plan.base, boundary.name), layout.latest(store, boundary)
        commit, files = (None if boundary.name else plan.created.get(key) for key in ("commit", "committed"))
        history = History.of(root, commit, files and store.trees.split(files, None))
        site = Site(boundary.name, root, boundary.strategy, tree, history, is_checkout(root), namespace)
        site.times = file_times(store.trees, tree, now)
        ignored = list_ignored(root, now.nested, boundary.excluded)
        if namespace:
            show_ignored(site, ignored)
        else:
            include_ignored(site, ignored, settings["include"])
            site.caveats = editable_installs(root, ignored, settings["checks"])
            warnings += site.caveats
        site.environments = environments(root, ignored, boundary.name is None and bool(settings["setup"]))
        if boundary.name is None and settings["setup"]:
            site.setup = settings["setup"]
            site.setup_identity = short_hash((site.setup, tree, settings["env"], namespace, site.mounted))
        sites.append(site)
    return sites, warnings


def check_overlays(layout: Layout, obstacle: str | None) -> None:
    if obstacle and any(boundary.strategy == "overlay" for boundary in layout.boundaries):
        raise ConfigurationError(f"an overlay needs a mount namespace, but {obstacle}", 'use sandbox = "auto".')


class Sandboxes:
    def __init__(self, trees: Trees, marker: str, home: str | os.PathLike[str] | None = None) -> None:
        """`marker` is inherited by every process started here, so that a later run can find them."""
        self.trees, self._marker = trees, marker
        self._factory = SandboxFactory(home)
        self._manager = SandboxManager(self._factory)
        self._supervisors: list[Supervisor] = []
        self.home = self._factory._home
        self.sites: list[Site] = []
        self._registry: Registry = {}

    def namespace_obstacle(self, layout: Layout) -> str | None:
        with self.supervisor() as supervisor:
            return why_no_namespace([boundary.root for boundary in layout.boundaries], self.home, supervisor)

    def use(self, sites: list[Site], registry: Registry) -> None:
        self.sites, self._registry = sites, registry
        for site in sites:
            self._factory._add_site(site.name or PROJECT, site, self.trees)

    @contextmanager
    def supervisor(self, interactive: bool = False) -> Iterator[Supervisor]:
        try:
            supervisor = Supervisor(self._marker, True) if interactive else self._supervisors.pop()
        except IndexError:
            supervisor = Supervisor(self._marker)
        try:
            yield supervisor
        finally:
            if interactive or not supervisor.alive:
                supervisor.close()
            else:
                self._supervisors.append(supervisor)

    @contextmanager
    def workspace(self, tree: str, run_setup: Callable[["Workspace", str], None]) -> Iterator["Workspace"]:
        """Sandboxes that hold `tree`, for one user. One that fails is thrown away, not recycled."""
        user, broken = os.urandom(8).hex(), True

        def set_up(sandbox: Sandbox) -> None:
            run_setup(Workspace(self, [sandbox], {}), sandbox.site.setup or "")

        try:
            try:
                held = {
                    name: self._manager.get_or_create(user, r, self._registry) for name, r in self._registry.items()
                }
                sandboxes = list(dict.fromkeys(held.values()))
                for sandbox in sandboxes:
                    sandbox.prepare(self.trees.split(tree, sandbox.site.name), set_up)
            except OSError as error:
                raise SandboxError(f"cannot fill a sandbox: {error}") from error
            locations = {
                name: str(sandbox.seen_at / os.path.relpath(self._registry[name].location or "", sandbox.site.root))
                for name, sandbox in held.items()
                if name != PROJECT
            }
            yield Workspace(self, sandboxes, locations)
            for sandbox in sandboxes:
                sandbox.require_intact()  # or a check may have passed on half the files
            broken = False
        finally:
            self._manager.release(user, broken)

    def close(self) -> None:
        while self._supervisors:
            self._supervisors.pop().close()
        self._factory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Workspace:
    def __init__(self, owner: Sandboxes, sandboxes: list[Sandbox], locations: dict[str, str]) -> None:
        self._owner, self._sandboxes, self.locations = owner, sandboxes, locations
        self.project = sandboxes[0]
        # For files that eventplan and the command pass to each other.
        self.scratch = self.project._scratch

    def run(self, command: Command, interactive: bool = False) -> Exit:
        variables = {f"EVENTPLAN_RESOURCE_{n.upper().replace('-', '_')}": path for n, path in self.locations.items()}
        variables["GIT_CEILING_DIRECTORIES"] = str(self._owner.home)
        # Outer folders are covered first, so that a boundary inside another stays visible.
        entered = [sandbox.enter() for sandbox in sorted(self._sandboxes, key=lambda s: len(s.site.root.parts))]
        mounts = [mount for stage in (0, 1) for stages in entered for mount in stages[stage]]
        with self._owner.supervisor(interactive) as supervisor:
            command = replace(command, env=command.env | variables)
            return supervisor.run(command, str(self.project.seen_at), mounts or None)

    def caveats(self, tree: str) -> list[str]:
        """Why a check that starts from this tree may pass here, and fail on a fresh checkout."""
        trees, found = self._owner.trees, []
        for site in self._owner.sites:
            changed = list(trees.diff(site.base, trees.split(tree, site.name))) if site.environments else []
            found += [*site.caveats, *stale_environments(site.environments, changed)]
        return found

    def locate(self, path: str) -> str:
        """Where a command finds a path of the plan's tree."""
        resource, inner = split_path(path)
        return os.path.join(self.locations[resource] if resource else self.project.seen_at, inner)

    def capture(self) -> str:
        try:
            return self._owner.trees.join({sandbox.site.name: sandbox.capture() for sandbox in self._sandboxes})
        except OSError as error:
            raise SandboxError(f"cannot read a sandbox back: {error}") from error
