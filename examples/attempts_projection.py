"""A projection of your own: how often each subplan has been tried, and has failed, over all of a project's plans.

Run it in a project as often as you like. It keeps its position, so each event counts once.

    python attempts_projection.py attempts.db
"""

import sqlite3
import sys
from contextlib import closing

from eventplan import Event, Project, Projection


class Attempts(Projection):
    name = "attempts"

    def create(self, db: sqlite3.Connection) -> None:
        db.execute("CREATE TABLE attempts (subplan TEXT PRIMARY KEY, tried INTEGER, failed INTEGER)")

    def handle(self, db: sqlite3.Connection, event: Event) -> None:
        if event.type == "subplan_started":
            db.execute(
                "INSERT INTO attempts VALUES (?, 1, 0) ON CONFLICT DO UPDATE SET tried = tried + 1", [event.subplan]
            )
        elif event.type == "subplan_errored":
            db.execute("UPDATE attempts SET failed = failed + 1 WHERE subplan = ?", [event.subplan])


if __name__ == "__main__":
    with Project(".") as project:
        position = project.catch_up(Attempts(), sys.argv[1])
    with closing(sqlite3.connect(sys.argv[1])) as db:
        for subplan, tried, failed in db.execute("SELECT * FROM attempts ORDER BY 1") if position else ():
            print(f"{subplan}: tried {tried}, failed {failed}")
