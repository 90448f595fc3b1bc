"""The event envelope and its hash. docs/events.md specifies this encoding for other programs."""

import json
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from msgspec import Struct

encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False).encode
# Copying a hash is quicker than asking OpenSSL for a new one.
_SHA256 = sha256()


@dataclass(slots=True)
class Event:
    """One committed fact. `position` orders the store, and `version` orders one plan."""

    position: int
    plan_id: str
    version: int
    type: str
    subplan: str | None
    at: str
    cause: int | None
    data: dict[str, Any]
    hash: str
    # Who caused it. Only a plan's own stream of events knows.
    user: str | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}


class StoredEvent(Struct, gc=False):
    """An event as a row of the log, with its data still as text. A fold needs only the fact in it, and no dict."""

    position: int
    plan_id: str
    version: int
    type: str
    subplan: str | None
    at: str
    cause: int | None
    text: str
    hash: str


Envelope = Event | StoredEvent


def link(previous: str, event: Envelope, data: str) -> str:
    """Hash an event, whose data is encoded as `data`, onto the plan's previous hash."""
    cause = "" if event.cause is None else event.cause
    subplan = event.subplan or ""
    text = f"{previous}\0{event.plan_id}\0{event.version}\0{event.type}\0{subplan}\0{event.at}\0{cause}\0{data}"
    digest = _SHA256.copy()
    digest.update(text.encode())
    return digest.hexdigest()
