"""The dependencies that the user has installed, and whether they answer for a tree."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.ids import TreeId
from eventplan.sandbox.environments.pythons import Python
from eventplan.toolchains.base import Toolchain
from eventplan.toolchains.projects import Subproject, declared, is_inside, subprojects
from eventplan.toolchains.table import PYTHON, of_family
from eventplan.vcs.trees import Files, Trees


class Install(NamedTuple):
    """`name` is an ignored path of the project's, or names a Python environment outside it."""

    name: str
    family: str
    # It holds a build, which its tool would make again, and no dependencies.
    is_build: bool = False
    python: Python | None = None

    @property
    def words(self) -> str:
        return self.name if self.is_outside else f"your {self.name}"

    @property
    def is_outside(self) -> bool:
        return self.python is not None and self.python.inside is None


def find_installs(ignored: Iterable[str], pythons: list[Python], toolchains: Collection[Toolchain]) -> list[Install]:
    found = {python.name: Install(python.name, PYTHON, python=python) for python in pythons}
    for path in ignored:
        for toolchain in toolchains:
            for name in (*toolchain.installed, *toolchain.built):
                if f"/{path}".endswith((f"/{name}", f"/{name.partition('/')[0]}")):
                    found.setdefault(path, Install(path, toolchain.family, name in toolchain.built))
    return list(found.values())


@lru_cache(maxsize=32)
def projects_in(trees: Trees, tree: TreeId, family: str) -> list[Subproject]:
    return subprojects(Files(trees, tree), family)


@lru_cache(maxsize=32)
def copied_in(trees: Trees, tree: TreeId, family: str) -> list[str]:
    return [path for one in projects_in(trees, tree, family) if (recipe := one.recipe) for path in one.local(recipe)]


@lru_cache(maxsize=32)
def presumed(trees: Trees, tree: TreeId, family: str) -> frozenset[str]:
    return frozenset(path for one in projects_in(trees, tree, family) for path in one.toolchain.presumes(one.folder))


def _declared(trees: Trees, path: str, entry: str | None) -> object:
    if entry is None or trees.is_huge(entry):
        return entry
    return declared(path, trees.read(entry))


def redeclared(trees: Trees, before: TreeId, after: TreeId, family: str) -> list[str]:
    """The paths in which two trees differ over what is to be installed."""
    found = []
    toolchains = of_family(family)
    diff = trees.diff(before, after)
    copied = copied_in(trees, before, family) if diff else []
    for path, pair in diff.items():
        is_gone = pair[1] is None
        if any(is_inside(path, folder) for folder in copied) or (is_gone and path in presumed(trees, before, family)):
            found.append(path)
        elif any(toolchain.declares_in(path) for toolchain in toolchains):
            old, new = pair
            if _declared(trees, path, old) != _declared(trees, path, new):
                found.append(path)
    return found


def outdating(trees: Trees, root: Path, checkout: TreeId, tree: TreeId, install: Install) -> list[str]:
    """The paths for which an install that fits the checkout does not fit the tree."""
    if tree == checkout:
        return []
    # The user may have installed as a copy what the project's files call editable.
    copies = [path for path, editable in install.python.sources(root).items() if not editable] if install.python else []
    changed = [path for path in trees.diff(checkout, tree) if any(is_inside(path, folder) for folder in copies)]
    return list(dict.fromkeys([*redeclared(trees, checkout, tree, install.family), *changed]))


def projects_for(trees: Trees, tree: TreeId, install: Install) -> list[Subproject]:
    """Those whose install step would make it."""
    place = "" if install.is_outside else install.name.rpartition("/")[0]
    found = projects_in(trees, tree, install.family)
    around = [one for one in found if is_inside(place, one.folder.path)]
    return around[-1:] or [one for one in found if is_inside(one.folder.path, place)]
