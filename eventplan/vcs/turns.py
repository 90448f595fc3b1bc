"""Taking turns at work that is many small system calls.

Each call hands the GIL over, so four threads that scan or fill folders at once take twice as long as they do in turn.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# It only saves time, and a huge repository must not use up another's timeout.
PATIENCE_SECONDS = 2.0
_TURN = threading.RLock()


@contextmanager
def in_turn() -> Iterator[None]:
    is_ours = _TURN.acquire(timeout=PATIENCE_SECONDS)
    try:
        yield
    finally:
        if is_ours:
            _TURN.release()
