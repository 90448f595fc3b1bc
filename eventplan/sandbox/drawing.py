"""Drawing a plan's blueprints from the project as it is now."""

import time
from collections.abc import Callable

from eventplan.domain.surroundings import Surroundings
from eventplan.sandbox.blueprint import Blueprint, file_times
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.environments import ignored
from eventplan.sandbox.environments.installs import copied_in, find_installs
from eventplan.sandbox.environments.pythons import find_pythons
from eventplan.sandbox.filling.repository import History
from eventplan.store.location import clones_folder
from eventplan.store.store import Store, short_hash
from eventplan.toolchains.table import PYTHON
from eventplan.toolchains.tooling import Tooling
from eventplan.vcs.snapshot import is_checkout, list_ignored
from eventplan.vcs.trees import parents_of


def draw_blueprints(
    boundaries: Boundaries,
    store: Store,
    around: Surroundings,
    checks: list[str],
    has_namespace: Callable[[], bool] | None,
) -> list[Blueprint]:
    """With `has_namespace` None they are for other machines, which get only what `include` names.

    The plan's `checks` tell which of the user's tools to look for.
    """
    origin = around.origin
    blueprints = []
    for boundary in boundaries.all:
        root = boundary.root
        now = boundaries.latest(store, boundary)
        tree = store.trees.split(origin.base, boundary.name)
        commit, files = (None, None) if boundary.name else origin[1:]
        is_a_clone = root.parent == clones_folder()
        history = History.of(root, commit, store.trees.split(files, None) if files else None, is_a_clone)
        blueprint = Blueprint(boundary.name, root, boundary.strategy, tree, history, is_checkout(root))
        blueprint.checkout = now.tree
        blueprint.drawn_ns = time.time_ns()
        blueprint.times = file_times(store.trees, tree, now)
        blueprint.tooling = Tooling.of(root, now.paths)
        # A campaign's clone holds nothing but its commit.
        paths = [] if is_a_clone else list_ignored(root, now.nested, boundary.excluded)
        _sort(blueprint, paths, checks if has_namespace else None)
        if has_namespace:
            # Worked out now, while the trial of a namespace is awaited anyway.
            if checks and not around.prepare:
                for install in blueprint.installs:
                    copied_in(store.trees, now.tree, install.family)
            blueprint.namespace = has_namespace()
            if blueprint.namespace:
                # A link to an environment elsewhere would let commands write to it.
                linked = {one.inside for one in blueprint.pythons if not one.prefix.is_relative_to(root)}
                ignored.show(blueprint, [path for path in paths if path not in linked])
            elif around.prepare or around.needs_none:
                ignored.show(blueprint, _plain_files(blueprint))
        ignored.include(blueprint, paths, around.include)
        if boundary.name is None and around.setup:
            blueprint.setup = around.setup
            given = around.env, around.params, around.secrets, around.writable, around.include, around.assets
            place = root, tree, blueprint.namespace, blueprint.mounted
            blueprint.setup_identity = short_hash((blueprint.setup, given, place))
        blueprints.append(blueprint)
    return blueprints


def _sort(blueprint: Blueprint, paths: list[str], checks: list[str] | None) -> None:
    root = blueprint.root
    tooling = blueprint.tooling
    blueprint.folders = ignored.folders_among(root, paths)
    folders = set(blueprint.folders)
    others = (path for path in paths if folders.isdisjoint([path, *parents_of(path)]))
    blueprint.loose = [path for path in others if not path.endswith(ignored.BYTECODE)]
    if checks is not None and blueprint.name is None:
        blueprint.pythons = find_pythons(
            root, blueprint.folders, checks, tooling.has(PYTHON) or tooling.has_python_files
        )
    blueprint.installs = find_installs([*blueprint.folders, *blueprint.loose], blueprint.pythons, tooling.toolchains)


def _plain_files(blueprint: Blueprint) -> list[str]:
    """A part of an install is of no use without its folders."""
    installed = {install.name for install in blueprint.installs}
    return [path for path in blueprint.loose if path not in installed]
