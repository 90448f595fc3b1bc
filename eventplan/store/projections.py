"""Tables derived from the log. Each can be dropped and rebuilt, and commits its rows with its position."""

import os
import sqlite3
from collections.abc import Iterable
from typing import ClassVar

from eventplan.domain import events as ev
from eventplan.domain.campaigns import CampaignCapped, CampaignCreated
from eventplan.domain.chain import Event
from eventplan.domain.folding.deliveries import ABOUT_A_SHIPMENT, OPENS_A_SHIPMENT
from eventplan.domain.machines import PLAN, IllegalMoveError
from eventplan.domain.showing import shown_after, stage_of
from eventplan.domain.state import Stage


class Projection:
    """Subclass this, set `name`, and write `create` and `handle`. Neither may commit."""

    name: ClassVar[str]

    def create(self, db: sqlite3.Connection) -> None:
        """Make the tables. Called once, before the first event."""

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        """Fold one event into the tables."""
        raise NotImplementedError


def position_of(db: sqlite3.Connection, projection: Projection) -> int:
    """Where a projection stands. One that has no position yet is created. Call it inside a transaction."""
    db.execute("CREATE TABLE IF NOT EXISTS projection_positions (name TEXT PRIMARY KEY, position INTEGER NOT NULL)")
    row = db.execute("SELECT position FROM projection_positions WHERE name = ?", (projection.name,)).fetchone()
    if row is None:
        projection.create(db)
        db.execute("INSERT INTO projection_positions VALUES (?, 0)", (projection.name,))
    return row[0] if row else 0


def feed(db: sqlite3.Connection, projection: Projection, events: Iterable[Event]) -> None:
    event = None
    for event in events:
        projection.handle(db, event)
    if event:
        db.execute("UPDATE projection_positions SET position = ? WHERE name = ?", (event.position, projection.name))


def as_column(path: str | None) -> bytes | None:
    """A path need not be valid UTF-8, as SQLite's text must."""
    return None if path is None else os.fsencode(path)


def _name_in(event: Event) -> str:
    return str(event.data.get("name")).encode(errors="replace").decode()


class BuiltIn(Projection):
    """Kept in log.db, in a table of its name, and in the same transaction as the events that it wants."""

    columns: ClassVar[str]
    types: ClassVar[frozenset[str]]

    def create(self, db: sqlite3.Connection) -> None:
        db.execute(f"DROP TABLE IF EXISTS {self.name}")
        db.execute(f"CREATE TABLE {self.name} ({self.columns})")

    def wants(self, event: Event) -> bool:
        return event.type in self.types


class Plans(BuiltIn):
    """One row for each plan, as of its last plan-level event."""

    name = "plans"
    columns = "position INTEGER PRIMARY KEY, id TEXT UNIQUE, name TEXT, state TEXT, created_at TEXT, version INTEGER"
    columns += ", checkout TEXT, folder TEXT, delivering INTEGER, published INTEGER, user TEXT"
    types = PLAN.types

    def create(self, db: sqlite3.Connection) -> None:
        super().create(db)
        db.execute("CREATE INDEX plans_delivering ON plans (delivering)")

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        if event.type == ev.PlanFilled.type:
            db.execute("UPDATE plans SET name = ? WHERE id = ?", (_name_in(event), event.plan_id))
        if event.type == ev.PlanCreated.type:
            name = _name_in(event)
            row = (event.position, event.plan_id, name, str(Stage.STRATEGIZE_QUEUED), event.at, event.version)
            origin = event.data.get("checkout"), as_column(event.data.get("folder"))
            user = str(event.data.get("user")).encode(errors="replace").decode()
            db.execute("INSERT OR REPLACE INTO plans VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?)", (*row, *origin, user))
            return
        found = db.execute("SELECT state FROM plans WHERE id = ?", (event.plan_id,)).fetchone()
        shown = found[0] if found else Stage.NEW.value
        shown = shown_after(shown, PLAN[stage_of(shown), event.type][0], event.type)
        delivering = event.type in OPENS_A_SHIPMENT if event.type in ABOUT_A_SHIPMENT else None
        published = (
            event.type in (ev.PullRequestInherited.type, ev.ResultSplit.type)
            or event.data.get("pull_request") is not None
        )
        sql = """UPDATE plans SET state = ?, version = ?, delivering = coalesce(?, delivering),
                 published = max(?, published) WHERE id = ?"""
        db.execute(sql, (shown, event.version, delivering, published, event.plan_id))


class Results(BuiltIn):
    """The latest event that holds a result for each definition and input."""

    name = "results"
    columns = "key TEXT PRIMARY KEY, plan_id TEXT, version INTEGER"
    types = frozenset({ev.SubplanCompleted.type})

    def wants(self, event: Event) -> bool:
        return event.type in self.types and event.data.get("key") is not None

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", (event.data["key"], event.plan_id, event.version))


class Campaigns(BuiltIn):
    name = "campaigns"
    columns = "position INTEGER PRIMARY KEY, id TEXT UNIQUE"
    types = frozenset({CampaignCreated.type})

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        db.execute("INSERT OR REPLACE INTO campaigns VALUES (?, ?)", (event.position, event.plan_id))


class Spending(BuiltIn):
    """The last report of each agent that a campaign has run."""

    name = "spending"
    columns = "campaign TEXT, plan_id TEXT, run INTEGER, agent TEXT, cost REAL, tokens INTEGER, final INTEGER"
    columns += ", PRIMARY KEY (campaign, plan_id, run)"
    types = frozenset({ev.AgentSpent.type})

    def wants(self, event: Event) -> bool:
        return event.type in self.types and event.data.get("campaign") is not None

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        report = [event.data.get(key) for key in ("run", "agent", "cost", "tokens", "final")]
        row = event.data["campaign"], event.plan_id, *report
        db.execute("INSERT OR REPLACE INTO spending VALUES (?, ?, ?, ?, ?, ?, ?)", row)


class CampaignCaps(BuiltIn):
    name = "caps"
    columns = "campaign TEXT PRIMARY KEY, cost REAL, tokens INTEGER"
    types = frozenset({CampaignCapped.type})

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        caps = event.data["caps"]
        db.execute(
            "INSERT OR REPLACE INTO caps VALUES (?, ?, ?)", (event.plan_id, caps.get("cost"), caps.get("tokens"))
        )


BUILT_IN = (Plans(), Results(), Campaigns(), Spending(), CampaignCaps())
DAMAGE = (sqlite3.OperationalError, sqlite3.IntegrityError, IllegalMoveError)


def rebuild(db: sqlite3.Connection, events: Iterable[Event]) -> None:
    """Drop the built-in tables and fold them again. Call it inside a transaction."""
    db.execute("DROP TABLE IF EXISTS projection_positions")
    for projection in BUILT_IN:
        position_of(db, projection)
    for event in events:
        for projection in BUILT_IN:
            if projection.wants(event):
                try:
                    feed(db, projection, [event])
                except IllegalMoveError:
                    continue  # one plan's damaged history must not hide the others; `verify` names it
