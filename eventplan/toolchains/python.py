"""Installing and testing a Python project, with uv, Poetry or pip."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from eventplan.toolchains.base import Folder, Recipe, dig, is_aside, table_in, texts_in, within

VENV = ".venv"
# The extras, groups and requirements files that tests are likely to need.
_FOR_TESTS = re.compile(r"(?<![a-z])(tests?|testing|dev|development)(?![a-z])", re.IGNORECASE)
_PYTEST = re.compile(r"(?<![\w/-])pytest(?![\w.])", re.IGNORECASE)


def _for_tests(groups: dict[str, object]) -> list[str]:
    """The ones that bring pytest, or else the ones that are named for it."""
    with_pytest = [name for name, wanted in groups.items() if _PYTEST.search(str(wanted))]
    return with_pytest or list(filter(_FOR_TESTS.fullmatch, groups))


def _flags(flag: str, names: list[str]) -> str:
    return "".join(f" {flag} {shlex.quote(name)}" for name in names)


def _test_files(folder: Folder, others: list[str]) -> list[str]:
    """But for those of the projects in `others`."""
    named = (path for path in folder.names if re.fullmatch(r"(.*/)?(test(_\w*|s)?|\w+_test)\.py", path))
    return [path for path in named if not path.startswith(tuple(f"{other}/" for other in others))]


def _needs_pytest(folder: Folder, tests: list[str]) -> bool:
    """unittest would pass over a test that is a plain function."""
    return any(re.search(r"(?m)^(async )?def test|^(import|from) pytest", folder.text(path)) for path in tests)


def _unittest_runs(folder: Folder, tests: list[str]) -> Iterator[str]:
    """It looks only inside packages, so each other folder with tests is a start of its own."""
    starts = set()
    for path in tests:
        top = start = posixpath.dirname(path)
        while top and folder.has(f"{top}/__init__.py"):
            start = top
            top = posixpath.dirname(top)
        pattern = "test*.py" if posixpath.basename(path).startswith("test") else "*_test.py"
        starts.add((start or ".", top or ".", pattern))
    for start, top, pattern in sorted(starts):
        yield shlex.join(["-m", "unittest", "discover", "-s", start, "-t", top, "-p", pattern])


def _checks(folder: Folder, members: list[str], has_pytest: bool) -> tuple[list[str], bool]:
    """Each project's own tests, and whether pytest must be added for them."""
    nested = [*folder.holding("pyproject.toml"), *folder.holding("setup.py")]
    checks = []
    lacks_pytest = False
    for member in ("", *members):
        inner = [path.removeprefix(f"{member}/") for path in nested if not member or path.startswith(f"{member}/")]
        place = Folder(folder.files, folder.whole(member).removesuffix(".") if member else folder.path)
        if not (tests := _test_files(place, inner)):
            continue
        python = posixpath.relpath(f"/{VENV}/bin/python", f"/{member}")
        if has_pytest or _needs_pytest(place, tests):
            apart = [path for path in inner if _test_files(Folder(folder.files, place.whole(path)), [])]
            has_paths = dig(place.data("pyproject.toml"), "tool", "pytest", "ini_options", "testpaths")
            ignored = "" if has_paths else _flags("--ignore", apart)
            checks.append(within(member, f"{python} -m pytest -q{ignored}"))
            lacks_pytest = not has_pytest
        else:
            checks += [within(member, f"{python} {run}") for run in _unittest_runs(place, tests)]
    return checks, lacks_pytest


def _beside(folder: Folder, paths: list[str]) -> list[str]:
    """Those that are projects of the same tree, and have tests to run."""
    inside = {posixpath.normpath(path) for path in paths} - {"."}
    return sorted(path for path in inside if not path.startswith("..") and folder.has(f"{path}/pyproject.toml"))


def uv(folder: Folder) -> Recipe:
    project = folder.data("pyproject.toml")
    workspace = table_in(project, "tool", "uv", "workspace")
    patterns = [*texts_in(workspace, "members"), *(f"!{one}" for one in texts_in(workspace, "exclude"))]
    members = folder.members("pyproject.toml", patterns)
    groups = _for_tests(table_in(project, "dependency-groups"))
    extras = [] if groups else _for_tests(table_in(project, "project", "optional-dependencies"))
    install = "uv sync --locked --all-packages" if members else "uv sync --locked"
    install += _flags("--extra", extras)
    install += _flags("--group", [name for name in groups if name != "dev"])
    sources = [one.get("source") for one in folder.data("uv.lock").get("package", ()) if isinstance(one, dict)]
    local = [path for one in sources for key in ("directory", "path") if isinstance(path := dig(one, key), str)]
    linked = [path for one in sources if isinstance(path := dig(one, "editable"), str)]
    has_pytest = 'name = "pytest"' in folder.text("uv.lock")
    checks, lacks_pytest = _checks(folder, _beside(folder, [*members, *local, *linked]), has_pytest)
    if lacks_pytest:
        install += " && uv pip install pytest"
    return Recipe(install, checks, local)


