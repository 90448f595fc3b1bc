"""Where git keeps a checkout's data, found without the cost of starting it."""

import os
from pathlib import Path


def git_folder(root: Path) -> Path | None:
    folder = root / ".git"
    if os.path.isfile(folder):  # a linked worktree or a submodule
        folder = root / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    return folder if os.path.exists(folder / "HEAD") else None


def common_git_folder(root: Path) -> Path | None:
    """The one that all of a repository's worktrees share."""
    if (folder := git_folder(root)) and (folder / "commondir").is_file():
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return folder and folder.resolve()
