"""A git remote: where it is, what it holds, and pushing to it."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from eventplan.domain.errors import ConfigurationError, MergeConflictError, PlanError, did_you_mean
from eventplan.vcs.commits import commit_named, is_shallow
from eventplan.vcs.git import git, run_git

NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0"}
# With no one there, neither may a window ask, nor a server keep git waiting for ever.
UNATTENDED = NO_PROMPTS | {"GIT_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
UNATTENDED |= {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
_SCP = re.compile(r"(?:[^/@]+@)?([^/:]+):(?!//)(.*)")


class Address(NamedTuple):
    """A remote's URL, with no credential. `site` is its scheme, host and port if it is spoken to over HTTP."""

    host: str | None
    site: str | None
    path: str

    @classmethod
    def of(cls, url: str) -> "Address":
        if scp := _SCP.fullmatch(url):
            host = scp[1].lower()
            site = None
            path = scp[2]
        else:
            try:
                parts = urlsplit(url)
            except ValueError:
                return cls(None, None, "")
            site = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
            host = parts.hostname
            site = site if parts.scheme in ("http", "https") else None
            path = parts.path
        return cls(host, site, path.strip("/").removesuffix(".git"))


def default_remote(root: Path) -> str | None:
    """Where git would push a new branch."""
    remotes = os.fsdecode(git(root, "remote")).split()
    chosen = os.fsdecode(run_git(root, "config", "remote.pushDefault").stdout).strip()
    return next((name for name in (chosen, "origin", *remotes) if name in remotes), None)


def token_options(site: str, variable: str) -> list[str]:
    """git's options for sending the token in a variable to one site. No other helper is asked, or given it to keep."""
    helper = f'!f() {{ test "$1" != get || printf "username=oauth2\\npassword=%s\\n" ${variable}; }}; set -f; f'
    return ["-c", f"credential.{site}.helper=", "-c", f"credential.{site}.helper={helper}"]


def said(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = os.fsdecode(done.stdout + done.stderr).splitlines()
    text = " ".join(" ".join(line.split()) for line in lines if not line.startswith(("hint:", "To ", "Done")))
    return re.sub(r"(?<=://)[^/@\s]*@", "", text)[-600:]


@dataclass
class Remote:
    root: Path
    name: str
    # As git resolves it, and as it was written: `insteadOf` can hide the forge's name in either.
    urls: list[str]
    options: list[str]
    # Whether ssh may ask for a passphrase.
    attended: bool = True
    # For messages, where `name` is an address that may hold a password.
    label: str = ""

    def __post_init__(self) -> None:
        self.label = self.label or self.name

    @classmethod
    def named(cls, root: Path, name: str | None) -> "Remote":
        remotes = os.fsdecode(git(root, "remote")).split()
        if not remotes:
            raise ConfigurationError("this repository has no remote to push to", "add one with `git remote add`.")
        if (name := name or default_remote(root) or "") not in remotes:
            hint = did_you_mean(name, remotes) or f"the remotes are {', '.join(remotes)}."
            raise ConfigurationError(f'there is no remote named "{name}"', hint)
        urls = (
            git(root, "remote", "get-url", "--push", "--", name),
            run_git(root, "config", f"remote.{name}.url").stdout,
        )
        return cls(root, name, [os.fsdecode(url).strip() for url in urls], [])

    def _git(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return run_git(
            self.root,
            *self.options,
            *arguments,
            env=NO_PROMPTS if self.attended else UNATTENDED,
            attended=self.attended,
        )

    def _read(self, *arguments: str) -> str:
        if (done := self._git(*arguments)).returncode:
            hint = "nothing was pushed. Check its URL, and that the token or your ssh key may use it."
            raise PlanError(f'cannot read the remote "{self.label}": {said(done)}', hint)
        return os.fsdecode(done.stdout)

    def tips(self, *branches: str) -> dict[str, str]:
        refs = [f"refs/heads/{branch}" for branch in branches]
        rows = [row.split("\t") for row in self._read("ls-remote", "--", self.name, *refs).splitlines()]
        return {ref.removeprefix("refs/heads/"): commit for commit, ref in rows if ref in refs}

    def _fetch_options(self, *more: str) -> tuple[str, ...]:
        options = "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="
        return "fetch", *options, "--no-auto-maintenance", *more, "--", self.name

    def fetch(self, branch: str, commit: str) -> bool:
        """Get a branch's commits, and move no ref. False if it has left that commit meanwhile."""
        if not commit_named(self.root, commit):
            self._read(*self._fetch_options(), f"refs/heads/{branch}")
        return bool(commit_named(self.root, commit))

    def fetch_top(self, branch: str, commit: str, base: str) -> bool:
        """The same, but a shallow clone gets only what the branch has beyond its base, and the commit under that."""
        if not commit_named(self.root, commit) and is_shallow(self.root):
            ref = f"refs/heads/{branch}"
            self._read(*self._fetch_options("--depth=1"), ref)
            # A merge cannot be judged without its history, and git cuts that in a way which it cannot undo.
            if run_git(self.root, "cat-file", "commit", commit).stdout.partition(b"\n\n")[0].count(b"\nparent ") > 1:
                self._read(*self._fetch_options("--unshallow"), ref, f"refs/heads/{base}")
                return True
            # It fails if the base has them all.
            has_own = not self._git(*self._fetch_options(f"--shallow-exclude=refs/heads/{base}"), ref).returncode
            self._read(*self._fetch_options("--deepen=1" if has_own else "--depth=1"), ref)
        return self.fetch(branch, commit)

    def fetch_commit(self, commit: str) -> bool:
        """One that no branch may have any more."""
        if not commit_named(self.root, commit):
            self._git(*self._fetch_options(), commit)
        return bool(commit_named(self.root, commit))

    def unshallow(self, branch: str) -> None:
        if is_shallow(self.root):
            self._read(*self._fetch_options("--unshallow"), f"refs/heads/{branch}")

    def of_fork(self, repository: str, fork: str) -> "Remote":
        """Reached in the same way, and with no name in git's config."""
        url = self.urls[0]
        start = url.lower().rfind(repository.lower())
        if start < 0:
            raise ConfigurationError(f'cannot tell the address of {fork} from "{self.name}"', "set the remote's URL.")
        address = url[:start] + fork + url[start + len(repository) :]
        return Remote(self.root, address, [address], self.options, self.attended, label=fork)

    def push(self, commit: str, branch: str, expected: str | None) -> None:
        """Only if the branch is still where it was seen to be."""
        ref = f"refs/heads/{branch}"
        options = "--porcelain", "--no-follow-tags", f"--force-with-lease={ref}:{expected or ''}"
        if (done := self._git("push", *options, "--", self.name, f"{commit}:{ref}")).returncode == 0:
            return
        if (now := self.tips(branch).get(branch)) not in (commit, expected):
            raise pushed_meanwhile(self.label, branch)
        if now != commit:
            raise PlanError(f'cannot push to "{self.label}": {said(done)}', "mend that, then publish again.")


def pushed_meanwhile(remote: str, branch: str) -> MergeConflictError:
    hint = "their work stays. Publish again, to see what they did."
    return MergeConflictError(f'someone has just pushed to the branch "{branch}" of "{remote}"', hint)
