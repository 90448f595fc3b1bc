"""One attempt in a sandbox: run its command, call or agent; read back what it wrote; run its own checks."""

import json
import math
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from eventplan.actors.job import Job
from eventplan.actors.keeping import kept_layer, take_kept
from eventplan.actors.masking import Masker
from eventplan.actors.preparing import Preparer
from eventplan.actors.variables import environment_for, lay_out, lay_out_assets
from eventplan.domain.candidates import Revision, display_path
from eventplan.domain.commands import Began, Ended, Reported
from eventplan.domain.errors import ConfigurationError, SandboxError, ValidationError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import BlobId, Record, TreeId
from eventplan.domain.patterns import forbidden
from eventplan.domain.secrets import TOKEN_VARIABLES
from eventplan.domain.wording import some
from eventplan.domain.work import CallFunction, Confinement, PromptAgent, RunCommand
from eventplan.plan.schema import MAX_FILE_BYTES
from eventplan.sandbox.layers import Layer
from eventplan.sandbox.processes import Command, Exit, Stopper
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.store.output import read_tail

# An execute actor: it writes in a folder, and returns its tool calls.
Act = Callable[[Path], list[Record]]
_HERE = Path(__file__).parent
FIXER_RUNS = 3
_CANNOT_RUN = {126: "the command cannot be executed", 127: "command not found"}


