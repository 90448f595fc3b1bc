"""Reading a plan's events and output, also while another process writes them."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from eventplan.core.chain import Event
from eventplan.core.state import PlanState
from eventplan.log.output import KEPT_BYTES, live_tail, read_tail
from eventplan.store import POLL_SECONDS, Store


class EventStream:
    """Events in order, for `for` or `async for`. Pass the last `position` as `after` to take it up again."""

    def __init__(self, store: Store, plan_id: str, after: int, follow: bool) -> None:
        self._store, self._plan_id, self._after, self._follow = store, plan_id, after, follow
        self._events = self._waiting()

    def _polling(self) -> Iterator[Event | None]:
        if not self._follow:
            yield from self._store.log.events(self._plan_id, self._after)
            return
        for batch in self._store.follow(self._plan_id, self._after):
            yield from batch
            if not batch:
                yield None

    def _waiting(self) -> Iterator[Event]:
        for event in self._polling():
            if event:
                yield event
            else:
                time.sleep(POLL_SECONDS)

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        return next(self._events)

    async def __aiter__(self) -> AsyncIterator[Event]:
        import asyncio

        for event in self._polling():
            if event:
                yield event
            else:
                await asyncio.sleep(POLL_SECONDS)


# A piece of output: its title, its subplan and attempt while it may be on disk, and its object once it is stored.
Piece = tuple[str, tuple[str, int] | None, str | None]


def _pieces(plan: PlanState, group: str | None) -> Iterator[Piece]:
    for sub in plan.select(group) if group else plan.in_plan_order():
        if sub.source:
            yield f"{sub.name} (reused)", None, sub.source["output"]
        for attempt in sub.attempts:
            yield f"{sub.name} (attempt {attempt.number})", (sub.name, attempt.number), attempt.output
    for command, check in plan.checks.items() if group is None else ():
        yield f"check: {command}", None, check["output"]


def logs(store: Store, plan: PlanState, group: str | None, follow: bool) -> Iterator[bytes]:
    """Output in pieces, with a heading wherever its source changes. One subplan's first attempt has none."""
    sent: dict[str, int] = {}
    finished: set[str] = set()
    current, at_line_start = f"{group} (attempt 1)", True
    while True:
        live = follow and store.is_live(plan.id)
        for _ in store.replay(plan.id, plan):
            pass
        for title, key, stored in _pieces(plan, group):
            if title in finished:
                continue
            for chunk in _read(store, plan.id, key, stored, sent.get(title, 0)):
                if title != current:
                    yield (b"" if at_line_start else b"\n") + f"==> {title} <==\n".encode(errors="replace")
                current, at_line_start, sent[title] = title, chunk.endswith(b"\n"), sent.get(title, 0) + len(chunk)
                yield chunk
            finished |= {title} if stored else set()
        if not live or (group and all(sub.ended for sub in plan.select(group))):
            return
        time.sleep(5 * POLL_SECONDS)


def _read(store: Store, plan_id: str, key: tuple[str, int] | None, stored: str | None, skip: int) -> Iterator[bytes]:
    if stored:
        for chunk in store.trees.objects.chunks(stored):
            if chunk[skip:]:
                yield chunk[skip:]
            skip = max(skip - len(chunk), 0)
    elif key:
        with suppress(FileNotFoundError), store.live_output(plan_id, *key).open("rb") as file:
            file.seek(skip)
            while chunk := file.read(min(1 << 20, KEPT_BYTES - file.tell())):
                yield chunk


def tail(store: Store, plan_id: str, key: tuple[str, int] | None, stored: str | None, size: int) -> bytes:
    """The end of one attempt's or check's output."""
    if stored:
        with store.trees.objects.spool(stored) as file:
            return read_tail(file, size)
    return live_tail(store.live_output(plan_id, *key), size) if key else b""
