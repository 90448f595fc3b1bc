"""The log as programs see it: to read, and to hand to the services."""

import os
from collections.abc import Iterator
from typing import Self

from eventplan.domain.chain import Event
from eventplan.store.log import Log


class EventLog:
    """The events of a store, whose folder is made if need be. With no folder, a log in memory."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._log = Log(folder)
        self.folder = self._log.folder

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(self, plan_id: str | None = None, after: int = 0) -> Iterator[Event]:
        """Committed events past the position `after`, in order: of one plan, or of the whole store."""
        return self._log.events(plan_id, after)


def log_of(public: EventLog) -> Log:
    return public._log  # noqa: SLF001
