"""Opening log.db: make it, migrate it, or refuse it. A file that cannot be read is never replaced."""

import errno
import importlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from eventplan.domain.errors import StoreError
from eventplan.store.locks import Lock

FORMAT_VERSION = 3
BUSY_SECONDS = 30.0
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO
_OWN_NAMES = {
    ".gitignore",
    "log.db",
    "log.db-wal",
    "log.db-shm",
    "trees",
    "live",
    "locks",
    "snapshots",
    "shared",
    "edits",
}


def store_error(where: object, error: Exception) -> StoreError:
    # An error of SQLite's has one of its codes, of which the low byte is the kind. The system's has an errno.
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        hint = "another program holds a transaction on it; close that program and try again."
    elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) or getattr(error, "errno", None) in _NO_ROOM:
        hint = "free some disk space, then run `eventplan resume`."
    else:
        hint = "the file was left as it is. Check its permissions, restore it, or use another --store."
    return StoreError(f"cannot use {where}: {error}", hint)


def connect(folder: Path | None) -> sqlite3.Connection:
    if folder is None:
        return _migrated(_open(":memory:"))
    path = folder / "log.db"
    try:
        if not path.exists():
            _create(path)
        connection = _open(path.absolute().as_uri() + "?mode=rw")
        try:
            _check_format(connection, path)
            _make_private(folder)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            # A short WAL is soon written over, and syncing that is cheaper than syncing a file that grows.
            connection.execute("PRAGMA wal_autocheckpoint = 200")
        except BaseException:
            connection.close()
            raise
    except (sqlite3.Error, OSError) as error:
        raise store_error(path, error) from error
    return connection


def _make_private(folder: Path) -> None:
    """It holds copies of the user's files. A folder that also holds other things is not the store's to close."""
    if not folder.stat().st_mode & 0o077:
        return
    names = set(os.listdir(folder))
    own = names & _OWN_NAMES - {".gitignore"}
    paths = [folder] if names <= _OWN_NAMES else [folder / name for name in own]
    for path in paths:
        with suppress(OSError):  # it is another user's, or on a disk that is only read
            path.chmod(path.stat().st_mode & 0o700)


def _open(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def _migrated(connection: sqlite3.Connection) -> sqlite3.Connection:
    from sqlite_utils import Database

    importlib.import_module("eventplan.migrations").migrations.apply(Database(connection, execute_plugins=False))
    return connection


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        message = f"{path} has format {version}, which is newer than this eventplan's format {FORMAT_VERSION}"
        raise StoreError(message, "upgrade eventplan. The store was not changed.")
    if version == 0:
        raise sqlite3.DatabaseError("it is not an eventplan log")
    if version < FORMAT_VERSION:
        with Lock.take(path.parent):
            _migrated(connection)


def _create(path: Path) -> None:
    folder = path.parent
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with Lock.take(folder):
        if path.exists():
            return
        if (folder / "trees" / "HEAD").exists():
            raise StoreError(f"{path} is missing from its store", f"restore it, or remove {folder} to start afresh.")
        if not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
        # Built aside and renamed, so that a log.db without a schema is always damage and never a crash.
        draft = folder / "log.new"
        for leftover in folder.glob("log.new*"):
            leftover.unlink()
        with closing(_migrated(_open(draft.absolute().as_uri()))) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        os.replace(draft, path)


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock at once: a deferred transaction fails under a second writer instead of waiting."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
