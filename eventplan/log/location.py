"""Where a project and its store are."""

import os
from pathlib import Path

from eventplan.core.errors import ValidationError


def find_root(start: str | os.PathLike[str]) -> Path:
    """The git checkout around a folder, else the folder."""
    folder = Path(start).resolve()
    if not folder.is_dir():
        raise ValidationError(f"{start} is not a folder", "check the path.")
    return next((path for path in (folder, *folder.parents) if _git_folder(path)), folder)


def _git_folder(root: Path) -> Path | None:
    folder = root / ".git"
    if os.path.isfile(folder):  # a linked worktree or a submodule
        folder = root / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    return folder if os.path.exists(folder / "HEAD") else None


def default_store(root: Path) -> Path:
    if (folder := _git_folder(root)) is None:
        return root / ".eventplan"
    if (folder / "commondir").is_file():
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return folder.resolve() / "eventplan"


def find_store(root: Path, chosen: str | os.PathLike[str] | None = None) -> Path:
    chosen = chosen or os.environ.get("EVENTPLAN_STORE")
    return Path(chosen).resolve() if chosen else default_store(root)
