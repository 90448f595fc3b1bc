"""The two kinds of pattern in a plan: path globs for `foreach`, and gitignore syntax for the rest."""

import os
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache


def match_glob(glob: str, files: Iterable[str]) -> list[str]:
    """The files and folders that a shell-style glob names. `**` crosses folders; a final `/` asks for folders."""
    parts = os.path.normpath(glob).split("/")
    paths = set(files)
    folders = {path[:index] for path in paths for index, char in enumerate(path) if char == "/"}
    candidates = folders if glob.endswith("/") else folders | paths
    return sorted(path for path in candidates if _matches(parts, path.split("/")))


def _matches(glob: list[str], path: list[str]) -> bool:
    if not glob or not path:
        return not glob and not path
    hidden = path[0].startswith(".")
    if glob[0] == "**":
        return _matches(glob[1:], path) or (not hidden and (len(glob) == len(path) == 1 or _matches(glob, path[1:])))
    return (not hidden or glob[0].startswith(".")) and fnmatchcase(path[0], glob[0]) and _matches(glob[1:], path[1:])


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    return _compile(tuple(patterns))


@lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    import pathspec

    spec = pathspec.GitIgnoreSpec.from_lines(patterns)
    # To a regular expression's ".", a newline ends the name; to git it is one more character.
    return lambda path: spec.match_file(path.replace("\n", "\x01"))


def forbidden(paths: Iterable[str], protect: list[list[str]], writes: list[list[str]]) -> str | None:
    """Name the first changed path that a `protect` list covers, or that a `writes` list does not."""
    for path in paths:
        for patterns in protect:
            if matcher(patterns)(path):
                return f"ValidationError: changed {path}, which an invariant protects ({', '.join(patterns)})"
        for patterns in writes:
            if not matcher(patterns)(path):
                return f"ValidationError: changed {path}, which is outside `writes` ({', '.join(patterns)})"
    return None
