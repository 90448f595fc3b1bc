"""A run's sandboxes on one machine, and the set that one attempt gets: a sandbox for each boundary."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from eventplan.domain.candidates import RESOURCES, Origin, split_path
from eventplan.domain.errors import ConfigurationError, SandboxError
from eventplan.domain.ids import TreeId
from eventplan.domain.work import Settings
from eventplan.sandbox.blueprint import Blueprint, file_times, include_ignored, show_ignored, why_no_namespace
from eventplan.sandbox.boundaries import PROJECT, Boundaries
from eventplan.sandbox.caveats import editable_installs, environments, stale_environments
from eventplan.sandbox.pool import cache_folder, sweep
from eventplan.sandbox.ports import Ports
from eventplan.sandbox.processes import Command, Exit, Supervisor, Supervisors
from eventplan.sandbox.repository import History
from eventplan.sandbox.resources import Registry, sandbox_boundary
from eventplan.sandbox.strategies import CHANGED, OUTBOX, Sandbox
from eventplan.sandbox.supply import Supply, put_back
from eventplan.store.store import Store, short_hash
from eventplan.vcs.snapshot import is_checkout, list_ignored
from eventplan.vcs.trees import Trees


def draw_blueprints(
    boundaries: Boundaries,
    store: Store,
    settings: Settings,
    origin: Origin,
    has_namespace: Callable[[], bool],
    assets: TreeId | None = None,
) -> tuple[list[Blueprint], list[str]]:
    """Each boundary as a blueprint, and warnings about what its sandboxes cannot do."""
    blueprints, warnings = [], []
    for boundary in boundaries.all:
        root, tree, now = (
            boundary.root,
            store.trees.split(origin.base, boundary.name),
            boundaries.latest(store, boundary),
        )
        commit, files = (None, None) if boundary.name else origin[1:]
        history = History.of(root, commit, store.trees.split(files, None) if files else None)
        ignored, namespace = list_ignored(root, now.nested, boundary.excluded), has_namespace()
        blueprint = Blueprint(boundary.name, root, boundary.strategy, tree, history, is_checkout(root), namespace)
        blueprint.times = file_times(store.trees, tree, now)
        if namespace:
            show_ignored(blueprint, ignored)
        else:
            include_ignored(blueprint, ignored, settings.include)
            # `prepare` puts its own environments in place of the user's.
            blueprint.caveats = editable_installs(root, [] if settings.prepare else ignored, settings.checks)
            warnings += blueprint.caveats
        blueprint.environments = environments(root, ignored, boundary.name is None and bool(settings.setup))
        if boundary.name is None and settings.setup:
            blueprint.setup = settings.setup
            given = settings.env, settings.params, settings.secrets, settings.writable, settings.include, assets
            blueprint.setup_identity = short_hash((blueprint.setup, root, tree, given, namespace, blueprint.mounted))
        blueprints.append(blueprint)
    return blueprints, warnings


def check_overlays(boundaries: Boundaries, obstacle: str | None) -> None:
    if obstacle and any(boundary.strategy == "overlay" for boundary in boundaries.all):
        raise ConfigurationError(f"an overlay needs a mount namespace, but {obstacle}", 'use sandbox = "auto".')


@dataclass
class Commons:
    """What the plans of a campaign share, as each would otherwise pay for its own."""

    supervisors: Supervisors = field(default_factory=Supervisors)
    # Why there is no namespace, once that has been tried. Their clones all lie in one folder.
    obstacles: list[str | None] = field(default_factory=list)

    def close(self) -> None:
        self.supervisors.close()
        sweep(cache_folder())


class Sandboxes:
    def __init__(
        self,
        trees: Trees,
        marker: str,
        home: str | os.PathLike[str] | None = None,
        shared: Path | None = None,
        commons: Commons | None = None,
    ) -> None:
        """`marker` is inherited by every process started here, so that a later run can find them.

        `shared` is the machine's cache, where that is not `home`.
        """
        self.trees, self._marker = trees, marker
        self._supplies: dict[str, Supply] = {}
        self._commons, self._supervisors = commons, commons.supervisors if commons else Supervisors()
        self.home = Path(home).resolve() if home else cache_folder()
        self.blueprints: list[Blueprint] = []
        self._registry: Registry = {}
        self.shared = shared or self.home
        self.ports = Ports(self.shared / "ports")
        self._bare: Sandboxes | None = None
        self._mutex = threading.Lock()

    def bare(self) -> "Sandboxes":
        """The same, without the user's ignored folders."""
        with self._mutex:
            if self._bare is None:
                self._bare = Sandboxes(self.trees, self._marker, self.home, commons=self._commons)
                self._bare.use([self.blueprints[0].bare(), *self.blueprints[1:]], self._registry)
            return self._bare

    def namespace_obstacle(self, boundaries: Boundaries) -> str | None:
        known = self._commons.obstacles if self._commons else []
        if not known:
            with self.supervisor() as supervisor:
                known.append(why_no_namespace([boundary.root for boundary in boundaries.all], self.home, supervisor))
        return known[0]

    def use(self, blueprints: list[Blueprint], registry: Registry) -> None:
        self.blueprints, self._registry = blueprints, registry
        self._supplies = {one.name or PROJECT: Supply(one, self.trees, self.home) for one in blueprints}

    def supervisor(self, interactive: bool = False) -> AbstractContextManager[Supervisor]:
        return self._supervisors.lend(self._marker, interactive)

    @contextmanager
    def take(self, tree: TreeId, run_setup: Callable[["SandboxSet", str], None]) -> Iterator["SandboxSet"]:
        """Sandboxes that hold `tree`, for one user. One that fails is thrown away, not recycled."""
        held: dict[str, Sandbox] = {}
        broken = True

        def set_up(sandbox: Sandbox) -> None:
            self._supplies[sandbox.blueprint.name or PROJECT].filled()
            run_setup(SandboxSet(self, [sandbox], {}), sandbox.blueprint.setup or "")

        try:
            for name, supply in self._supplies.items():
                try:
                    held[name] = sandbox = supply.take()
                    sandbox.prepare(self.trees.split(tree, sandbox.blueprint.name), set_up)
                except OSError as error:
                    raise SandboxError(f"cannot fill a sandbox: {error}") from error
                finally:
                    supply.filled()
            locations = {}
            for name, resource in self._registry.items():
                if name != PROJECT and (boundary := sandbox_boundary(resource, self._registry)):
                    inner = os.path.relpath(resource.location or "", boundary.location)
                    locations[name] = str(held[boundary.id].seen_at / inner)
            yield SandboxSet(self, list(held.values()), locations)
            for sandbox in held.values():
                sandbox.require_intact()  # or a check may have passed on half the files
            broken = False
        finally:
            for name, sandbox in held.items():
                self._supplies[name].give_back(sandbox, broken)

    def close(self) -> None:
        if self._bare:
            self._bare.close()
        self.ports.close()
        if not self._commons:
            self._supervisors.close()
        put_back(self._supplies.values())
        if not self._commons:
            sweep(self.home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SandboxSet:
    def __init__(self, owner: Sandboxes, sandboxes: list[Sandbox], locations: dict[str, str]) -> None:
        self._owner, self._sandboxes, self.locations = owner, sandboxes, locations
        self.project = sandboxes[0]
        # For files that eventplan and the command pass to each other.
        self.scratch = self.project.scratch
        # All of it that a confined command may write. The rest holds what eventplan itself trusts.
        self.outbox = self.scratch / OUTBOX

    def run(self, command: Command, interactive: bool = False) -> Exit:
        variables = {f"EVENTPLAN_RESOURCE_{n.upper().replace('-', '_')}": path for n, path in self.locations.items()}
        variables["GIT_CEILING_DIRECTORIES"] = str(self._owner.home)
        if (writable := command.confinement.writable) is not None:
            (self.outbox / "tmp").mkdir(parents=True, exist_ok=True)
            variables["TMPDIR"] = str(self.outbox / "tmp")
            own = self.outbox, *(sandbox.seen_at for sandbox in self._sandboxes)
            home = command.env.get("HOME") or "~"
            named = (os.path.expanduser(home + path[1:] if f"{path}/"[:2] == "~/" else path) for path in writable)
            allowed = *named, *map(str, own)
            command = replace(command, confinement=command.confinement._replace(writable=allowed))
        # Outer folders are covered first, so that a boundary inside another stays visible.
        entered = [sandbox.enter() for sandbox in sorted(self._sandboxes, key=lambda s: len(s.blueprint.root.parts))]
        mounts = [mount for stage in (0, 1) for stages in entered for mount in stages[stage]]
        with self._owner.supervisor(interactive) as supervisor:
            command = replace(command, env=command.env | variables)
            return supervisor.run(command, str(self.project.seen_at), mounts or None)

    def caveats(self, tree: TreeId, is_prepared: Callable[[str], bool]) -> list[str]:
        """Why a check that starts from this tree may pass here, and fail on a fresh checkout."""
        trees, found = self._owner.trees, []
        for blueprint in self._owner.blueprints:
            changed = (
                list(trees.diff(blueprint.base, trees.split(tree, blueprint.name))) if blueprint.environments else []
            )
            changed = [path for path in changed if blueprint.name or not is_prepared(path)]
            found += [*blueprint.caveats, *stale_environments(blueprint.environments, changed)]
        return found

    def list_changed(self, tree: TreeId) -> None:
        (self.scratch / CHANGED).write_bytes(self.project.list_changed(self._owner.trees.split(tree, None)))

    def locate(self, path: str) -> str:
        """Where a command finds a path of the plan's tree."""
        resource, inner = split_path(path)
        return os.path.join(self.locations[resource] if resource else self.project.seen_at, inner)

    def rewritten(self, start: TreeId, result: TreeId) -> list[str]:
        """The files that a command wrote and left as they were. No diff shows that they are its output."""
        trees = self._owner.trees
        paths = (
            f"{RESOURCES}/{sandbox.blueprint.name}/{path}" if sandbox.blueprint.name else path
            for sandbox in self._sandboxes
            for path in sandbox.written()
        )
        return sorted(
            path for path in paths if trees.file(start, path) and trees.file(start, path) == trees.file(result, path)
        )

    def capture(self) -> TreeId:
        try:
            return self._owner.trees.join({sandbox.blueprint.name: sandbox.capture() for sandbox in self._sandboxes})
        except OSError as error:
            raise SandboxError(f"cannot read a sandbox back: {error}") from error
