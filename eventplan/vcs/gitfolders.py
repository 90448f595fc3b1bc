"""Where git keeps a checkout's data, found without the cost of starting it."""

import os
import re
from contextlib import suppress
from pathlib import Path


def git_folder(root: Path) -> Path | None:
    folder = root / ".git"
    if os.path.isfile(folder):  # a linked worktree or a submodule
        folder = root / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
    return folder if os.path.exists(folder / "HEAD") else None


def common_git_folder(root: Path) -> Path | None:
    """The one that all of a repository's worktrees share."""
    folder = git_folder(root)
    if folder and (folder / "commondir").is_file():
        folder /= os.fsdecode((folder / "commondir").read_bytes()).strip()
    return folder and folder.resolve()


def plain_head(root: Path) -> tuple[str, str] | None:
    """HEAD's commit and ref, if it is on a branch that is a file of its own, as after a clone or a commit."""
    branch = re.fullmatch(r"ref: (refs/heads/\S+)\n", _text(root, "HEAD"), re.ASCII)
    commit = branch and re.fullmatch(r"([0-9a-f]{40}|[0-9a-f]{64})\n", _text(root, branch[1]))
    return (commit[1], branch[1]) if branch and commit else None


def _text(root: Path, name: str) -> str:
    with suppress(OSError), open(f"{root}/.git/{name}", "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""
