"""The plan that `init` writes, fitted to the tools that a project uses."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.errors import ValidationError
from eventplan.domain.lockfiles import LOCK_FILES, regenerate_table
from eventplan.vcs.snapshot import list_files


class _Tool(NamedTuple):
    sign: str
    install: str
    inputs: list[str]
    check: str


_PYTHON = ["pyproject.toml", ".python-version"]
# Of each group, the first that is found.
_TOOLS = [
    [
        _Tool("uv.lock", "uv sync --locked", [*_PYTHON, "uv.lock"], "uv run --no-sync {tests}"),
        _Tool(
            "poetry.lock",
            "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install",
            [*_PYTHON, "poetry.lock"],
            ".venv/bin/{tests}",
        ),
    ],
    [
        _Tool(
            "pnpm-lock.yaml", "pnpm install --frozen-lockfile", ["package.json", "pnpm-*.yaml", ".npmrc"], "pnpm test"
        ),
        _Tool("package-lock.json", "npm ci", ["package.json", "package-lock.json", ".npmrc"], "npm test"),
        _Tool("package.json", "npm install --no-package-lock", ["package.json", ".npmrc"], "npm test"),
    ],
    [_Tool("Cargo.toml", "cargo fetch", ["Cargo.toml", "Cargo.lock"], "cargo test")],
    [_Tool("go.mod", "go mod download", ["go.mod", "go.sum"], "go test ./...")],
]

_HEAD = """\
name = "My first plan"
# Each runs on the merged result, and all must pass before anything is applied.
checks = {checks}
# When two subplans edit the same lines, run the later one again on top of the earlier.
on_conflict = "rerun"
"""
_PREPARE = """
# Runs once for each content of its inputs. Every sandbox gets the ignored files that it leaves.
[[prepare]]
run = {run}
inputs = {inputs}
"""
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
run = "pre-commit run --all-files"
fixer = true
needs = ["extend"]
"""


def _checks(root: Path, tools: list[_Tool], files: list[str]) -> Iterator[str]:
    for tool in tools:
        if "{tests}" in tool.check:
            runner = "pytest" if b'name = "pytest"' in (root / tool.sign).read_bytes() else "unittest"
            if any(Path(path).match(pattern) for path in files for pattern in ("test*.py", "*_test.py")):
                yield tool.check.format(tests=f"python -m {runner}")
        elif "package.json" in tool.inputs:
            with suppress(OSError, ValueError, LookupError, TypeError):
                if "no test specified" not in json.loads((root / "package.json").read_bytes())["scripts"]["test"]:
                    yield tool.check
        else:
            yield tool.check


def write_starter(root: Path, path: Path) -> Path:
    files = list_files(root)
    tools = [found[0] for group in _TOOLS if (found := [tool for tool in group if tool.sign in files])]
    text = _HEAD.format(checks=json.dumps(list(_checks(root, tools, files)) or ["test -s NOTES.txt"]))
    text += "".join(_PREPARE.format(run=json.dumps(tool.install), inputs=json.dumps(tool.inputs)) for tool in tools)
    for table in filter(None, (regenerate_table(name) for name in LOCK_FILES if name in files)):
        text += f"\n# When two subplans change it, it is made again and not merged.\n{table}"
    try:
        with path.open("x") as file:
            file.write(text + _SUBPLANS + _HOOKS * (".pre-commit-config.yaml" in files))
    except FileExistsError:
        raise ValidationError(f"{path} already exists", "edit it, or remove it first.") from None
    return path
