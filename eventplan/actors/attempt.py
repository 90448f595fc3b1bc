"""One attempt in a sandbox: run its command, call or agent; read back what it wrote; run its own checks."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from eventplan.actors.job import Job
from eventplan.actors.masking import Masker
from eventplan.domain.commands import Began, Ended, Reported
from eventplan.domain.errors import SandboxError, ValidationError, describe, failure
from eventplan.domain.patterns import forbidden
from eventplan.domain.state import Record
from eventplan.plan.schema import MAX_FILE_BYTES
from eventplan.sandbox.processes import Command, Exit, Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.vcs.git import clean_environment

_HERE = Path(__file__).parent
_NOT_INHERITED = ("EVENTPLAN_STORE", "EVENTPLAN_ITEM", "EVENTPLAN_SPAWN")
_CANNOT_RUN = {126: "the command cannot be executed", 127: "command not found"}


def shell(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


def environment_for(own: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in clean_environment().items() if name not in _NOT_INHERITED} | own


def _how_it_ended(code: int) -> str:
    return f"exit code {code}" if code > 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"


class AttemptRun:
    def __init__(
        self,
        job: Job,
        sandboxes: Sandboxes,
        on_output: Callable[[bytes], object],
        tell: Callable[[Began | Reported], object],
        stopper: Stopper,
    ) -> None:
        self._job, self._sandboxes, self._on_output, self._tell, self._stopper = (
            job,
            sandboxes,
            on_output,
            tell,
            stopper,
        )
        self._env = environment_for(job.env)
        self._masker = Masker(self._env.get(name, "") for name in job.secrets)
        self._noted_error: str | None = None
        # A mount that the command said it could not remove.
        self._busy: str | None = None
        self._last_printed = b""

    def perform(self) -> Ended:
        job = self._job
        ended = Ended(job.key)
        try:
            with self._sandboxes.take(job.start, self.set_up) as held:
                if not self._stopper.requested:
                    self._tell(Began(job.key))
                    self._work(held, ended)
        except (SandboxError, ValidationError) as error:
            ended.error, ended.tree = describe(error), None
        if rest := self._masker.finish():
            self._on_output(rest)
        if ended.error and self._busy:
            ended.error += (
                f"\nHint: {self._busy} is ignored and large, so it is mounted into the sandbox, and cannot be removed "
                f"or renamed there. Empty it instead, as `find {shlex.quote(self._busy)} -mindepth 1 -delete` does."
            )
        ended.error = self._masker.mask(ended.error)
        return ended

    def set_up(self, held: SandboxSet, line: str) -> None:
        # `setup` gets a timeout of its own: the attempt's starts afresh after it.
        self._tell(Began(self._job.key))
        code, error = held.run(self._command(shell(line)))
        if code:
            raise SandboxError(f"`setup` failed: {error or _how_it_ended(code)}")

    def _work(self, held: SandboxSet, ended: Ended) -> None:
        job, trees = self._job, self._sandboxes.trees
        spawn = held.scratch / "spawn.toml"
        held.scratch.mkdir(exist_ok=True)
        ended.tree = job.tree
        if command := self._actor(held, spawn):
            ended.error = self._failure(held.run(command))
            ended.tree = held.capture()
        if ended.error is None and (job.protect or "writes" in job.spec):
            ended.error = forbidden(trees.diff(job.tree, ended.tree), job.protect, job.spec.get("writes", []))
        if "checks" in job.spec:
            ended.warnings = tuple(held.caveats(job.tree))
        for check in job.spec.get("checks", []):
            if ended.error is None:
                code, error = held.run(self._command(shell(check), job.spec.get("cwd", ".")))
                ended.error = (error or f"CheckError: `{check}` failed with {_how_it_ended(code)}") if code else None
        if ended.error is None and spawn.is_file():
            with spawn.open("rb") as file:
                ended.spawn = trees.objects.put("blob", file.read(MAX_FILE_BYTES + 1))

    def _actor(self, held: SandboxSet, spawn: Path) -> Command | None:
        spec, root = self._job.spec, str(held.project.seen_at)
        if "run" in spec:
            argv = shell(spec["run"]) if isinstance(spec["run"], str) else spec["run"]
        elif "call" in spec:
            argv = [sys.executable, "-B", "-P", "-u", str(_HERE / "call_main.py"), spec["call"], root]
        elif "agent" in spec:
            request = {"name": spec["agent"], "command": spec["command"], "allow": spec["allow"]}
            request |= {"prompt": self._job.prompt, "roots": [root, str(spawn), *held.locations.values()]}
            (held.scratch / "agent.json").write_text(json.dumps(request))
            argv = [sys.executable, "-B", "-P", str(_HERE / "agent_main.py"), str(held.scratch / "agent.json")]
        else:
            return None
        command = self._command(argv, spec.get("cwd", "."))
        command.env = command.env | {"EVENTPLAN_SPAWN": str(spawn)}
        command.on_note = None if "run" in spec else self._note
        command.stops_own_children = "agent" in spec
        return command

    def _command(self, argv: list[str], cwd: str = ".") -> Command:
        return Command(argv, self._env, cwd, self._printed, stopper=self._stopper)

    def _printed(self, data: bytes) -> None:
        self._on_output(self._masker.feed(data))
        recent, self._last_printed = self._last_printed + data, data[-500:]
        if b"resource busy" in recent:
            mounted = (path for blueprint in self._sandboxes.blueprints for path in blueprint.mounted)
            self._busy = next((path for path in mounted if os.fsencode(os.path.basename(path)) in recent), self._busy)

    def _note(self, note: Record) -> None:
        if not isinstance(note, dict) or "kind" not in note:
            return
        if (kind := note.pop("kind")) == "error":
            self._noted_error = failure(note["types"], note["message"])
        elif "agent" in self._job.spec:
            self._tell(Reported(self._job.key, kind, self._masker.mask(note)))

    def _failure(self, outcome: Exit) -> str | None:
        if outcome.code == 0:
            return None
        if error := outcome.error or self._noted_error:
            return error
        if outcome.code in _CANNOT_RUN:
            return f"ConfigurationError: exit code {outcome.code} ({_CANNOT_RUN[outcome.code]})"
        return f"CommandError: {_how_it_ended(outcome.code)}"
