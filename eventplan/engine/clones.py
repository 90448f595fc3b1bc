"""Clones of a campaign's repositories. They lie in the cache, and any of them can be made again."""

import os
import signal
import subprocess
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.remote import UNATTENDED, Address, said, token_options
from eventplan.domain.errors import ConfigurationError, PlanError
from eventplan.domain.events import Repository
from eventplan.sandbox.pool import IDLE_DAYS
from eventplan.sandbox.running.processes import Stopper
from eventplan.store.location import clones_folder
from eventplan.store.locks import Lock
from eventplan.store.store import short_hash
from eventplan.vcs.commits import commit_named, head_of
from eventplan.vcs.disk import remove
from eventplan.vcs.git import git_environment
from eventplan.vcs.pristine import note_pristine, pristine_files
from eventplan.vcs.snapshot import is_checkout

DEFAULT_SECONDS = 600


def clone_seconds() -> int:
    if not (seconds := os.environ.get("EVENTPLAN_CLONE_SECONDS") or str(DEFAULT_SECONDS)).isdecimal():
        raise ConfigurationError(f"EVENTPLAN_CLONE_SECONDS is {seconds!r}", "give a whole number of seconds.")
    return int(seconds)


def folder_of(repository: Repository) -> Path:
    return clones_folder() / short_hash((repository.url, repository.branch, repository.depth))


class Clone:
    def __init__(self, repository: Repository, stopper: Stopper | None = None) -> None:
        self._repository = repository
        self._stopper = stopper or Stopper()
        self.root = folder_of(repository)
        self._lock: Lock | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Two campaigns take turns with a repository that they share."""
        self.root.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._lock = Lock.take_unless(self.root.with_suffix(".lock"), lambda: self._stopper.requested)
        if self._lock is None:
            raise KeyboardInterrupt
        try:
            os.utime(self._lock.descriptor)
            yield
        finally:
            self._lock.release()
            self._lock = None

    def _stop_if_asked(self) -> None:
        if self._stopper.requested:
            raise KeyboardInterrupt

    def _git(self, folder: Path, *arguments: str) -> None:
        repository = self._repository
        options = ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
        forge = repository.forge
        if forge and os.environ.get(forge.token_variable):
            web_url = Site(forge, repository.forge_url or "").web_url
            options += token_options(Address.of(web_url).site or "", forge.token_variable)
        command = ["git", "-C", str(folder), *options, "-c", f"core.hooksPath={os.devnull}", *arguments]
        env = git_environment(folder, False) | UNATTENDED | {"LC_ALL": "C"}
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
        except FileNotFoundError:
            raise ConfigurationError("git is not installed", "install git 2.38 or later.") from None

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        with process, self._stopper.telling(kill):
            try:
                done = subprocess.CompletedProcess(command, 0, *process.communicate(timeout=clone_seconds() or None))
            except BaseException as error:
                kill()
                if not isinstance(error, subprocess.TimeoutExpired):
                    raise
                why = f"no answer from {repository.url} in {clone_seconds()} s"
                raise PlanError(f"cannot clone: {why}", "EVENTPLAN_CLONE_SECONDS sets that limit.") from None
        self._stop_if_asked()
        if process.returncode:
            raise PlanError(
                f"cannot clone: {said(done)}", "check its URL, and that the token or your ssh key may read it."
            )

    def _make(self, branch: str | None) -> None:
        repository = self._repository
        options = []
        # A local clone links its objects, so its history costs nothing.
        if repository.depth > 0 and repository.url[0] != "/":
            options += [f"--depth={repository.depth}", "--no-tags"]
        if branch:
            options.append(f"--branch={branch}")
        # Not one fixed name: a dead runner's git may still be writing to its own.
        draft = self.root.with_suffix(f".draft-{os.urandom(4).hex()}")
        try:
            self._git(
                self.root.parent,
                "clone",
                "-q",
                "--template=",
                "-o",
                "origin",
                *options,
                "--",
                repository.url,
                str(draft),
            )
            remove(self.root)
            draft.rename(self.root)
        finally:
            remove(draft)

    def update(self, branch: str | None = None) -> str | None:
        """Check out a branch, by default the campaign's, as it is now. Returns its commit; None if there is none."""
        branch = branch or self._repository.branch
        head = (self.root / ".git/HEAD").read_text().strip() if is_checkout(self.root) else None
        if head:
            tracking = f"refs/remotes/origin/{head.removeprefix('ref: refs/heads/')}"
            source = f"refs/heads/{branch}" if branch else "HEAD"
            # Whatever is wrong with a cached clone, a new one mends it, or says what is wrong with the repository.
            with suppress(PlanError):
                self._git(self.root, "fetch", "-q", "--write-fetch-head", "origin", f"+{source}:{tracking}")
                self._move_to(tracking)
                return head_of(self.root)
        self._make(branch)
        note_pristine(self.root)
        return head_of(self.root)

    def _move_to(self, fetched: str) -> None:
        was_pristine = pristine_files(self.root) is not None
        if was_pristine and self._fetched() == head_of(self.root):
            return
        self._git(self.root, "reset", "-q", "--hard", fetched)
        self._git(self.root, "clean", "-qffdx")
        # Those two leave some of what a person may have done there, such as a submodule's files.
        if was_pristine:
            note_pristine(self.root)

    def _fetched(self) -> str:
        """The commit that the last fetch asked for. Tags that came along follow it."""
        return os.fsdecode((self.root / ".git/FETCH_HEAD").read_bytes()).partition("\t")[0]

    def ensure(self, commit: str | None, branch: str | None = None) -> None:
        """Have the commit that a plan started at, even if the cache was cleaned since."""
        if commit and not commit_named(self.root, commit):
            self.update(branch)
            if not commit_named(self.root, commit):
                with suppress(PlanError):  # it is gone there too, and a branch will start at today's commit
                    self._git(self.root, "fetch", "-q", "--unshallow", "origin")

    def fetch(self, branch: str, commit: str) -> None:
        """Have a commit of another branch, if it is still there."""
        if not commit_named(self.root, commit):
            with suppress(PlanError):
                self._git(self.root, "fetch", "-q", "origin", f"refs/heads/{branch}")


def sweep_clones(drain: Container[Path] = ()) -> None:
    """Remove these, and those that have long been idle. None that is in use."""
    cutoff = time.time() - IDLE_DAYS * 86400
    folder = clones_folder()
    for lock in folder.glob("*.lock"):
        with suppress(OSError):
            if lock.with_suffix("") in drain or lock.stat().st_mtime < cutoff:
                with Lock.take(lock, wait=False):
                    remove(lock.with_suffix(""))
                    lock.unlink()
    for draft in folder.glob("*.draft-*"):
        with suppress(OSError), Lock.take(draft.with_suffix(".lock"), wait=False):
            remove(draft)
