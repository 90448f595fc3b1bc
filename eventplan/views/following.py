"""Reading a plan's events, also while another process writes them."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing

from eventplan.domain.chain import Event
from eventplan.store.log import Log, to_event
from eventplan.store.store import Store
from eventplan.vcs.watch import Watcher

_SHORTEST_SECONDS = 0.001
_LONGEST_SECONDS = 0.25
_POLL_SECONDS = 0.012
_Item = Event | Callable[[], None]


class _LogWatcher:
    """Waits until the log may have grown. A commit shows a sync later than its write, so the pauses start short."""

    def __init__(self, store: Store) -> None:
        self._watcher = Watcher(str(store.folder))
        self._pause = _SHORTEST_SECONDS
        self._watcher.add([""])

    def wait(self) -> None:
        time.sleep(_SHORTEST_SECONDS)
        if (written := self._watcher.wait(self._pause)) is None:
            time.sleep(_POLL_SECONDS)
        self._pause = _SHORTEST_SECONDS if written else min(2 * self._pause, _LONGEST_SECONDS)

    def close(self) -> None:
        self._watcher.close()


class EventStream:
    """Events in order, for `for` or `async for`. Pass the last `position` as `after` to take it up again."""

    def __init__(self, store: Store, plan_id: str | None, after: int, follow: bool) -> None:
        """With no id, they are the whole store's."""
        self._plan_id = plan_id
        self._after = after
        self._runs = store.runs
        self._items = self._following(store) if follow else self._with_users(store, store.log.events(plan_id, after))

    def _with_users(self, store: Store, items: Iterator[_Item]) -> Iterator[_Item]:
        users: dict[str, str | None] = {}
        for item in items:
            if isinstance(item, Event):
                if item.plan_id not in users:
                    users[item.plan_id] = store.user_at(item.plan_id, self._after)
                named = item.data.get("user") if isinstance(item.data, dict) else None
                item.user = users[item.plan_id] = named or users[item.plan_id]
            yield item

    def _following(self, given: Store) -> Iterator[_Item]:
        """Events, and between them a call that waits for more."""
        # A connection of its own, which can still read what the runs logged as their project was closed.
        with Log(given.folder) as log, closing(_LogWatcher(store := Store(log))) as watcher:
            items = self._of_a_plan(store, self._plan_id, watcher) if self._plan_id else self._of_all(store, watcher)
            yield from self._with_users(store, items)

    def _of_all(self, store: Store, watcher: _LogWatcher) -> Iterator[_Item]:
        position = self._after
        while True:
            is_last = self._runs.have_stopped
            for event in store.log.events(None, position):
                position = event.position
                yield event
            if is_last:
                return
            yield watcher.wait

    def _of_a_plan(self, store: Store, plan_id: str, watcher: _LogWatcher) -> Iterator[_Item]:
        """Until no one is driving it."""
        version = 0
        while True:
            # Asked before reading, so that a runner's last events are never missed.
            live = store.is_live(plan_id) and not self._runs.have_stopped
            last = store.last_version(plan_id)
            for event in map(to_event, store.log.rows(plan_id, self._after, version)):
                last = max(last, event.version)
                yield event
            if not live:
                return
            version = last
            yield watcher.wait

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        while not isinstance(item := next(self._items), Event):
            item()
        return item

    async def __aiter__(self) -> AsyncIterator[Event]:
        import asyncio

        for item in self._items:
            if isinstance(item, Event):
                yield item
            else:
                await asyncio.to_thread(item)
