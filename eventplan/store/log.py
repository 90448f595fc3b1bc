"""The append-only log."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, Self

import msgspec
from blinker import Signal

from eventplan.domain.chain import Event, StoredEvent
from eventplan.domain.errors import StoreError
from eventplan.domain.events import Fact, data_of
from eventplan.domain.upgrades import fact_of, quick_fact
from eventplan.store import projections
from eventplan.store.database import connect, store_error, transaction

Row = tuple[Any, ...]
_PAGE_ROWS = 2000
_INSERT_ROWS = 64
_PROJECTED = {kind for projection in projections.BUILT_IN for kind in projection.types}
_COLUMNS = "position, plan_id, version, type, subplan, at, cause, data, hash"
_decode = msgspec.json.Decoder().decode


@cache
def _insert_sql(rows: int) -> str:
    row = "(NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
    values = ", ".join([row] * rows)
    return f"INSERT INTO events VALUES {values}"


def _is_wanted(event: Event) -> bool:
    return any(projection.wants(event) for projection in projections.BUILT_IN)


def to_event(row: Row) -> Event:
    position, plan_id, version, kind, subplan, at, cause, text, digest = row
    try:
        # A file's name that is not UTF-8 is written with lone surrogates, which only the slower reader takes.
        data = json.loads(text) if "\\ud" in text else _decode(text)
        if isinstance(data, dict):
            data = data_of(kind, data)
        return Event(position, plan_id, version, kind, subplan, at, cause, data, digest)
    except (msgspec.DecodeError, ValueError, TypeError):
        damaged = StoreError(f"event {version} of plan {plan_id} is damaged", "run `eventplan verify`.")
        raise damaged.about(str(plan_id)) from None


def decoded(stored: StoredEvent) -> Event:
    return to_event(msgspec.structs.astuple(stored))


def fact_in(stored: StoredEvent) -> Fact:
    return quick_fact(stored.type, stored.text) or fact_of(decoded(stored))


class Log:
    """The events of a store, whose folder is made if need be. With no folder, a log in memory."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = None if folder is None else Path(folder).resolve()
        self._db = connect(self.folder)
        self._mutex = threading.RLock()
        # Sent after each commit, by the plan's id, with `events`.
        self.committed = Signal()
        # What a store keeps in files beside log.db, for a log that has no folder.
        self.memory: dict[str, Any] = {}

    def close(self) -> None:
        with self._mutex:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(self, plan_id: str | None = None, after: int = 0) -> Iterator[Event]:
        """Committed events past the position `after`, in order: of one plan, or of the whole store."""
        return map(to_event, self.rows(plan_id, after))

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            with self._mutex:
                return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error

    def _error(self, error: Exception) -> StoreError:
        return store_error(self.folder / "log.db" if self.folder else "the log", error)

    def _page(self, after: int) -> list[Row]:
        sql = f"SELECT {_COLUMNS} FROM events WHERE position > ? ORDER BY position LIMIT {_PAGE_ROWS}"
        return self.query(sql, (after,))

    def rows(self, plan_id: str | None, after: int = 0, after_version: int = 0) -> Iterator[Row]:
        # Read in pages, so that memory stays flat and no reader pins the WAL.
        while True:
            if plan_id is None:
                rows = self._page(after)
            else:
                where = "plan_id = ? AND version > ? AND +position > ? ORDER BY version"
                sql = f"SELECT {_COLUMNS} FROM events WHERE {where} LIMIT {_PAGE_ROWS}"
                rows = self.query(sql, (plan_id, after_version, after))
            yield from rows
            if len(rows) < _PAGE_ROWS:
                return
            after, after_version = (rows[-1][0], 0) if plan_id is None else (after, rows[-1][2])

    def append(self, batch: list[tuple[Event, str]]) -> None:
        """Commit events of one plan, each with its encoded data, then tell the subscribers."""
        events = [event for event, _ in batch]
        projected = [event for event in events if event.type in _PROJECTED and _is_wanted(event)]
        try:
            with self._mutex:
                if projected or len(batch) > _INSERT_ROWS:
                    self._insert_and_project(batch, projected)
                else:
                    self._insert(batch)  # one statement is a transaction by itself
        except sqlite3.IntegrityError as error:
            hint = "run `eventplan status` to see where it stands."
            raise StoreError(f"another process wrote to plan {events[0].plan_id} at the same time", hint) from error
        except sqlite3.Error as error:
            raise self._error(error) from error
        if self.committed.receivers:
            self.committed.send(events[0].plan_id, events=events)

    def _insert_and_project(self, batch: list[tuple[Event, str]], projected: list[Event]) -> None:
        with transaction(self._db):
            for start in range(0, len(batch), _INSERT_ROWS):
                self._insert(batch[start : start + _INSERT_ROWS])
            self._project(projected)

    def _insert(self, batch: list[tuple[Event, str]]) -> None:
        # One statement for many rows, since each statement hands the GIL to the workers and must win it back.
        values: list[object] = []
        for e, text in batch:
            values += e.plan_id, e.version, e.type, e.subplan, e.at, e.cause, text, e.hash
        last = self._db.execute(_insert_sql(len(batch)), values).lastrowid or 0
        for position, (event, _) in enumerate(batch, last - len(batch) + 1):
            event.position = position

    def _project(self, events: list[Event]) -> None:
        try:
            for projection in projections.BUILT_IN:
                if wanted := [event for event in events if projection.wants(event)]:
                    projections.feed(self._db, projection, wanted)
        except projections.DAMAGE:
            if not self._db.in_transaction:
                raise  # a full disk ended the transaction; the tables are not at fault
            projections.rebuild(self._db, self._projected_events())

    def _projected_events(self) -> Iterator[Event]:
        for row in self.rows(None):
            if row[3] in _PROJECTED:
                try:
                    yield to_event(row)
                except StoreError:
                    continue  # `verify` names it

    def rebuild(self) -> None:
        try:
            with self._mutex, transaction(self._db):
                projections.rebuild(self._db, self._projected_events())
        except sqlite3.Error as error:
            raise self._error(error) from error

    def projected(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Query the built-in projections, after rebuilding them if they are missing or plainly behind."""
        last = "SELECT plan_id FROM events ORDER BY position DESC LIMIT 1"
        known = "plan_id IN (SELECT id FROM plans) OR plan_id IN (SELECT id FROM campaigns)"
        try:
            if not self.query(f"SELECT 1 FROM ({last}) WHERE NOT ({known})"):
                return self.query(sql, parameters)
        except StoreError as error:
            # The code of a query that names a missing table or column.
            if getattr(error.__cause__, "sqlite_errorcode", None) != sqlite3.SQLITE_ERROR:
                raise
        self.rebuild()
        return self.query(sql, parameters)

    def catch_up(self, projection: projections.Projection, database: str | os.PathLike[str]) -> int:
        with closing(sqlite3.connect(database, isolation_level=None, timeout=30)) as db:
            while True:
                with transaction(db):
                    position = projections.position_of(db, projection)
                    rows = self._page(position)
                    projections.feed(db, projection, map(to_event, rows))
                if not rows:
                    return position
