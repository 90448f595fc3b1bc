"""What can make a check pass in a sandbox that would fail on a fresh checkout of the same files."""

import os
import re
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

_NODE = ("package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock*")
_PYTHON = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*.txt",
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "Pipfile*",
)

# An installed environment, as users know it, and the names of the files that say what it should hold.
Environments = dict[str, tuple[str, ...]]


def environments(root: Path, ignored: Iterable[str], has_setup: bool) -> Environments:
    found: Environments = {"environment that `setup` made": _NODE + _PYTHON} if has_setup else {}
    for path in ignored:
        if os.path.basename(path) == "node_modules":
            found[path] = _NODE
        elif os.path.isfile(root / path / "pyvenv.cfg"):
            found[f"virtual environment {path}"] = _PYTHON
        elif os.path.basename(path) == "pyvenv.cfg":  # an environment that ignores itself
            found[f"virtual environment {os.path.dirname(path)}"] = _PYTHON
    if (active := os.environ.get("VIRTUAL_ENV")) and not Path(active).is_relative_to(root):
        found[f"virtual environment {active}"] = _PYTHON
    return found


def stale_environments(installed: Environments, changed: list[str]) -> list[str]:
    warnings = []
    for name, patterns in installed.items():
        if lists := [path for path in changed if any(fnmatchcase(os.path.basename(path), p) for p in patterns)]:
            warnings.append(
                f"The plan changed {', '.join(lists[:3])}, but the check saw the old {name}. "
                "Install the dependencies with [[prepare]], to be sure of it."
            )
    return warnings


def editable_installs(root: Path, ignored: list[str], commands: Iterable[str]) -> list[str]:
    """Without a namespace: the ways in which Python would import the project from its own folder."""
    programs = [*os.get_exec_path(), *(bin for line in commands for bin in re.findall(r"/[^\s'\"]*/bin(?=/)", line))]
    prefixes = [root / path.removesuffix("/pyvenv.cfg") for path in ignored] + [Path(path).parent for path in programs]
    prefixes += map(Path, [sys.prefix, os.environ.get("VIRTUAL_ENV") or os.devnull, os.path.expanduser("~/.local")])
    inside = re.compile(re.escape(os.fsencode(root)) + rb"(?![\w.-])")
    causes = []
    for prefix in dict.fromkeys(prefixes):
        pointers = [path for name in ("*.pth", "__editable__*.py") for path in prefix.glob(f"lib/*/*-packages/{name}")]
        if any(os.access(pointer, os.R_OK) and inside.search(pointer.read_bytes()) for pointer in pointers):
            causes.append(f"{prefix} has an editable install of the project")
    if inside.search(os.fsencode(os.environ.get("PYTHONPATH", ""))):
        causes.append("PYTHONPATH points into the project")
    return [
        f"{cause}. Without a mount namespace, a command that uses it imports your own files, not the sandbox's. "
        "Make an environment with [[prepare]] instead."
        for cause in causes
    ]
