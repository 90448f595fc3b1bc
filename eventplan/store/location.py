"""Where a project and its store are."""

import os
from functools import lru_cache
from pathlib import Path

from eventplan.domain.errors import ValidationError
from eventplan.vcs.gitfolders import common_git_folder, git_folder


def find_root(start: str | os.PathLike[str]) -> Path:
    """The git checkout around a folder, else the folder."""
    folder = Path(start).resolve()
    if not folder.is_dir():
        raise ValidationError(f"{start} is not a folder", "check the path.")
    return next((path for path in (folder, *folder.parents) if git_folder(path)), folder)


def default_store(root: Path) -> Path:
    common = common_git_folder(root)
    return common / "eventplan" if common else root / ".eventplan"


def find_store(root: Path, chosen: str | os.PathLike[str] | None = None) -> Path:
    chosen = chosen or os.environ.get("EVENTPLAN_STORE")
    return Path(chosen).resolve() if chosen else default_store(root)


def cache_folder() -> Path:
    """Outside every project, so that no tool in a sandbox finds the user's files by looking upward."""
    if chosen := os.environ.get("EVENTPLAN_CACHE"):
        return _resolved(Path(chosen).absolute())
    import platformdirs

    return _resolved(platformdirs.user_cache_path("eventplan"))


@lru_cache(maxsize=1)
def _resolved(folder: Path) -> Path:
    """A campaign asks many times for each repository."""
    return folder.resolve()


def clones_folder() -> Path:
    return cache_folder() / "clones"
