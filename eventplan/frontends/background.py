"""Driving a plan on a thread, for servers that must answer before it ends."""

import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from eventplan.domain.chain import Event
from eventplan.domain.errors import PlanError
from eventplan.store.subscribers import OnEvent


def in_background(
    drive: Callable[..., Any], until: str | None = None, on_event: OnEvent | None = None
) -> tuple[str, threading.Thread]:
    """Call `drive(on_event=...)`. Returns the plan's id at its first event, or its first of the type `until`.

    Raises what refused it before that.
    """
    first: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
    started = threading.Event()

    def announce(outcome: str | Exception) -> None:
        if not started.is_set():
            started.set()
            first.put(outcome)
        elif isinstance(outcome, Exception):
            logging.getLogger("eventplan").warning("A run stopped, and can be resumed: %s", outcome)

    def hear(event: Event) -> None:
        if until in (None, event.type):
            announce(event.plan_id)
        if on_event:
            on_event(event)

    def work() -> None:
        try:
            announce(drive(on_event=hear).id)
        except KeyboardInterrupt:
            if not started.is_set():
                announce(PlanError("its project was closed", "`eventplan status` shows how far it got."))
        except Exception as error:
            announce(error)

    thread = threading.Thread(target=work, name="eventplan-run", daemon=True)
    thread.start()
    if isinstance(outcome := first.get(), Exception):
        raise outcome
    return outcome, thread
