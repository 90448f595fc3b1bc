"""Merges by syntax in a process of their own, since a parser or a pattern cannot be stopped part of the way."""

import atexit
import marshal
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from eventplan.vcs.merge.syntax.merging import has_syntax, merge_by_syntax

MAX_SECONDS = 10.0
_ANSWERS = 3


class UnsettledError(Exception):
    """Says why, for the user."""


class _Worker:
    """It merges one file after another, and is started again if one ends it."""

    def __init__(self) -> None:
        self.forget()
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._mutex = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def _end(self) -> int | None:
        if (process := self._process) is None:
            return None
        self._process = None
        with suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()

    def _started(self) -> "subprocess.Popen[bytes]":
        if self._process is None or self._process.poll() is not None:
            self._end()
            command = sys.executable, "-B", "-P", "-m", __name__
            self._process = subprocess.Popen(
                # Its answers go by a descriptor of their own, as anything that Python loads may print.
                ["/bin/sh", "-c", f'exec "$@" {_ANSWERS}>&1 >/dev/null', "sh", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                # Ctrl-C must not turn a merge into a conflict.
                start_new_session=True,
            )
        return self._process

    def merge(self, path: str, texts: list[bytes]) -> bytes | str:
        with self._mutex:
            process = self._started()
            assert process.stdin is not None
            assert process.stdout is not None
            try:
                process.stdin.write(marshal.dumps((MAX_SECONDS, path, texts)))
                process.stdin.flush()
                answer: bytes | str = marshal.load(process.stdout)
            except (EOFError, BrokenPipeError):
                process.wait()
                if (code := self._end()) == -signal.SIGALRM:
                    return f"it is past the limit of {MAX_SECONDS:g} s for a merge by syntax"
                return f"the merge by syntax failed: exit {code}"
            except BaseException:
                self._end()  # or its answer would pass for the next file's
                raise
            return answer


_WORKER = _Worker()
_UNSETTLED = "its syntax does not settle it"


def merge_in_time(path: str, texts: list[bytes]) -> bytes:
    answer = _WORKER.merge(path, texts) if has_syntax(path) else _UNSETTLED
    if isinstance(answer, str):
        raise UnsettledError(answer)
    return answer


def _answer(path: str, texts: list[bytes]) -> bytes | str:
    try:
        merged = merge_by_syntax(path, *texts)
    except Exception as error:
        return f"the merge by syntax failed: {type(error).__name__}: {error}"
    return _UNSETTLED if merged is None else merged


def _serve() -> None:
    """It keeps its own time, so that it also ends when the runner was killed."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    answers = os.fdopen(_ANSWERS, "wb")
    while True:
        seconds, path, texts = marshal.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        answer = _answer(path, texts)
        signal.setitimer(signal.ITIMER_REAL, 0)
        answers.write(marshal.dumps(answer))
        answers.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        _serve()
