"""Keeping many requests, from many threads, within a forge's documented limits."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from functools import cache

# At most so many in so many seconds.
Limit = tuple[int, float]


class Pace:
    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = limits
        self._mutex = threading.Lock()
        self._sent: deque[float] = deque(maxlen=max((count for count, _ in limits), default=0))

    def wait_for_turn(self) -> None:
        with self._mutex:
            due = max((self._sent[-n] + seconds for n, seconds in self._limits if len(self._sent) >= n), default=0)
            if (pause := due - time.monotonic()) > 10:
                logging.getLogger("eventplan").warning("Pausing for %.0f s, to keep within the forge's limits.", pause)
            time.sleep(max(pause, 0))
            self._sent.append(time.monotonic())


@cache
def pace_at(api: str, limits: tuple[Limit, ...]) -> Pace:
    return Pace(limits)
