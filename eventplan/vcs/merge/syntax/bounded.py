"""A merge by syntax in a process of its own, since a parser or a pattern cannot be stopped part of the way."""

import marshal
import os
import signal
import subprocess
import sys

from eventplan.vcs.merge.syntax.merging import has_syntax, merge_by_syntax

MAX_SECONDS = 10.0


class UnsettledError(Exception):
    """Says why, for the user."""


def merge_in_time(path: str, texts: list[bytes]) -> bytes:
    if not has_syntax(path):
        raise UnsettledError("its syntax does not settle it")
    done = subprocess.run(
        [sys.executable, "-B", "-P", "-m", __name__, str(MAX_SECONDS)],
        input=marshal.dumps((path, *texts)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        # Ctrl-C must not turn a merge into a conflict.
        start_new_session=True,
        check=False,
    )
    if done.returncode == -signal.SIGALRM:
        raise UnsettledError(f"it is past the limit of {MAX_SECONDS:g} s for a merge by syntax")
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnsettledError(f"the merge by syntax failed: {cause or f'exit {done.returncode}'}")
    merged: bytes | None = marshal.loads(done.stdout)
    if merged is None:
        raise UnsettledError("its syntax does not settle it")
    return merged


if __name__ == "__main__":
    # It keeps its own time, so that it also ends when the runner was killed.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]))
    sys.stdout.buffer.write(marshal.dumps(merge_by_syntax(*marshal.loads(sys.stdin.buffer.read()))))
