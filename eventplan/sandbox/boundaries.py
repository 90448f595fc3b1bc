"""A plan's resources on this machine: their graph, their boundaries, and a snapshot of them all."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from eventplan.domain.candidates import RESOURCES, Origin, split_path
from eventplan.domain.errors import EventplanError, NoSandboxBoundaryError, PlanError, ValidationError, did_you_mean
from eventplan.domain.ids import EMPTY, TreeId
from eventplan.domain.work import ResourceSettings, Settings
from eventplan.sandbox.resources import Resource, compute_sandbox_domains
from eventplan.store.location import cache_folder
from eventplan.store.locks import Lock
from eventplan.store.store import Store, short_hash
from eventplan.vcs.commits import head_of, moved_to, require_commit, without_edits
from eventplan.vcs.snapshot import Snapshot, Snapshots, is_checkout

PROJECT = "project"
_MAX_SNAPSHOTS = 5


@dataclass(frozen=True)
class Boundary:
    resource: Resource
    root: Path
    # Paths inside it that are not its own: the store, the sandboxes, other boundaries.
    excluded: list[str]

    @property
    def name(self) -> str | None:
        return None if self.resource.id == PROJECT else self.resource.id

    @property
    def strategy(self) -> str:
        if self.resource.strategy != "auto":
            return self.resource.strategy
        return "git_worktree" if is_checkout(self.root) else "copy_on_write"

    def snapshots(self, store: Store) -> Snapshots:
        memo = store.path("snapshots", short_hash((self.root, self.excluded)))
        return Snapshots(store.trees, self.root, memo, self.excluded)


class Boundaries:
    def __init__(self, root: Path, settings: Settings, store_folder: Path | None) -> None:
        self.root = root
        self._latest: dict[str | None, Snapshot] = {}
        self.registry = _registry(root, settings.sandbox, settings.resources)
        domains = compute_sandbox_domains(self.registry.values(), self.registry)
        if orphans := domains.pop(None, None):
            hint = "give it a `strategy`, or `parents` that lead to a resource with one."
            raise NoSandboxBoundaryError(f"resources.{orphans[0].id}: it has no sandbox boundary", hint)
        roots = {name: _location(self.registry[name]) for name in domains if name}
        self.all = []
        for name, own in roots.items():
            if not own.is_dir():
                raise ValidationError(f"resources.{name}: {own} is not a folder", "correct its `path`.")
            for member in domains[name]:
                if not _location(member).is_relative_to(own):
                    hint = "give it a `strategy` of its own, or other `parents`."
                    raise ValidationError(f'resources.{member.id}: it is not inside its boundary, "{name}"', hint)
            others = [path for other, path in roots.items() if other != name]
            if own in others:
                raise ValidationError(f"resources: two boundaries share the folder {own}", "remove one of them.")
            inside = [path for path in (store_folder, cache_folder(), *others) if path and own in path.parents]
            self.all.append(Boundary(self.registry[name], own, [str(p.relative_to(own)) for p in inside]))

    def snapshot(self, store: Store) -> TreeId:
        self._latest = {boundary.name: boundary.snapshots(store).take() for boundary in self.all}
        return store.trees.join({name: snapshot.tree for name, snapshot in self._latest.items()})

    def latest(self, store: Store, boundary: Boundary) -> Snapshot:
        """A boundary as this command last saw it."""
        if not self._latest:
            self.snapshot(store)
        return self._latest[boundary.name]

    def origin(self, store: Store, ref: str | None = None) -> Origin:
        """The project as it is, or as a clean checkout of `ref` would be. Other resources are as they are."""
        if ref is None:
            return self._present(store)
        commit = require_commit(self.root, ref)
        now, head, committed = self._present(store)
        trees = store.trees
        files = trees.split(committed or self.without_edits(store, head, now), None) if head else EMPTY
        base = trees.graft(moved_to(trees, self.root, head, files, commit), RESOURCES, trees.subtree(now, RESOURCES))
        return Origin(base, commit, base)

    def _present(self, store: Store) -> Origin:
        """Snapshot the project, at a commit that stayed HEAD all the while."""
        # Shared, against an apply's exclusive lock: the base is never half of someone's result.
        with Lock.take(self.root, shared=True):
            for _ in range(_MAX_SNAPSHOTS):
                head = head_of(self.root)
                base = self.snapshot(store)
                committed = None
                with suppress(EventplanError):  # a broken filter need only stop a branch, not a run
                    committed = self.without_edits(store, head, base) if head else None
                if head_of(self.root) == head:
                    return Origin(base, head, committed)
        raise PlanError("HEAD keeps moving", "let the git command that is running finish, then try again.")

    def without_edits(self, store: Store, head: str, snapshot: TreeId) -> TreeId:
        trees = store.trees
        latest = self._latest.get(None)
        if latest and latest.is_pristine and latest.tree == snapshot:
            return snapshot
        clean = without_edits(trees, self.root, head, trees.split(snapshot, None), self.all[0].excluded)
        return trees.graft(clean, RESOURCES, trees.subtree(snapshot, RESOURCES))

    def locate(self, path: str) -> tuple[Path, str]:
        """The real folder that a path of the plan's tree belongs to, and the path within it."""
        resource, inner = split_path(path)
        return _location(self.registry[resource or PROJECT]), inner

    def tree_path(self, path: Path) -> str | None:
        for boundary in sorted(self.all, key=lambda boundary: -len(boundary.root.parts)):
            if path.is_relative_to(boundary.root):
                return (f"{RESOURCES}/{boundary.name}/" if boundary.name else "") + str(path.relative_to(boundary.root))
        return None


def _location(resource: Resource) -> Path:
    return Path(resource.location or os.devnull)


def _registry(root: Path, default_strategy: str, entries: dict[str, ResourceSettings]) -> dict[str, Resource]:
    if PROJECT in entries:
        raise ValidationError(f'resources.{PROJECT}: "{PROJECT}" names the project itself', "choose another name.")
    paths = {PROJECT: root} | {name: (root / os.path.expanduser(e.path)).resolve() for name, e in entries.items()}
    registry = {PROJECT: Resource(PROJECT, (), True, default_strategy, str(root))}
    for name, entry in entries.items():
        if not paths[name].exists():
            raise ValidationError(f"resources.{name}: {paths[name]} does not exist", "correct its `path`.")
        for parent in entry.parents:
            if parent not in paths:
                hint = did_you_mean(parent, list(paths))
                raise ValidationError(f'resources.{name}.parents: there is no resource "{parent}"', hint)
        around = [other for other, path in paths.items() if path in paths[name].parents or path == root == paths[name]]
        parents = entry.parents or sorted(set(around) - {name}, key=lambda other: -len(paths[other].parts))[:1]
        strategy = entry.strategy or ("none" if parents else default_strategy)
        registry[name] = Resource(name, parents, strategy != "none", strategy, str(paths[name]))
    return registry
