"""Which checkout a plan belongs to. Worktrees share a store, and so can any projects that are given one `--store`."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from eventplan.store.location import default_store
from eventplan.store.locks import Lock
from eventplan.vcs.gitfolders import git_folder

_TOKEN_FILE = "eventplan-checkout"


def pass_token_on(old: Path, new: Path) -> None:
    """A clone that takes another's place is the same checkout to its plans."""
    with suppress(FileNotFoundError):
        shutil.copyfile(old / ".git" / _TOKEN_FILE, new / ".git" / _TOKEN_FILE)


class Checkout:
    """A git checkout is known by a token in its own git folder, so it keeps its plans when it is moved."""

    def __init__(self, root: Path, store: Path) -> None:
        self.root = root
        self._store = store

    def token(self) -> str | None:
        """None for a checkout in which no plan was ever made."""
        if folder := git_folder(self.root):
            with suppress(FileNotFoundError):
                return (folder / _TOKEN_FILE).read_text().strip()
            return None
        if not self.root.is_dir():
            return None
        return "folder" if self.root in self._store.parents else f"folder-{self.root.stat().st_ino}"

    def claim(self) -> str:
        """The token, which is made if need be."""
        if (token := self.token()) is not None:
            return token
        folder = git_folder(self.root) or self.root
        with Lock.take(folder):
            if self.token() is None:  # else another run was first
                draft = folder / f"{_TOKEN_FILE}.draft"
                draft.write_text(f"{os.urandom(8).hex()}\n")
                draft.replace(folder / _TOKEN_FILE)
        return self.claim()

    def is_(self, token: str | None, path: str | Path | None) -> bool:
        """Whether this is the checkout that had that token, at that path. What recorded neither is everyone's."""
        if path is None:
            return True
        other = Checkout(Path(path), self._store)
        if other.root == self.root:
            return token in (None, self.token()) or (token or "").startswith("folder")
        # A copy has the token too. One that took a store of its own along also took the plans.
        shares_store = default_store(self.root) != self._store or default_store(other.root) == self._store
        if token is None:
            return not (shares_store and other.root.is_dir())
        return token == self.token() and not (shares_store and other.token() == token)

    def other(self, token: str | None, path: Path) -> "Checkout | None":
        """Another checkout, if it is still where it was."""
        other = Checkout(path, self._store)
        return other if path.is_dir() and other.is_(token, path) else None
