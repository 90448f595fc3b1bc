"""Callbacks on committed events. Each has its own thread, so none can fail a plan or delay a subplan."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from blinker import Signal

from eventplan.domain.chain import Event

OnEvent = Callable[[Event], object]


@contextmanager
def subscribed(committed: Signal, plan_id: str, callback: OnEvent | None) -> Iterator[None]:
    """Deliver one plan's events in order. Leaving the block waits for the last of them."""
    if callback is None:
        yield
        return
    batches: queue.SimpleQueue[list[Event] | None] = queue.SimpleQueue()

    def receive(_: str, events: list[Event]) -> None:
        batches.put(events)

    def deliver() -> None:
        while batch := batches.get():
            for event in batch:
                try:
                    callback(event)
                except BaseException as error:
                    logging.getLogger("eventplan").warning("a subscriber failed on %s: %r", event.type, error)

    thread = threading.Thread(target=deliver, name="eventplan-subscriber", daemon=True)
    thread.start()
    try:
        with committed.connected_to(receive, sender=plan_id):
            yield
    finally:
        batches.put(None)
        thread.join()
