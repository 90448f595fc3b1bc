"""Running one job's commands: their environment, their output, and what that says about a failure."""

import os
import shlex
import signal
from collections.abc import Callable, Sequence
from dataclasses import replace

from eventplan.actors.job import Job
from eventplan.actors.lending import Lending, Purpose
from eventplan.actors.masking import Masker
from eventplan.actors.variables import inherited_by, lay_out_assets
from eventplan.domain.errors import SandboxError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import Record
from eventplan.domain.news import Began, Reported
from eventplan.domain.secrets import TOKEN_VARIABLES
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.running.processes import Command, Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet

_INTO_YOURS = "installs into your own virtual environment, which eventplan leaves as it is"
_MAKE_ONE = "make one in the project, as `python3 -m venv .venv && .venv/bin/pip install -e .` does."


def shell(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


def how_it_ended(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"


class Commands:
    def __init__(
        self,
        job: Job,
        sandboxes: Sandboxes,
        on_output: Callable[[bytes], object],
        tell: Callable[[Began | Reported], object],
        stopper: Stopper,
    ) -> None:
        self._job = job
        self._sandboxes = sandboxes
        self._on_output = on_output
        self._tell = tell
        self.stopper = stopper
        self.inherited = inherited_by(sandboxes, tuple(job.secrets))
        # A token that it is not given may still reach it in another variable, or in a file.
        tokens = [sandboxes.environment[name].strip() for name in TOKEN_VARIABLES if name in sandboxes.environment]
        given = self.inherited | job.variables
        self._masker = Masker([*tokens, *(given.get(name, "") for name in (*job.secrets, *job.masked))])
        # The error that a call or an agent reported.
        self.noted: Failure | None = None
        # An agent's last message, and what it asks a person.
        self.words = ""
        self.question: str | None = None
        self._starts_a_line = False
        self.mounted = {path for blueprint in sandboxes.blueprints for path in blueprint.mounted}
        # One of those that the command said it could not remove.
        self._busy: str | None = None
        self._last_printed = b""
        self._denied = False

    def begin(self) -> None:
        """Each install has a timeout of its own, and the job's starts afresh after it."""
        self._tell(Began(self._job.key))

    def command(self, argv: list[str], env: dict[str, str], cwd: str | None = None) -> Command:
        self._starts_a_line = True
        return Command(argv, env, cwd or ".", self.printed, stopper=self.stopper, confinement=self._job.confinement)

    def _installing(self, held: SandboxSet, line: str, own: dict[str, str], layers: Sequence[Layer]) -> Command:
        """What installs things needs the network, and makes its own environment."""
        hidden = [python.name for python in held.project.blueprint.pythons if python.inside]
        held.project.has_spoilt_one()  # an earlier command's doing is not this one's
        lending = Lending(held, Purpose.INSTALL, hidden, layers)
        command = self.command(shell(lending.in_commands(line)), lending.variables(self.inherited, own))
        return replace(command, confinement=self._job.confinement._replace(loopback=False))

    def preparing(self, held: SandboxSet, line: str, earlier: Sequence[Layer]) -> Command:
        job = self._job
        secrets = {name: job.env[name] for name in job.secrets if name in job.env}
        assets = lay_out_assets(job, self._sandboxes.trees, held)
        return self._installing(held, line, secrets | job.plan_env | assets, earlier)

    def prepare(self, held: SandboxSet, command: Command, line: str) -> Failure | None:
        self.begin()
        self.say(f"[prepare] {line}")
        code, error = held.run(command)
        why = f"`prepare` failed: `{line}` ended with {how_it_ended(code)}"
        if code or self.stopper.requested:
            return error or Failure.because(FailureKind.COMMAND, why)
        if held.project.has_spoilt_one():
            return Failure.because(FailureKind.CONFIGURATION, f"`{line}` {_INTO_YOURS}").with_hint(_MAKE_ONE)
        return None

    def try_to_set_up(self, held: SandboxSet, line: str) -> str | None:
        self.begin()
        code, error = held.run(self._installing(held, line, self._job.variables, ()))
        if code:
            return f"`setup` failed: {error.text if error else how_it_ended(code)}"
        return f"`setup` {_INTO_YOURS}\nHint: {_MAKE_ONE}" if held.project.has_spoilt_one() else None

    def set_up(self, held: SandboxSet, line: str) -> None:
        if why := self.try_to_set_up(held, line):
            raise SandboxError(why)

    def say(self, line: str) -> None:
        self._starts_a_line = True
        self.printed(os.fsencode(f"{line}\n"))

    def printed(self, data: bytes) -> None:
        # Or one command's first words would run on from another's last.
        if self._starts_a_line and data and not self._last_printed.endswith(b"\n") and self._last_printed:
            data = b"\n" + data
        self._starts_a_line = self._starts_a_line and not data
        self._on_output(self._masker.feed(data))
        recent = self._last_printed + data
        self._last_printed = data[-500:]
        self._denied = self._denied or b"ermission denied" in recent or b"EACCES" in recent
        if b"resource busy" in recent:
            named = (path for path in self.mounted if os.fsencode(os.path.basename(path)) in recent)
            self._busy = next(named, self._busy)

    def note(self, note: Record) -> None:
        if not isinstance(note, dict) or "kind" not in note:
            return
        if (kind := note.pop("kind")) == "error":
            self.noted = self._failure_noted(note["types"], note["message"])
        elif kind == "said":
            self.words = self._masker.mask(note["words"])
            self.question = self._masker.mask(note.get("question"))
        elif self._job.spec.agent:
            self._tell(Reported(self._job.key, kind, self._masker.mask(note)))

    def _failure_noted(self, types: list[str], message: str) -> Failure:
        if self._job.spec.agent and types[0] in list(FailureKind):
            return Failure.because(FailureKind(types[0]), message)
        return Failure.raised(types, message)

    def finish(self, failure: Failure | None) -> Failure | None:
        """The job's failure as it may be recorded, with the hints that its output gave cause for."""
        if rest := self._masker.finish():
            self._on_output(rest)
        if failure is None:
            return None
        if self._busy:
            failure = failure.with_hint(
                f"{self._busy} is ignored and large, so it is mounted into the sandbox, and cannot be removed or "
                f"renamed there. Empty it instead, as `find {shlex.quote(self._busy)} -mindepth 1 -delete` does."
            )
        if self._job.spec.agent and self._job.confinement.loopback:
            failure = failure.with_hint('to let an agent reach its model, give it `network = "host"`.')
        elif self._denied and self._job.confinement.writable is not None:
            failure = failure.with_hint("if it was refused a folder that it needs, add that to `writable`.")
        return Failure(failure.kind, self._masker.mask(failure.text))
