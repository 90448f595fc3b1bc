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
    with suppress(OSError), open(f"{root}/.git/HEAD", "rb") as head:
        if branch := re.fullmatch(rb"ref: (refs/heads/\S+)\n", head.read()):
            with open(f"{root}/.git/{os.fsdecode(branch[1])}", "rb") as ref:
                if commit := re.fullmatch(rb"([0-9a-f]{40})\n", ref.read()):
                    return commit[1].decode(), os.fsdecode(branch[1])
    return None
