"""Reading an event of any age as today's fact. No other code knows an old form of an event.

The stored text never changes, so neither does its hash.
"""

from collections.abc import Callable
from functools import cache

import msgspec

from eventplan.domain import events as ev
from eventplan.domain.chain import Event
from eventplan.domain.failure import Failure
from eventplan.domain.ids import Record
from eventplan.domain.machines import IllegalMoveError


class UnknownFactError(IllegalMoveError):
    """An event that this release cannot read. If its hash is right, a newer release wrote it."""


def _plan_created_1(data: Record) -> Record:
    # Format 1 named no checkout, and merged files of any size by lines.
    return data | {"merges_any_size": not data.get("checkout")}


def _failure_1(data: Record) -> Record:
    # Format 1 had the kind only in the text.
    if data.get("kind") or not isinstance(data.get("error"), str):
        return data
    return data | {"kind": Failure.parse(data["error"]).kind.value}


def _merge_complete_1(data: Record) -> Record:
    # In format 1, an execute actor worked beside the subplans, and left them queued.
    upgraded = dict(data)
    upgraded["actors_calls"] = upgraded.pop("tool_calls", None)
    return upgraded


# For each type, the steps from version 1 to 2, from 2 to 3, and so on.
STEPS: dict[str, list[Callable[[Record], Record]]] = {
    ev.PlanCreated.type: [_plan_created_1],
    ev.SubplanErrored.type: [_failure_1],
    ev.AttemptEnded.type: [_failure_1],
    ev.MergeComplete.type: [_merge_complete_1],
}


def _upgraded(kind: str, data: Record) -> Record:
    if not isinstance(data, dict):
        return data
    version = data.get(ev.VERSION, 1)
    if kind not in STEPS or not isinstance(version, int):
        return data
    for step in STEPS[kind][version - 1 :]:
        version += 1
        data = step(data) | {ev.VERSION: version}
    return data


def fact_of(event: Event) -> ev.Fact:
    """An event's data as its own frozen value, which nothing done to the event can change."""
    if event.type not in ev.FACTS:
        raise UnknownFactError(f"there is no such event type as {event.type}")
    try:
        return msgspec.convert(_upgraded(event.type, event.data), ev.FACTS[event.type])
    except msgspec.ValidationError as error:
        raise UnknownFactError(f"its data is not as this release knows it: {error}") from None


@cache
def _reader(kind: str) -> Callable[[str], ev.Fact]:
    return msgspec.json.Decoder(ev.FACTS[kind]).decode


def quick_fact(kind: str, text: str) -> ev.Fact | None:
    """Straight from the stored text. None if it needs `fact_of`: it is old, odd or damaged."""
    try:
        if kind in STEPS and not text.startswith(f'{{"{ev.VERSION}":'):
            return None
        return _reader(kind)(text)
    except (KeyError, ValueError, TypeError, msgspec.DecodeError):
        return None
