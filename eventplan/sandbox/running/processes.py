"""The runner's side of the supervisor: run a command, hear its output, stop it."""

import importlib.util
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import Record
from eventplan.domain.secrets import TOKEN_VARIABLES
from eventplan.domain.work import Confinement
from eventplan.sandbox.running import supervisor
from eventplan.sandbox.running.supervisor import MARKER

# A kind, a target, then its sources: see `supervisor._mount_all`.
Mount = tuple[str, ...]
# Python would compile a script afresh at each start.
_FROM_BYTECODE = """import sys
from importlib.machinery import SourceFileLoader
exec(SourceFileLoader("supervisor", sys.argv.pop(1)).get_code("supervisor"))"""


class Stopper:
    """A request to stop, and whoever should hear it now."""

    def __init__(self) -> None:
        self.requested = False
        self._mutex = threading.Lock()
        self._listener: Callable[[], object] | None = None

    def stop(self) -> None:
        with self._mutex:
            self.requested = True
            if self._listener:
                self._listener()

    @contextmanager
    def telling(self, listener: Callable[[], object]) -> Iterator[None]:
        with self._mutex:
            self._listener = listener
            if self.requested:
                listener()
        try:
            yield
        finally:
            with self._mutex:
                self._listener = None


@dataclass
class Command:
    argv: Sequence[str]
    env: dict[str, str]
    # Relative to the project's root.
    cwd: str = "."
    on_output: Callable[[bytes], object] = len
    # With this, the command gets descriptor 3, on which it writes one JSON object a line.
    on_note: Callable[[Record], object] | None = None
    # It alone is sent TERM first, and has a while to wind down its children.
    stops_own_children: bool = False
    stopper: Stopper = field(default_factory=Stopper)
    confinement: Confinement = field(default_factory=Confinement)


class Exit(NamedTuple):
    code: int
    # Why the command could not be started or followed.
    failure: Failure | None = None


def end_marked(marker: str) -> None:
    supervisor.end_processes(lambda: supervisor.marked(marker))


class Supervisors:
    """Idle ones, to be used again: starting one costs more than most commands."""

    def __init__(self) -> None:
        self._idle: list[Supervisor] = []

    @contextmanager
    def lend(self, marker: str, interactive: bool = False) -> Iterator["Supervisor"]:
        try:
            one = Supervisor(marker, True) if interactive else self._idle.pop()
        except IndexError:
            one = Supervisor(marker)
        one.mark(marker)
        try:
            yield one
        finally:
            if interactive or not one.alive:
                one.close()
            else:
                self._idle.append(one)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Supervisor:
    def mark(self, marker: str) -> None:
        """Each command from now on inherits this."""
        self._marker = f"{marker}{id(self):x}-"

    def __init__(self, marker: str, interactive: bool = False) -> None:
        self.mark(marker)
        self._interactive = interactive
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        psutil = importlib.util.find_spec("psutil")
        assert psutil is not None and psutil.origin is not None
        arguments = [supervisor.__file__, str(requests), str(replies), str(Path(psutil.origin).parents[1])]
        quiet = None if interactive else subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", "-c", _FROM_BYTECODE, *arguments],
                pass_fds=(requests, replies),
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES},
                start_new_session=not interactive,
            )
        finally:
            os.close(requests)
            os.close(replies)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, command: Command, root: str, mounts: list[Mount] | None) -> Exit:
        cwd = os.path.normpath(os.path.join(root, command.cwd))
        self._send(
            "run",
            {
                "argv": list(command.argv),
                "env": {**command.env, "PWD": cwd, MARKER: self._marker},
                "cwd": cwd,
                "mounts": mounts,
                **command.confinement._asdict(),
                "notes": command.on_note is not None,
                "stops_own_children": command.stops_own_children,
                "interactive": self._interactive,
            },
        )
        try:
            with command.stopper.telling(lambda: self._send("stop")):
                return self._listen(command)
        except BaseException:
            self.close()
            raise

    def _listen(self, command: Command) -> Exit:
        notes = b""
        error = None
        while message := supervisor.receive(self._replies):
            kind, payload = message
            if kind == "exit":
                return Exit(payload, error)
            if kind == "output":
                command.on_output(payload)
                continue
            *lines, notes = (notes + payload).split(b"\n")
            for line in lines:
                if line.startswith(b"!"):
                    error = Failure.parse(os.fsdecode(line[1:]))
                elif command.on_note:
                    with suppress(ValueError):  # the command may use the descriptor for ends of its own
                        command.on_note(json.loads(line))
        self._process.wait()
        end_marked(self._marker)
        return Exit(-9, Failure.because(FailureKind.CRASH, "the process that supervised the command was killed"))

    def _send(self, *message: object) -> None:
        with suppress(BrokenPipeError):  # `_listen` finds it dead
            supervisor.send(self._requests, *message)

    def close(self) -> None:
        if self._requests >= 0:
            os.close(self._requests)
            os.close(self._replies)
            self._requests = -1
        self._process.wait()
