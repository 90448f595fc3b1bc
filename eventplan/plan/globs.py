"""The path globs of `foreach`."""

import os
from collections.abc import Iterable


def match_glob(glob: str, files: Iterable[str]) -> list[str]:
    """The files and folders that a shell-style glob names. `**` crosses folders; a final `/` asks for folders."""
    from wcmatch.glob import CASE, GLOBSTAR, globfilter

    paths = set(files)
    folders = {path[:index] for path in paths for index, char in enumerate(path) if char == "/"}
    # A backslash in a plan's glob is a character like any other.
    pattern = os.path.normpath(glob).replace("\\", "\\\\")
    return sorted(globfilter(list(folders if glob.endswith("/") else folders | paths), pattern, flags=GLOBSTAR | CASE))
