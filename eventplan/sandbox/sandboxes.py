"""A run's sandboxes on one machine, and the set that one attempt gets: a sandbox for each boundary."""

import copy
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from eventplan.domain.candidates import RESOURCES, split_path
from eventplan.domain.errors import ConfigurationError, SandboxError
from eventplan.domain.ids import TreeId
from eventplan.sandbox.blueprint import Blueprint, why_no_namespace
from eventplan.sandbox.boundaries import PROJECT, Boundaries
from eventplan.sandbox.filling.strategies import CHANGED, OUTBOX, Sandbox
from eventplan.sandbox.filling.supply import Spares, Supply, put_back
from eventplan.sandbox.pool import Pool, sweep
from eventplan.sandbox.resources import Registry, sandbox_boundary
from eventplan.sandbox.running.ports import Ports
from eventplan.sandbox.running.processes import Command, Exit, Supervisor, Supervisors
from eventplan.store.location import cache_folder
from eventplan.vcs.git import clean_environment
from eventplan.vcs.trees import Trees


def check_overlays(boundaries: Boundaries, obstacle: str | None) -> None:
    if obstacle and any(boundary.strategy == "overlay" for boundary in boundaries.all):
        raise ConfigurationError(f"an overlay needs a mount namespace, but {obstacle}", 'use sandbox = "auto".')


@dataclass
class Commons:
    """What the plans of a campaign share, as each would otherwise pay for its own."""

    supervisors: Supervisors = field(default_factory=Supervisors)
    spares: Spares = field(default_factory=Spares)
    ports: Ports = field(default_factory=lambda: Ports(cache_folder() / "ports"))
    # Why there is no namespace, once that has been tried. Their clones all lie in one folder.
    obstacles: list[str | None] = field(default_factory=list)

    def close(self) -> None:
        self.supervisors.close()
        self.ports.close()
        self.spares.close()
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
        self.trees = trees
        self.marker = marker
        self._supplies: dict[str, Supply] = {}
        self._commons = commons
        self._supervisors = commons.supervisors if commons else Supervisors()
        self.home = Path(home).resolve() if home else cache_folder()
        self.blueprints: list[Blueprint] = []
        self._registry: Registry = {}
        self.shared = shared or self.home
        self.ports = commons.ports if commons else Ports(self.shared / "ports")
        self._narrower: dict[object, Sandboxes] = {}
        # The user's ignored paths that were seen to change during this run.
        self.disturbed: set[str] = set()
        self._mutex = threading.Lock()
        # Read once: that is a tenth of a short job's time.
        self.environment = clean_environment()
        self.inherited: dict[tuple[str, ...], dict[str, str]] = {}

    def without(
        self, hidden: Collection[str], but_included: bool = False, set_up: bool = True, whole: bool = False
    ) -> "Sandboxes":
        """The same, less some of the user's ignored paths. With `whole`, the project's is a folder, and no overlay."""
        key = frozenset(hidden), but_included, set_up, whole
        with self._mutex:
            if key not in self._narrower:
                wanted = [one.without(hidden, but_included, set_up) for one in self.blueprints]
                if whole and wanted[0].strategy == "overlay":
                    wanted[0] = replace(wanted[0], strategy="git_worktree")
                same = (one for one in (self, *self._narrower.values()) if one.blueprints == wanted)
                self._narrower[key] = next(same, None) or self._with(wanted)
            return self._narrower[key]

    def _with(self, blueprints: list[Blueprint]) -> "Sandboxes":
        other = copy.copy(self)
        other.use(blueprints, self._registry)
        return other

    @contextmanager
    def spare_folder(self) -> Iterator[Path]:
        """Among the sandboxes, so that files move to it at once, and a later run removes it after a crash."""
        assert self.trees.objects.repository is not None
        entry, _ = Pool(self.home, self.trees.objects.repository.parent, "spare").claim(reuse=False)
        try:
            yield entry.folder
        finally:
            entry.discard()

    def namespace_obstacle(self, boundaries: Boundaries) -> str | None:
        known = self._commons.obstacles if self._commons else []
        if not known:
            with self.supervisor() as supervisor:
                known.append(why_no_namespace([boundary.root for boundary in boundaries.all], self.home, supervisor))
        return known[0]

    def use(self, blueprints: list[Blueprint], registry: Registry) -> None:
        self.blueprints = blueprints
        self._registry = registry
        spares = self._commons.spares if self._commons else None
        self._supplies = {one.name or PROJECT: Supply(one, self.trees, self.home, spares) for one in blueprints}

    def supervisor(self, interactive: bool = False) -> AbstractContextManager[Supervisor]:
        return self._supervisors.lend(self.marker, interactive)

    @contextmanager
    def take(
        self, tree: TreeId, run_setup: Callable[["SandboxSet", str], None], head: TreeId | None = None, build: str = ""
    ) -> Iterator["SandboxSet"]:
        """Sandboxes that hold `tree`, for one user. One that fails is thrown away, not recycled.

        With `head`, git has that tree as its last commit, and shows the rest as edits. One that keeps the `build` of
        that name is preferred.
        """
        held: dict[str, Sandbox] = {}
        broken = True

        def set_up(sandbox: Sandbox) -> None:
            self._supplies[sandbox.blueprint.name or PROJECT].filled()
            run_setup(SandboxSet(self, [sandbox], {}), sandbox.blueprint.setup or "")

        try:
            for name, supply in self._supplies.items():
                try:
                    held[name] = sandbox = supply.take(build if name == PROJECT else "")
                    sandbox.prepare(self.trees.split(head or tree, sandbox.blueprint.name), set_up)
                    if head:
                        sandbox.move_to(self.trees.split(tree, sandbox.blueprint.name), set_up)
                except OSError as error:
                    raise SandboxError(f"cannot fill a sandbox: {error}") from error
                finally:
                    supply.filled()
            locations = {}
            for name, resource in self._registry.items():
                boundary = sandbox_boundary(resource, self._registry)
                if name != PROJECT and boundary:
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
        if not self._commons:
            self.ports.close()
            self._supervisors.close()
        put_back({supply for one in (self, *self._narrower.values()) for supply in one._supplies.values()})  # noqa: SLF001
        if not self._commons:
            sweep(self.home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SandboxSet:
    def __init__(self, owner: Sandboxes, sandboxes: list[Sandbox], locations: dict[str, str]) -> None:
        self._owner = owner
        self._sandboxes = sandboxes
        self.locations = locations
        self.project = sandboxes[0]
        self.all = sandboxes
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
