"""What a store knows of the streams that it shares with a team."""

import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple, Protocol

from eventplan.domain.chain import Event
from eventplan.domain.errors import PlanError
from eventplan.domain.recorder import Batch
from eventplan.store.log import Log

if TYPE_CHECKING:
    from eventplan.store.store import Store


class UnsharedError(PlanError):
    """This `batch` did not reach the shared repository, and so is in no history."""

    batch: Sequence[tuple[Event, str]] = ()


class OvertakenRunnerError(UnsharedError):
    """Someone else has moved the stream's ref."""

    # No event of this runner's had been recorded.
    is_the_first = False


class ElsewhereError(PlanError):
    """The plan is for a project of which this is no clone."""


class HeldError(PlanError):
    """Someone else has the stream's lease, and is alive."""


class Share(NamedTuple):
    stream: str
    # The ref's commit as it was last seen, and the last event that this holds.
    tip: str
    version: int
    # The store has the files of the events up to this one.
    filled: int = 0
    # That commit's lease, and when it was first seen, by this machine's clock.
    holder: str | None = None
    machine: str | None = None
    seconds: float = 0
    seen: float = 0

    @property
    def seconds_left(self) -> float:
        """No other machine's clock is trusted: a lease ends once it has been seen to stand still for its length."""
        return min(self.seconds, self.seen + self.seconds - time.time()) if self.holder else 0


class Team(Protocol):
    """The shared repository. eventplan/sharing has the one that there is."""

    # Why each stream's ref was refused when it was last looked at.
    problems: dict[str, PlanError]
    # Why the last look failed.
    outage: PlanError | None

    def take_in(self, store: "Store", prefix: str = "", campaigns_only: bool = False) -> None: ...

    def fill(self, store: "Store", stream: str) -> None: ...

    def share(self, store: "Store", stream: str) -> None: ...

    def turn(self, store: "Store", stream: str, lazily: bool, files: bool) -> AbstractContextManager[None]: ...

    def commit(self, store: "Store", batch: Batch) -> None: ...

    def fence(self, stream: str) -> None: ...


class Shares:
    def __init__(self, log: Log) -> None:
        self._log = log

    @cached_property
    def machine(self) -> str:
        """Tells this store from all others, its copies too."""
        folder = self._log.folder
        place = self._log.query("SELECT token FROM machine"), os.uname().nodename, folder
        return sha256(os.fsencode(str(place))).hexdigest()[:16]

    def get(self, stream: str) -> Share | None:
        rows = self._log.query("SELECT * FROM shares WHERE stream = ?", (stream,))
        return Share(*rows[0]) if rows else None

    def starting_with(self, prefix: str) -> dict[str, Share]:
        rows = self._log.query("SELECT * FROM shares WHERE stream >= ?1 AND stream < ?1 || '~'", (prefix,))
        return {row[0]: Share(*row) for row in rows}

    def put(self, share: Share) -> None:
        self._log.query("INSERT OR REPLACE INTO shares VALUES (?, ?, ?, ?, ?, ?, ?, ?)", share)

    def note_filled(self, stream: str, version: int) -> None:
        self._log.query("UPDATE shares SET filled = max(filled, ?) WHERE stream = ?", (version, stream))

    def holder(self, stream: str) -> str | None:
        """Who is at work on it with another store, as far as is known."""
        share = self.get(stream)
        return share.holder if share and share.machine != self.machine and share.seconds_left > 0 else None

    def lacks_files(self, stream: str) -> bool:
        share = self.get(stream)
        return share is not None and share.filled < share.version
