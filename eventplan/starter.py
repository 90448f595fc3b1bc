"""The plan that `init` writes, fitted to the tools that a project uses."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from eventplan.domain.errors import ValidationError
from eventplan.toolchains.base import parse, within
from eventplan.toolchains.projects import Subproject, prepare_table, regenerate_table, subprojects
from eventplan.vcs.git import run_git
from eventplan.vcs.snapshot import list_files

_HEAD = """\
name = "My first plan"
# When two subplans edit the same lines, run the later one again on top of the earlier.
on_conflict = "rerun"
# Each runs on the merged result, and all must pass before anything is applied.
"""
_PREPARE = (
    "\n# Runs again whenever something that it used changes. The checks get what it installs, and not your own.\n"
)
_REGENERATE = "\n# When two subplans change it, it is made again and not merged.\n"
_SUBPLANS = """
# Each subplan runs in its own copy of the project. Put your own commands here.
[subplans.write]
run = "echo 'Written in a sandbox.' >> NOTES.txt"

[subplans.extend]
run = "echo 'And extended in another.' >> NOTES.txt"
needs = ["write"]
"""
_HOOKS = """
# It exits with 1 when it fixes something, so it runs again until it passes.
[subplans.pre-commit]
run = 'xargs -0 pre-commit run --files < "$EVENTPLAN_CHANGED"'
fixer = true
needs = ["extend"]
"""
_log = logging.getLogger("eventplan")


class _OnDisk(Mapping[str, bytes]):
    def __init__(self, root: Path) -> None:
        self._root = root
        self._paths = dict.fromkeys(list_files(root))

    def __getitem__(self, path: str) -> bytes:
        if path not in self._paths:
            raise KeyError(path)
        if (self._root / path).is_file():
            return (self._root / path).read_bytes()
        # A sparse checkout leaves it out.
        return run_git(self._root, "cat-file", "blob", f":{path}").stdout

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class _Starter:
    def __init__(self) -> None:
        self.checks: list[str] = []
        self.tables: list[str] = []
        self.findings: list[str] = []

    def add(self, project: Subproject) -> None:
        toolchain, folder = project
        found = f"Found {toolchain.name} in {folder.path}" if folder.path else f"Found {toolchain.name}"
        if (recipe := project.recipe) is None:
            self.findings.append(
                f"{found}, for which eventplan has no recipe. Add its [[prepare]] step and its checks."
            )
        else:
            checks = [within(folder.path, check) for check in recipe.checks]
            self.checks += [check for check in checks if check not in self.checks]
            self.tables.append(_PREPARE + prepare_table(project.step(recipe)))
            self.findings.append(f"{found}, tested by: {'; '.join(checks)}" if checks else f"{found}, with no tests.")
        for name in filter(folder.has, ("package.json", "pyproject.toml", "Cargo.toml")):
            try:
                parse(name, folder.files[folder.whole(name)])
            except (ValueError, RecursionError) as error:
                self.findings.append(f"Cannot read {folder.whole(name)}, so the plan may lack its tests: {error}")
        for lock in filter(folder.has, toolchain.locks):
            self.tables.append(f"{_REGENERATE}{regenerate_table(folder.whole(lock))}")

    def text(self, hooks: bool) -> str:
        import tomli_w

        checks = tomli_w.dumps({"checks": self.checks or ["test -s NOTES.txt"]})
        return _HEAD + checks + "".join(self.tables) + _SUBPLANS + (_HOOKS if hooks else "")


def write_starter(root: Path, path: Path) -> Path:
    files = _OnDisk(root)
    starter = _Starter()
    for project in subprojects(files):
        starter.add(project)
    if not starter.checks:
        what = "no tests" if starter.findings else "no toolchain that eventplan knows"
        starter.findings.append(f"Found {what}, so the plan's check is only an example. Put your own in `checks`.")
    hooks = ".pre-commit-config.yaml" in files
    if hooks and not shutil.which("pre-commit"):
        starter.findings.append("Found a pre-commit config, but not the program, so the plan does not run its hooks.")
        hooks = False
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(starter.text(hooks))
    except FileExistsError:
        raise ValidationError(f"{path} already exists", "edit it, or remove it first.") from None
    for finding in dict.fromkeys(starter.findings):
        _log.warning("%s", finding)
    return path
