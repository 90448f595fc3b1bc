"""Keeping many requests, from many threads, within a forge's limits, as documented and as it tells them."""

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

    def take_turn(self) -> float:
        """0 if a request may go now, which is then counted. Else the seconds until one may."""
        with self._mutex:
            now = time.monotonic()
            due = max((self._sent[-n] + seconds for n, seconds in self._limits if len(self._sent) >= n), default=0)
            if due > now:
                return due - now
            self._sent.append(now)
            return 0


class Gate:
    """Once a forge has asked for a pause, no thread sends it anything: going on risks a ban."""

    def __init__(self) -> None:
        self._opens_at = 0.0
        # The pauses that it has asked for since it last answered.
        self.strikes = 0

    @property
    def seconds_left(self) -> float:
        return max(self._opens_at - time.monotonic(), 0)

    def shut(self, seconds: float) -> None:
        # Requests that were sent together are refused together.
        if not self.seconds_left:
            self.strikes += 1
        self._opens_at = max(self._opens_at, time.monotonic() + seconds)


@cache
def pace_at(api: str, limits: tuple[Limit, ...]) -> Pace:
    return Pace(limits)


@cache
def gate_at(api: str) -> Gate:
    return Gate()
