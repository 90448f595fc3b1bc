"""The projects in a tree, each with its toolchain, and the lines of a plan that go with them."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from eventplan.domain.work import PrepareStep
from eventplan.toolchains.base import Folder, Recipe, Toolchain, is_aside, parsed, table_in, within
from eventplan.toolchains.node import INSTALL_SCRIPTS
from eventplan.toolchains.table import TOOLCHAINS, of_family

# Parts of a manifest that no install depends on.
_ABOUT = "description", "readme", "keywords", "classifiers", "urls", "authors", "author", "maintainers", "homepage"
_INSTALLERS = "uv", "poetry", "pdm", "hatch", "setuptools", "flit", "maturin", "scikit-build"
_LINTERS = "prettier", "eslintConfig", "jest", "mocha", "lint-staged"


class Subproject(NamedTuple):
    toolchain: Toolchain
    folder: Folder

    @property
    def recipe(self) -> Recipe | None:
        return self.toolchain.recipe(self.folder) if self.toolchain.recipe else None

    def local(self, recipe: Recipe) -> list[str]:
        """From the tree's root, which is ".". What lies outside the tree is left out."""
        return sorted(path for path in set(map(self.folder.whole, recipe.local)) if not path.startswith(("..", "/")))

    def step(self, recipe: Recipe | None) -> PrepareStep:
        local = self.local(recipe) if recipe else []
        prefix = f"/{self.folder.path}/**/" if self.folder.path else ""
        inputs = [prefix + pattern for pattern in self.toolchain.inputs] + [f"/{path}" for path in local]
        line = within(self.folder.path, recipe.install if recipe else self.toolchain.suggestion)
        return PrepareStep(run=line, inputs=None if "." in local else inputs)


def signed(toolchain: Toolchain, path: str) -> Iterator[str]:
    """The folder of which this file is a sign, if it is one."""
    names = path.split("/")
    for sign in toolchain.signs:
        depth = sign.count("/") + 1
        if fnmatchcase("/".join(names[-depth:]), sign):
            yield "/".join(names[:-depth])


def subprojects(files: Mapping[str, bytes], family: str | None = None) -> list[Subproject]:
    """The outermost of each family, and any inside those that has a lock file of its own."""
    toolchains = of_family(family) if family else TOOLCHAINS
    endings = tuple({sign.rpartition("*")[2] for toolchain in toolchains for sign in toolchain.signs})
    paths = [path for path in files if path.endswith(endings) and not is_aside(path)]
    found: dict[tuple[str, str], Toolchain] = {}
    for toolchain in toolchains:
        for folder in (folder for path in paths for folder in signed(toolchain, path)):
            found.setdefault((folder, toolchain.family), toolchain)
    chosen = []
    for (folder, kind), toolchain in sorted(found.items(), key=lambda item: item[0]):
        inside = any(other != folder and is_inside(folder, other) for other, same in found if same == kind)
        # Cargo's and Go's recipes find the projects inside theirs.
        has_own_lock = toolchain.installed and any(posixpath.join(folder, lock) in files for lock in toolchain.locks)
        if has_own_lock or not inside:
            chosen.append(Subproject(toolchain, Folder(files, folder)))
    return chosen


def is_inside(path: str, folder: str) -> bool:
    return folder in ("", ".", path) or path.startswith(f"{folder}/")


def declared(path: str, content: bytes) -> object:
    """What in a manifest bears on an install. A linter's settings do not."""
    name = posixpath.basename(path)
    data = parsed(name, content) if name in ("pyproject.toml", "package.json") else {}
    if not data:
        return content
    if name == "package.json":
        scripts = _keeping(table_in(data, "scripts"), INSTALL_SCRIPTS)
        return _without(data, (*_ABOUT, *_LINTERS)) | {"scripts": scripts}
    return data | {
        "project": _without(table_in(data, "project"), _ABOUT),
        "tool": _keeping(table_in(data, "tool"), _INSTALLERS),
    }


def _keeping(table: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}


def _without(table: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return _keeping(table, table.keys() - set(keys))


def as_toml(name: str, table: dict[str, object]) -> str:
    """One table of a list of tables, with each value on its line."""
    import tomli_w

    rows = (tomli_w.dumps({key: value}) for key, value in table.items() if value is not None)
    return f"[[{name}]]\n" + "".join(
        row.replace(",\n]", "]").replace("[\n    ", "[").replace(",\n    ", ", ") for row in rows
    )


def prepare_table(step: PrepareStep) -> str:
    return as_toml("prepare", {"run": step.run, "inputs": step.inputs})


def regenerate_table(path: str) -> str | None:
    """The lines for a plan file, if this is a lock file."""
    folder, _, name = path.rpartition("/")
    for toolchain in TOOLCHAINS:
        if name in toolchain.locks:
            return as_toml("regenerate", {"paths": [f"/{path}"], "run": within(folder, toolchain.locks[name])})
    return None