def shell(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


def _how_it_ended(code: int) -> str:
    return f"exit code {code}" if code >= 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"


class AttemptRun:
    def __init__(
        self,
        job: Job,
        sandboxes: Sandboxes,
        on_output: Callable[[bytes], object],
        tell: Callable[[Began | Reported], object],
        stopper: Stopper,
        act: Act | None = None,
    ) -> None:
        self._job, self._sandboxes, self._on_output, self._tell, self._stopper = (
            job,
            sandboxes,
            on_output,
            tell,
            stopper,
        )
        self._env = environment_for(job.env, job.secrets)
        # A token that it is not given may still reach it in another variable, or in a file.
        tokens = [os.environ[name].strip() for name in TOKEN_VARIABLES if name in os.environ]
        self._masker = Masker([*tokens, *(self._env.get(name, "") for name in (*job.secrets, *job.masked))])
        self._act = act
        self._noted: Failure | None = None
        # A mount that the command said it could not remove.
        self._busy: str | None = None
        self._last_printed, self._denied = b"", False
        self._holds = ExitStack()
        self._preparer = Preparer(job, sandboxes, self._holds, stopper, self._set_up, self._prepare)
        self._kept: list[Layer] = []
        self._large: set[str] = set()

    @contextmanager
    def ready(self) -> Iterator[tuple[SandboxSet, dict[str, str]]]:
        """The job's sandboxes with all in place, and the environment of its commands."""
        job, trees = self._job, self._sandboxes.trees
        with self._holds, self._sandboxes.take(job.start, self._set_up) as held:
            port = self._holds.enter_context(self._sandboxes.ports.lend())
            self._env = self._env | lay_out(job, trees, held) | {"EVENTPLAN_PORT": str(port)}
            self._kept = [kept_layer(trees, held, job.kept)] if job.kept else []
            self._unprepared = self._bring_in_line(held, job.start)
            yield held, self._env

    def _bring_in_line(self, held: SandboxSet, tree: TreeId) -> Failure | None:
        """Give the sandbox the ignored files that go with a tree."""
        if not (self._job.prepare or self._kept):
            return None
        try:
            layers, failure = self._preparer.layers(tree)
            held.project.show([*layers, *self._kept], self._sandboxes.trees.split(tree, None))
        except OSError as error:
            raise SandboxError(f"cannot bring prepared or kept files into a sandbox: {error}") from error
        self._large = {path for layer in (*layers, *self._kept) for path in layer.large}
        return failure

    def _prepare(self, held: SandboxSet, line: str) -> Failure | None:
        self._tell(Began(self._job.key))
        self._printed(os.fsencode(f"[prepare] {line}\n"))
        command, secrets = self._installing(line), {n: self._env[n] for n in self._job.secrets if n in self._env}
        assets = lay_out_assets(self._job, self._sandboxes.trees, held)
        command.env = environment_for(secrets | self._job.plan_env | assets, self._job.secrets)
        code, error = held.run(command)
        why = f"`prepare` failed: `{line}` ended with {_how_it_ended(code)}"
        return error or Failure.because(FailureKind.COMMAND, why) if code or self._stopper.requested else None

    def perform(self) -> Ended:
        job = self._job
        ended = Ended(job.key)
        try:
            with self.ready() as (held, _):
                if not self._stopper.requested:
                    self._work(held, ended)
        except (ConfigurationError, SandboxError, ValidationError) as error:
            ended.failure, ended.tree = Failure.of(error), None
        # The runner knows if it asked for this. If it did not, someone else cancelled the task on a cluster.
        ended.lost = self._stopper.requested
        if rest := self._masker.finish():
            self._on_output(rest)
        if ended.failure and self._busy:
            ended.failure = ended.failure.with_hint(
                f"{self._busy} is ignored and large, so it is mounted into the sandbox, and cannot be removed or "
                f"renamed there. Empty it instead, as `find {shlex.quote(self._busy)} -mindepth 1 -delete` does."
            )
        if ended.failure and job.spec.agent and job.confinement.loopback:
            ended.failure = ended.failure.with_hint('to let an agent reach its model, give it `network = "host"`.')
        elif ended.failure and self._denied and job.confinement.writable is not None:
            ended.failure = ended.failure.with_hint("if it was refused a folder that it needs, add that to `writable`.")
        if ended.failure:
            ended.failure = Failure(ended.failure.kind, self._masker.mask(ended.failure.text))
        return ended

    def _set_up(self, held: SandboxSet, line: str) -> None:
        # `setup` gets a timeout of its own: the attempt's starts afresh after it.
        self._tell(Began(self._job.key))
        code, error = held.run(self._installing(line))
        if code:
            raise SandboxError(f"`setup` failed: {error.text if error else _how_it_ended(code)}")

    def _work(self, held: SandboxSet, ended: Ended) -> None:
        job, trees = self._job, self._sandboxes.trees
        spawn = held.outbox / "spawn.toml"
        ended.tree = job.start
        if job.spec.actor:
            return self._call_actor(held, ended)
        if self._unprepared and not job.mends:
            ended.failure = self._unprepared
            return
        self._tell(Began(job.key))
        if command := self._main_command(held, spawn):
            ended.failure, ended.tree = self._run_main(held, command)
            if job.spec.inputs is not None:
                ended.rewritten = held.rewritten(job.tree, ended.tree)
        if ended.failure is None and (job.protect or job.spec.writes):
            ended.failure = forbidden(trees.diff(job.tree, ended.tree), job.protect, job.spec.writes)
        if ended.failure is None and job.spec.keep:
            result = Revision(job.tree, ended.tree)
            ended.kept = take_kept(
                trees,
                held,
                job.spec.keep,
                result,
                lambda argv: held.run(replace(self._command(argv), confinement=Confinement())),
            )
        if job.spec.checks and ended.failure is None:
            ended.failure = self._check(held, ended.tree)
        if job.spec.score and ended.failure is None:
            ended.score, ended.failure = self._score(held, job.spec.score)
        caveats = held.caveats(job.tree, self._preparer.covers) if job.spec.checks else []
        if job.spec.keep and not (ended.kept or ended.failure):
            caveats.append(f"A subplan left no ignored file at what its `keep` names: {', '.join(job.spec.keep)}.")
        ended.warnings = tuple(dict.fromkeys([*caveats, *self._preparer.warnings]))
        if ended.failure is None and spawn.is_file():
            with spawn.open("rb") as file:
                ended.spawn = BlobId(trees.objects.put("blob", file.read(MAX_FILE_BYTES + 1)))

    def _check(self, held: SandboxSet, tree: TreeId) -> Failure | None:
        job, failure = self._job, self._unprepared
        if tree != job.start:
            held.list_changed(tree)
            failure = self._bring_in_line(held, tree)
        if failure:
            return Failure.because(FailureKind.CHECK, failure.message) if failure.is_conclusive else failure
        for check in job.spec.checks:
            code, failure = held.run(self._command(shell(check), job.spec.cwd))
            if code:
                return failure or Failure.because(FailureKind.CHECK, f"`{check}` failed with {_how_it_ended(code)}")
        return None

    def _score(self, held: SandboxSet, line: str) -> tuple[float | None, Failure | None]:
        # Apart from stderr, where a warning may well come last.
        file = held.outbox / "score"
        code, failure = held.run(self._command([*shell('/bin/sh -c "$0" > "$1"'), line, str(file)], self._job.spec.cwd))
        printed = b""
        if file.is_file():
            with file.open("rb") as reader:
                self._printed(printed := read_tail(reader, 10_000))
        if code:
            return None, failure or Failure.because(FailureKind.CHECK, f"`{line}` failed with {_how_it_ended(code)}")
        last = printed.decode(errors="replace").strip().rpartition("\n")[2]
        with suppress(ValueError):
            if math.isfinite(score := float(last)):
                return score, None
        return None, Failure.because(FailureKind.CHECK, f"the last line of `{line}` is not a number: {last[:80]!r}")

    def _run_main(self, held: SandboxSet, command: Command) -> tuple[Failure | None, TreeId]:
        spec, tree = self._job.spec, self._job.start
        for _ in range(FIXER_RUNS if spec.fixer else 1):
            failure, before, tree = self._failure(held.run(command)), tree, held.capture()
            if not failure or failure.kind is not FailureKind.COMMAND or tree == before or self._stopper.requested:
                break
        if failure and failure.kind is FailureKind.COMMAND and tree != self._job.start:
            paths = some(list(map(display_path, self._sandboxes.trees.diff(self._job.start, tree))))
            advice = " If its exit code only means that it fixed something, give the subplan `fixer = true`."
            if spec.fixer:
                advice = (
                    f" It was still changing files in run {FIXER_RUNS}."
                    if tree != before
                    else " The rest needs a hand."
                )
            failure = failure.with_hint(f"it changed {paths}.{advice}")
        return failure, tree

    def _call_actor(self, held: SandboxSet, ended: Ended) -> None:
        assert self._act is not None
        if held.project.blueprint.strategy == "overlay":
            raise ValidationError("an execute actor cannot work in an overlay", 'use sandbox = "auto".')
        held.project.enter()
        try:
            ended.tool_calls = self._act(held.project.path)
        except Exception as error:
            ended.failure = Failure.of(error)
        ended.tree = held.capture()

    def _main_command(self, held: SandboxSet, spawn: Path) -> Command | None:
        root, work = str(held.project.seen_at), self._job.spec.work
        match work:
            case RunCommand(line):
                argv = shell(line) if isinstance(line, str) else line
            case CallFunction(target):
                (request := held.scratch / "call.json").write_text(json.dumps([target, self._job.spec.args, root]))
                argv = [sys.executable, "-B", "-P", "-u", str(_HERE / "call_main.py"), str(request)]
            case PromptAgent():
                roots = [root, str(spawn), *held.locations.values(), *filter(None, [self._env.get("EVENTPLAN_ASSETS")])]
                request = held.scratch / "agent.json"
                request.write_text(json.dumps(work._asdict() | {"prompt": self._job.prompt, "roots": roots}))
                argv = [sys.executable, "-B", "-P", str(_HERE / "agent_main.py"), str(request)]
            case _:
                return None
        command = self._command(argv, self._job.spec.cwd)
        command.env = command.env | {"EVENTPLAN_SPAWN": str(spawn)}
        command.on_note = None if isinstance(work, RunCommand) else self._note
        command.stops_own_children = isinstance(work, PromptAgent)
        return command

    def _command(self, argv: list[str], cwd: str | None = None) -> Command:
        return Command(
            argv, self._env, cwd or ".", self._printed, stopper=self._stopper, confinement=self._job.confinement
        )

    def _installing(self, line: str) -> Command:
        """What installs things needs the network."""
        return replace(self._command(shell(line)), confinement=self._job.confinement._replace(loopback=False))

    def _printed(self, data: bytes) -> None:
        self._on_output(self._masker.feed(data))
        recent, self._last_printed = self._last_printed + data, data[-500:]
        self._denied = self._denied or b"ermission denied" in recent or b"EACCES" in recent
        if b"resource busy" in recent:
            mounted = [*self._large, *(path for blueprint in self._sandboxes.blueprints for path in blueprint.mounted)]
            self._busy = next((path for path in mounted if os.fsencode(os.path.basename(path)) in recent), self._busy)

    def _note(self, note: Record) -> None:
        if not isinstance(note, dict) or "kind" not in note:
            return
        if (kind := note.pop("kind")) == "error":
            self._noted = Failure.raised(note["types"], note["message"])
        elif self._job.spec.agent:
            self._tell(Reported(self._job.key, kind, self._masker.mask(note)))

    def _failure(self, outcome: Exit) -> Failure | None:
        code = outcome.code
        if code and (outcome.failure or self._noted):
            return outcome.failure or self._noted
        if code in (self._job.spec.ok_exit_codes or (0,)):
            return None
        if code in _CANNOT_RUN:
            return Failure.because(FailureKind.CONFIGURATION, f"exit code {code} ({_CANNOT_RUN[code]})")
        return Failure.because(FailureKind.COMMAND, _how_it_ended(code))
