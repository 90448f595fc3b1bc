"""A campaign's `max_open`, shared by the pieces of all its repositories."""

import threading


class Places:
    def __init__(self, limit: int, taken: dict[str, int]) -> None:
        self._limit = limit
        self._taken = taken
        self._lock = threading.Lock()

    def claim(self, repository: str, taken: int, wanted: int) -> int:
        """How many more it may open. They are its own until it next asks."""
        with self._lock:
            self._taken[repository] = taken
            granted = max(0, min(wanted, self._limit - sum(self._taken.values())))
            self._taken[repository] += granted
            return granted
