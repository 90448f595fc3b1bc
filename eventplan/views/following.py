"""Reading a plan's events, also while another process writes them."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing

from eventplan.domain.chain import Event
from eventplan.domain.errors import StoreError
from eventplan.store.log import to_event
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
        self._store = store
        self._after = after
        self._follows = follow
        following = self._following(plan_id) if plan_id else self._following_all()
        self._items = self._with_users(following if follow else store.log.events(plan_id, after))

    def _with_users(self, items: Iterator[_Item]) -> Iterator[_Item]:
        users: dict[str, str | None] = {}
        try:
            for item in items:
                if isinstance(item, Event):
                    if item.plan_id not in users:
                        users[item.plan_id] = self._store.user_at(item.plan_id, self._after)
                    named = item.data.get("user") if isinstance(item.data, dict) else None
                    item.user = users[item.plan_id] = named or users[item.plan_id]
                yield item
        except StoreError:
            if not (self._follows and self._store.runs.is_closing):
                raise

    def _following_all(self) -> Iterator[_Item]:
        position = self._after
        with closing(_LogWatcher(self._store)) as watcher:
            while not self._store.runs.is_closing:
                for event in self._store.log.events(None, position):
                    position = event.position
                    yield event
                yield watcher.wait

    def _following(self, plan_id: str) -> Iterator[_Item]:
        """Events until no one is driving the plan, and between them a call that waits for more."""
        store = self._store
        version = 0
        with closing(_LogWatcher(store)) as watcher:
            while True:
                # Asked before reading, so that a runner's last events are never missed.
                live = store.is_live(plan_id)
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
