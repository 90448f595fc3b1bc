"""The schema of log.db. The number of migrations is the store's format version, so only ever add to the end."""

from sqlite_utils import Database, Migrations

migrations = Migrations("eventplan")


@migrations()
def m001_events(db: Database) -> None:
    db.create_table(
        "events",
        {
            "position": int,
            "plan_id": str,
            "version": int,
            "type": str,
            "subplan": str,
            "at": str,
            "cause": int,
            "data": str,
            "hash": str,
        },
        pk="position",
        not_null={"plan_id", "version", "type", "at", "data", "hash"},
    ).create_index(["plan_id", "version"], index_name="events_by_plan", unique=True)
    for verb in ("UPDATE", "DELETE"):
        db.execute(
            f"CREATE TRIGGER events_no_{verb.lower()} BEFORE {verb} ON events "
            "BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END"
        )
    db.execute("PRAGMA user_version = 1")


@migrations()
def m002_imports(db: Database) -> None:
    """An imported plan belongs to the checkout that imported it. That is no event, so its chain stays as it came."""
    db.create_table("imports", {"plan_id": str, "checkout": str, "folder": str}, pk="plan_id")
    db.execute("PRAGMA user_version = 2")


@migrations()
def m003_privacy(db: Database) -> None:
    """Facts about this store's own copy of things, which no export carries."""
    # Where in a stored file a secret's value lies.
    db.create_table("secrets", {"object": str, "name": str, "start": int, "size": int}, pk=("object", "name"))
    # Files that an imported plan names, and that its export left out.
    db.create_table("withheld", {"object": str}, pk="object")
    # The events up to each of these versions were made elsewhere.
    db.create_table("foreign_events", {"plan_id": str, "version": int}, pk="plan_id")
    db.execute(
        "INSERT INTO foreign_events SELECT plan_id, max(version) FROM events JOIN imports USING (plan_id) GROUP BY 1"
    )
    # How far each shared stream is in step with its ref. store/shares.py explains the columns.
    columns = {
        "tip": str,
        "version": int,
        "filled": int,
        "holder": str,
        "machine": str,
        "seconds": float,
        "seen": float,
    }
    db.create_table("shares", {"stream": str, **columns}, pk="stream")
    db.execute("CREATE TABLE machine AS SELECT hex(randomblob(8)) AS token")
    db.execute("PRAGMA user_version = 3")
