"""The shared repository, and the store's copy of its objects. The copy has no refs, so its size slows nothing."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.remote import UNATTENDED, Address, said, token_options
from eventplan.domain.errors import EventplanError
from eventplan.store.shares import UnsharedError
from eventplan.vcs.git import git_environment, make_repository, run_git

_PUSH_TRIES = 3
_AT_ONCE = 200


class UnreachableError(UnsharedError):
    pass


class OversizedError(ValueError):
    pass


class Move(NamedTuple):
    ref: str
    old: str | None
    new: str


def token_for(url: str) -> list[str]:
    """git's options for sending a forge's token to this address, if it is that forge's own."""
    address = Address.of(url)
    with suppress(EventplanError):
        # EVENTPLAN_FORGE alone names no host.
        if address.site and (os.environ.get("EVENTPLAN_FORGE_URL") or not os.environ.get("EVENTPLAN_FORGE")):
            site = Site.choose(None, None, [address])
            if Address.of(site.web_url).site == address.site and os.environ.get(site.kind.token_variable):
                return token_options(address.site, site.kind.token_variable)
    return []


class Reader:
    """The objects of a git repository, through one process."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._in = process.stdin
        self._out = process.stdout

    def _ask(self, command: str, name: str) -> tuple[str, int] | None:
        self._in.write(f"{command} {name}\n".encode())
        self._in.flush()
        words = self._out.readline().decode().split()
        return (words[1], int(words[2])) if len(words) == 3 and words[2].isdecimal() else None

    def read(self, name: str, kind: str, limit: int) -> bytes | None:
        """None if there is no such object of this kind."""
        found = self._ask("info", name)
        if found is None or found[0] != kind:
            return None
        if found[1] > limit:
            raise OversizedError(f"it holds a {kind} of {found[1]:,} bytes, past the limit of {limit:,}")
        self._ask("contents", name)
        return self._out.read(found[1] + 1)[:-1]


@contextmanager
def reading(repository: Path) -> Iterator[Reader]:
    command = ["git", "-C", str(repository), "--no-replace-objects", "cat-file", "--batch-command"]
    env = git_environment(repository, False) | UNATTENDED
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env, start_new_session=True
    ) as process:
        yield Reader(process)


class Mirror:
    def __init__(self, url: str, root: Path, folder: Path) -> None:
        self.label = re.sub(r"(?<=://)[^/@\s]*@", "", url)
        self._url = url if Address.of(url).host or "://" in url else str(root / os.path.expanduser(url))
        self.folder = folder

    def make(self) -> None:
        if not (self.folder / "HEAD").exists():
            make_repository(self.folder)

    def _git(self, *arguments: str, stdin: str = "") -> "subprocess.CompletedProcess[bytes]":
        self.make()
        options = [*token_for(self._url), "-c", "gc.auto=0", "-c", f"core.hooksPath={os.devnull}"]
        return run_git(self.folder, "--git-dir=.", *options, *arguments, stdin=stdin.encode(), env=UNATTENDED)

    def _unreachable(self, done: "subprocess.CompletedProcess[bytes]", doing: str) -> UnreachableError:
        hint = "nothing was done. Check EVENTPLAN_SHARED or eventplan.shared, and that you may read and push there."
        return UnreachableError(f"cannot {doing} the shared repository {self.label}: {said(done)}", hint)

    def tips(self, patterns: list[str]) -> dict[str, str]:
        if (done := self._git("ls-remote", "--refs", "--", self._url, *patterns)).returncode:
            raise self._unreachable(done, "reach")
        return {ref: commit for commit, ref in map(str.split, done.stdout.decode(errors="replace").splitlines())}

    def fetch(self, refs: list[str], known: list[str]) -> str | None:
        """Only what these commits do not lead to travels. Returns what went wrong."""
        options = "-q", "--no-tags", "--no-write-fetch-head", "--no-auto-maintenance", "--refmap=", "--stdin"
        tips = [f"--negotiation-tip={commit}" for commit in known[: 10 * _AT_ONCE]]
        done = self._git("fetch", *options, *tips, "--", self._url, stdin="\n".join(refs))
        return said(done) if done.returncode else None

    def push(self, moves: list[Move]) -> list[Move]:
        """Each ref moves only from where it was seen. Returns those that someone else has moved."""
        chunks = (moves[at : at + _AT_ONCE] for at in range(0, len(moves), _AT_ONCE))
        return [move for chunk in chunks for move in self._push(chunk)]

    def _push(self, moves: list[Move]) -> list[Move]:
        lost: list[Move] = []
        for number in range(_PUSH_TRIES):
            time.sleep(0.2 * number)
            leases = [f"--force-with-lease={move.ref}:{move.old or ''}" for move in moves]
            done = self._git("push", "-q", *leases, "--", self._url, *(f"{move.new}:{move.ref}" for move in moves))
            if not done.returncode:
                return lost
            # Only the answer may have been lost.
            with suppress(UnreachableError):
                now = self.tips([move.ref for move in moves])
                lost += [move for move in moves if now.get(move.ref) not in (move.old, move.new)]
                if not (moves := [move for move in moves if now.get(move.ref) == move.old]):
                    return lost
        raise self._unreachable(done, "push to")