def poetry(folder: Folder) -> Recipe:
    project = folder.data("pyproject.toml")
    groups = table_in(project, "tool", "poetry", "group")
    optional = [name for name in _for_tests(groups) if dig(groups, name, "optional")]
    extras = _for_tests(
        table_in(project, "project", "optional-dependencies") | table_in(project, "tool", "poetry", "extras")
    )
    packages = [
        one
        for one in folder.data("poetry.lock").get("package", ())
        if dig(one, "source", "type") in ("directory", "file")
    ]
    sources = {str(dig(one, "source", "url")): dig(one, "develop") for one in packages}
    beside = _beside(folder, list(sources))
    checks, lacks_pytest = _checks(folder, beside, 'name = "pytest"' in folder.text("poetry.lock"))
    install = "poetry install --no-interaction" + _flags("--with", optional) + _flags("--extras", extras)
    if lacks_pytest:
        install += f" && {VENV}/bin/python -m pip install pytest"
    return Recipe(install, checks, [path for path, is_linked in sources.items() if not is_linked])


def _requirements(folder: Folder) -> list[str]:
    plain = []
    for_tests = []
    for path in folder.names:
        if not re.fullmatch(r"(requirements/[^/]+|[^/]*requirements[^/]*|tests?/requirements)\.txt", path):
            continue
        if path in ("requirements.txt", "requirements/base.txt"):
            plain.append(path)
        elif _FOR_TESTS.search(path):
            for_tests.append(path)
    # One for development brings linters and all else, and is slow.
    return plain + ([path for path in for_tests if "test" in path] or for_tests)


def _included(folder: Folder, files: list[str]) -> list[str]:
    """The files that these name with -r or -c, and those in turn."""
    found = list(files)
    for file in found:  # grows
        for name in re.findall(r"(?m)^\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)", folder.text(file)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
            if path not in found and folder.has(path):
                found.append(path)
    return found[len(files) :]


def _dynamic(project: dict[str, object]) -> list[str]:
    """The files from which setuptools reads dependencies."""
    dynamic = table_in(project, "tool", "setuptools", "dynamic")
    found = []
    for table in (dynamic.get("dependencies"), *table_in(dynamic, "optional-dependencies").values()):
        named = dig(table, "file")
        found += [named] if isinstance(named, str) else texts_in(table, "file")
    return found


def pip(folder: Folder) -> Recipe:
    project = folder.data("pyproject.toml")
    files = _requirements(folder)
    wanted = _flags("-r", files)
    extras = table_in(project, "project", "optional-dependencies")
    groups = table_in(project, "dependency-groups")
    chosen = {name: extras[name] for name in _for_tests(extras)}
    if "project" in project or "build-system" in project or folder.has("setup.py"):
        wanted += " -e " + shlex.quote(f".[{','.join(chosen)}]" if chosen else ".")
    install = f"python3 -m venv {VENV}"
    grouped = {} if chosen else {name: groups[name] for name in _for_tests(groups)}
    if grouped:
        install += f" && {VENV}/bin/python -m pip install --upgrade pip"
        wanted += _flags("--group", list(grouped))
    included = _included(folder, files)
    listed = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(map(folder.text, [*files, *included])))
    paths = re.findall(r"(?m)^\s*(-e\s+|--editable[\s=]+)?(?:file:)?(\.[^\s\[#;]*)", listed)
    has_pytest = bool(_PYTEST.search(f"{listed} {chosen} {grouped} {dig(project, 'project', 'dependencies')}"))
    beside = [path for path in _beside(folder, [path for _, path in paths]) if not is_aside(f"{path}/")]
    checks, lacks_pytest = _checks(folder, beside, has_pytest)
    if lacks_pytest:
        wanted += " pytest"
    if wanted:
        install += f" && {VENV}/bin/python -m pip install{wanted}"
    return Recipe(install, checks, [*(path for editable, path in paths if not editable), *included, *_dynamic(project)])


def presumed(folder: Folder) -> list[str]:
    """Each project's readme, licence and outermost packages. No backend builds it without them."""
    from wcmatch.glob import GLOBSTAR, globfilter

    found: list[str] = []
    for member in ("", *(path for path in folder.holding("pyproject.toml") if not is_aside(f"{path}/"))):
        place = Folder(folder.files, folder.whole(member)) if member else folder
        project = table_in(place.data("pyproject.toml"), "project")
        named = project.get("readme"), dig(project, "readme", "file"), dig(project, "license", "file")
        module = re.sub(r"[-.]", "_", str(project.get("name")))
        globs = [*(one for one in named if isinstance(one, str)), *texts_in(project, "license-files")]
        globs += [f"{module}.py", f"src/{module}.py"]
        packages = [
            path for path in place.names if re.fullmatch(r"(src/)?\w+/__init__\.py", path) and not is_aside(path)
        ]
        files = globfilter(list(place.names), globs, flags=GLOBSTAR)
        found += map(place.whole, (*files, *packages))
    return found
