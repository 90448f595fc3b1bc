"""A forge's answers, kept in the user's cache so that asking again costs little or nothing."""

import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from eventplan.sandbox.pool import IDLE_DAYS
from eventplan.store.location import cache_folder
from eventplan.vcs.disk import replace_file

# All that is ever read of an answer's headers.
HEADERS = "etag", "link", "x-next-page", "x-oauth-scopes", "date"


class Reply(msgspec.Struct):
    """With a `stamp`, it is good for as long as another answer gives that same stamp."""

    status: int
    headers: dict[str, str]
    content: bytes
    stamp: str | None = None


def _folder() -> Path:
    return cache_folder() / "answers"


class Answers:
    """Those that one token was given."""

    def __init__(self, token: str) -> None:
        self._token = token

    def _path(self, address: str) -> Path:
        return _folder() / sha256(f"{self._token}\0{address}".encode()).hexdigest()

    def get(self, address: str) -> Reply | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._path(address).read_bytes(), type=Reply)
        return None

    def put(self, address: str, reply: Reply) -> None:
        with suppress(OSError):  # it only saves requests
            _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
            replace_file(self._path(address), msgspec.msgpack.encode(reply))


def sweep_answers() -> None:
    cutoff = time.time() - IDLE_DAYS * 86400
    for path in _folder().glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < cutoff:
                path.unlink()
