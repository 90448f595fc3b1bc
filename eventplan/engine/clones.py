"""Clones of a campaign's repositories. They lie in the cache, and any of them can be made again."""

import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.remote import UNATTENDED, Address, said, token_options
from eventplan.domain.errors import ConfigurationError, PlanError
from eventplan.domain.events import Repository
from eventplan.sandbox.pool import IDLE_DAYS
from eventplan.sandbox.running.processes import Stopper
from eventplan.store.checkouts import pass_token_on
from eventplan.store.location import clones_folder
from eventplan.store.locks import Lock
from eventplan.store.store import short_hash
from eventplan.vcs.commits import commit_named, head_of
from eventplan.vcs.disk import remove
from eventplan.vcs.git import git_environment, run_git
from eventplan.vcs.gitfolders import plain_head
from eventplan.vcs.pristine import forget_pristine, note_pristine, pristine_files, was_worked_in
from eventplan.vcs.snapshot import is_checkout

DEFAULT_SECONDS = 600
_CONVERTING = r"^(core\.(autocrlf|eol|attributesfile|symlinks)$|filter\.|lfs\.fetch)"
_CONVERSIONS = ".git/eventplan-conversions"
_LFS = ".git/lfs/objects"
# So that HEAD can be read without starting git.
_PLAIN_REFS = "-c", "init.defaultRefFormat=files"


def clone_seconds() -> int:
    if not (seconds := os.environ.get("EVENTPLAN_CLONE_SECONDS") or str(DEFAULT_SECONDS)).isdecimal():
        raise ConfigurationError(f"EVENTPLAN_CLONE_SECONDS is {seconds!r}", "give a whole number of seconds.")
    return int(seconds)


def folder_of(repository: Repository) -> Path:
    return clones_folder() / short_hash((repository.url, repository.branch, repository.depth))


def conversions() -> str:
    """Changes with those of the user's settings that decide the bytes of a file that is checked out."""
    return short_hash(run_git(Path("/"), "config", "-z", "--get-regexp", _CONVERTING).stdout)


class Clone:
    def __init__(
        self, repository: Repository, stopper: Stopper | None = None, conversions: Callable[[], str] = conversions
    ) -> None:
        self._conversions = conversions
        self._ensured: set[str] = set()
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

    @property
    def _is_shallow(self) -> bool:
        """A local clone links its objects, so its history costs nothing."""
        return self._repository.depth > 0 and self._repository.url[0] != "/"

    def _make(self, branch: str | None) -> None:
        options = ["-q", "--template=", "-o", "origin"]
        if self._is_shallow:
            options += [f"--depth={self._repository.depth}", "--no-tags"]
        if branch:
            options.append(f"--branch={branch}")
        # Not one fixed name: a dead runner's git may still be writing to its own.
        draft = self.root.with_suffix(f".draft-{os.urandom(4).hex()}")
        try:
            self._git(self.root.parent, *_PLAIN_REFS, "clone", *options, "--", self._repository.url, str(draft))
            (draft / _CONVERSIONS).write_text(self._conversions())
            if is_checkout(self.root):
                self._give_way_to(draft)
            remove(self.root)
            draft.rename(self.root)
        finally:
            remove(draft)
        note_pristine(self.root)

    def _give_way_to(self, draft: Path) -> None:
        """`apply --branch` makes branches here, and people go on with them. So those are carried over."""
        fetch = "fetch", "-q", "--no-tags", "--update-shallow", str(self.root)
        _, base = plain_head(draft) or (None, None)
        branches = ["refs/heads/*:refs/heads/*", *([f"^{base}"] if base else [])]
        for wanted in (branches, *([commit] for commit in self._ensured)):
            with suppress(PlanError):  # it is damaged
                self._git(draft, *fetch, *wanted)
        pass_token_on(self.root, draft)
        # A branch's large files are no part of its commits.
        with suppress(OSError):
            shutil.copytree(self.root / _LFS, draft / _LFS, copy_function=os.link, dirs_exist_ok=True)
        if was_worked_in(self.root):
            aside = self.root.rename(self.root.with_suffix(f".aside-{os.urandom(4).hex()}"))
            os.utime(aside)
            warning = "Someone has worked in the clone of %s, so there is a new one. The old lies in %s for %d days."
            logging.getLogger("eventplan").warning(warning, self._repository.name, aside, IDLE_DAYS)

    def update(self, branch: str | None = None) -> str | None:
        """Be as a new clone of a branch would be, by default the campaign's. Returns its commit, if it has one."""
        branch = branch or self._repository.branch
        # Whatever is wrong with a cached clone, a new one mends it, or says what is wrong with the repository.
        with suppress(PlanError, OSError):
            if self._has_caught_up(branch):
                return head_of(self.root)
        self._make(branch)
        return head_of(self.root)

    def _has_caught_up(self, branch: str | None) -> bool:
        """False where a fetch and a reset would not do."""
        head = plain_head(self.root)
        if not head or pristine_files(self.root) is None:
            return False
        commit, ref = head
        name = ref.removeprefix("refs/heads/")
        if branch not in (None, name) or (self.root / _CONVERSIONS).read_text() != self._conversions():
            return False
        wanted = [f"+{ref}:refs/remotes/origin/{name}", *([] if branch else ["HEAD"])]
        others = [] if self._is_shallow else ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"]
        self._git(self.root, "fetch", "-q", "--write-fetch-head", "--prune", "origin", *wanted, *others)
        rows = os.fsdecode((self.root / ".git/FETCH_HEAD").read_bytes()).splitlines()
        tips = {row.partition("\t")[0] for row in rows[: len(wanted)]}
        if tips == {commit}:
            return True
        # Another branch is the default now.
        if len(tips) != 1:
            return False
        tip = tips.pop()
        # Other attributes change how files are written, and a reset passes over those that are otherwise the same.
        if run_git(self.root, "diff-tree", "-r", "--quiet", commit, tip, "--", ":(glob)**/.gitattributes").returncode:
            return False
        forget_pristine(self.root)
        self._git(self.root, "reset", "-q", "--hard", tip)
        note_pristine(self.root)
        return True

    def ensure(self, commit: str | None, branch: str | None = None) -> None:
        """Have the commit that a plan started at, even if the cache was cleaned since."""
        if not commit:
            return
        if not commit_named(self.root, commit):
            self.update(branch)
            if not commit_named(self.root, commit):
                with suppress(PlanError):  # it is gone there too, and a branch will start at today's commit
                    self._git(self.root, "fetch", "-q", "--unshallow", "origin")
        self._ensured.add(commit)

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
    for aside in folder.glob("*.aside-*"):
        with suppress(OSError):
            if aside.stat().st_mtime < cutoff:
                remove(aside)
    for draft in folder.glob("*.draft-*"):
        with suppress(OSError), Lock.take(draft.with_suffix(".lock"), wait=False):
            remove(draft)
