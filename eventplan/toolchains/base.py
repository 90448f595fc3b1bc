"""What a toolchain is, and a folder of a project as its recipe reads it."""

import io
import json
import posixpath
import shlex
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

# Projects in these are samples, or other people's.
_ASIDE = {"example", "examples", "docs", "doc", "test", "tests", "testdata", "fixtures", "vendor", "third_party"}


def is_aside(path: str) -> bool:
    return any(name in _ASIDE or name == "node_modules" or name.startswith(".") for name in path.split("/")[:-1])


def parse(name: str, content: bytes) -> object:
    text = content.decode("utf-8-sig")
    return json.loads(text) if name.endswith(".json") else tomllib.loads(text)


def parsed(name: str, content: bytes) -> dict[str, Any]:
    """Empty if it cannot be read. Its own tool will say why."""
    with suppress(ValueError, RecursionError):
        data = parse(name, content)
        if isinstance(data, dict):
            return data
    return {}


def dig(data: object, *keys: str) -> Any:
    """None where a table lacks a key, or is no table."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def table_in(data: object, *keys: str) -> dict[str, Any]:
    found = dig(data, *keys)
    return found if isinstance(found, dict) else {}


def texts_in(data: object, *keys: str) -> list[str]:
    found = dig(data, *keys)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


@dataclass(frozen=True)
class Folder:
    """`files` are the whole tree's, by their paths from its root. The methods' paths count from the folder."""

    files: Mapping[str, bytes]
    path: str = ""

    def whole(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.path, name))

    def has(self, name: str) -> bool:
        return self.whole(name) in self.files

    def text(self, name: str) -> str:
        content = io.BytesIO(self.files.get(self.whole(name), b""))
        return io.TextIOWrapper(content, "utf-8-sig", errors="replace").read()

    def data(self, name: str) -> dict[str, Any]:
        return parsed(name, self.files.get(self.whole(name), b""))

    @cached_property
    def names(self) -> list[str]:
        prefix = f"{self.path}/" if self.path else ""
        return sorted(path.removeprefix(prefix) for path in self.files if path.startswith(prefix))

    def holding(self, name: str) -> list[str]:
        """The folders below this one that have a file of that name."""
        return [posixpath.dirname(path) for path in self.names if path.endswith(f"/{name}")]

    def members(self, name: str, patterns: list[str]) -> list[str]:
        """Those of them that a workspace's globs choose."""
        if not patterns:
            return []
        from wcmatch import glob

        wanted = [
            pattern.replace("./", "", 1).rstrip("/") if "./" in pattern[:3] else pattern.rstrip("/")
            for pattern in patterns
        ]
        return glob.globfilter(self.holding(name), wanted, flags=glob.GLOBSTAR | glob.NEGATE)


def within(folder: str, line: str) -> str:
    return line if folder in ("", ".") else f"cd {shlex.quote(folder)} && {line}"


class Recipe(NamedTuple):
    """For one project, with commands and paths that count from its folder."""

    install: str
    checks: list[str]
    # The folders whose files the install copies or builds, where others are only linked to, and further manifests.
    local: list[str]


@dataclass(frozen=True)
class Toolchain:
    name: str
    # A folder has one toolchain of each family: the first in the table for which it has a sign.
    family: str
    signs: tuple[str, ...]
    # The files that say what is installed, as patterns for the end of a path.
    manifests: tuple[str, ...]
    # Each lock file, with the command that makes it again.
    locks: Mapping[str, str] = field(default_factory=dict)
    # The names of the ignored paths that hold dependencies, and builds.
    installed: tuple[str, ...] = ()
    built: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    # Variables that name a place which other checkouts would share. A sandbox gets a place of its own.
    places: tuple[str, ...] = ()
    # Given a project's folder: those of them whose place is shared even when they are not set.
    shares: Callable[[Path], Sequence[str]] = lambda _: ()
    # Its cache takes a folder for unchanged while these files are, so each job gives them a new time of change.
    dated: tuple[str, ...] = ()
    # What an install step is given, or with None is denied, so that it installs into its own sandbox.
    installing: Mapping[str, str | None] = field(default_factory=dict)
    # Given a project's folder: the files that an install needs to be there, although it may never open them.
    presumes: Callable[[Folder], list[str]] = lambda _: []
    # With no recipe, eventplan can only suggest this line.
    recipe: Callable[[Folder], Recipe] | None = None
    suggestion: str = ""

    @property
    def inputs(self) -> tuple[str, ...]:
        return *self.manifests, *self.locks

    def declares_in(self, path: str) -> bool:
        return any(fnmatchcase(f"/{path}", f"*/{pattern}") for pattern in self.inputs)
