"""One attempt in a sandbox: run its command, call or agent; read back what it wrote; have it checked."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from eventplan.actors.checking import Checker
from eventplan.actors.job import Job
from eventplan.actors.judging import lack_of_evidence, verdict_in
from eventplan.actors.keeping import ignored_in, set_aside, take_kept
from eventplan.actors.lending import Purpose
from eventplan.actors.outputs import read_outputs
from eventplan.actors.prompt import with_files_named
from eventplan.actors.rooms import Room, Rooms, bringing
from eventplan.actors.running import Commands, how_it_ended, shell
from eventplan.actors.sight import View
from eventplan.domain.candidates import Revision, display_path
from eventplan.domain.errors import ConfigurationError, SandboxError, ValidationError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import BlobId, Record, TreeId
from eventplan.domain.news import Began, Ended, Reported
from eventplan.domain.patterns import forbidden
from eventplan.domain.wording import some
from eventplan.domain.work import CallFunction, Confinement, OnlyChecks, PromptAgent, RunCommand, describe_work
from eventplan.plan.schema import MAX_FILE_BYTES
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.running.processes import Command, Exit, Stopper
from eventplan.sandbox.salvage import salvageable
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet
from eventplan.toolchains.projects import prepare_table

_HERE = Path(__file__).parent
FIXER_RUNS = 3
_OUTPUT = "output"
_CANNOT_RUN = {126: "the command cannot be executed", 127: "command not found"}


class AttemptRun:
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
        self._stopper = stopper
        self._commands = Commands(job, sandboxes, on_output, tell, stopper)
        self._rooms = Rooms(job, sandboxes, self._commands)
        # A build that is kept for the checks sees no more than they may.
        self._view: View | None = None

    @contextmanager
    def _room(self) -> Iterator[Room]:
        job = self._job
        with bringing():
            layers, failure = self._rooms.preparer.layers(job.prepare, job.start)
        with ExitStack() as stack:
            if job.spec.keep:
                self._view = View(job, self._sandboxes, job.start, layers, [describe_work(job.spec.work)])
                self._view.hide_outputs(job.spec.keep)
                room = stack.enter_context(self._rooms.within(self._view, [], job.kept))
            else:
                held = stack.enter_context(self._sandboxes.take(job.start, self._commands.set_up))
                room = self._rooms.furnish(held, job.start, layers, job.kept, Purpose.WORK)
            room.failure = failure or room.failure
            yield room

    @contextmanager
    def ready(self) -> Iterator[tuple[SandboxSet, dict[str, str]]]:
        """The job's sandboxes with all in place, and the environment of its commands."""
        with self._rooms.holds, self._room() as room:
            yield room.held, room.env

    def perform(self) -> Ended:
        ended = Ended(self._job.key, tree=self._job.start)
        try:
            with self._rooms.holds:
                self._perform(ended)
        except (ConfigurationError, SandboxError, ValidationError) as error:
            ended.failure = Failure.of(error)
            ended.tree = None
        # The runner knows if it asked for this. If it did not, someone else cancelled the task on a cluster.
        ended.lost = self._stopper.requested
        ended.failure = self._commands.finish(ended.failure)
        ended.question = self._commands.question
        ended.spawn = None if ended.failure else ended.spawn
        return ended

    def _perform(self, ended: Ended) -> None:
        spec = self._job.spec
        outputs = list[Layer]()
        is_judged = bool(spec.checks or spec.score)
        if spec.keep or not isinstance(spec.work, OnlyChecks):
            with self._room() as room:
                if self._stopper.requested:
                    ended.tree = None
                    return
                in_place = self._has_nothing_to_tune(room)
                before = ignored_in(room.held.project) if is_judged and not in_place else set()
                self._work(room, ended)
                is_judged = is_judged and not (ended.failure or self._stopper.requested)
                if is_judged and in_place:
                    room.held.list_changed(ended.tree or self._job.start)
                    return Checker(self._rooms, ended, ended.tree or self._job.start).run_in(room)
                if is_judged:
                    outputs = set_aside(room.held.project, before, self._sandboxes, self._rooms.holds, self._job.clean)
        if is_judged:
            Checker(self._rooms, ended, ended.tree or self._job.start).check(outputs)
        self._warn(ended)

    def _has_nothing_to_tune(self, room: Room) -> bool:
        """Its checks can then run where it did, which spares taking another sandbox."""
        given = (
            one.folders or one.loose or one.installs or one.setup or one.caveats or one.tooling.crates
            for one in self._sandboxes.blueprints
        )
        return not (room.layers or self._job.clean or self._job.spec.keep or any(given))

    def _warn(self, ended: Ended) -> None:
        spec = self._job.spec
        warnings = [text for one in self._sandboxes.blueprints for text in one.caveats if spec.checks]
        if spec.keep and not (ended.kept or ended.failure):
            warnings.append(f"A subplan left no ignored file at what its `keep` names: {', '.join(spec.keep)}.")
        ended.warnings = tuple(dict.fromkeys([*warnings, *self._rooms.preparer.warnings]))

    def _work(self, room: Room, ended: Ended) -> None:
        job = self._job
        trees = self._sandboxes.trees
        held = room.held
        spawn = held.outbox / "spawn.toml"
        tree = job.start
        if room.failure and not job.mends:
            ended.failure = room.failure
            return
        self._commands.begin()
        if command := self._main_command(room, spawn):
            with self._salvageable(held):
                ended.failure, tree = self._run_main(held, command)
            ended.tree = tree
            if job.reviews:
                ended.failure = ended.failure or verdict_in(self._commands.words)
                return
            self._read_values(held, ended)
            if ended.failure:
                ended.failure = self._explained(room, ended.failure)
            if job.spec.inputs is not None:
                ended.rewritten = held.rewritten(job.tree, tree)
        if ended.failure is None and (job.protect or job.spec.writes):
            ended.failure = forbidden(trees.diff(job.tree, tree), job.protect, job.spec.writes)
        if ended.failure is None and job.spec.keep:

            def run(argv: list[str]) -> Exit:
                return held.run(replace(self._commands.command(argv, room.env), confinement=Confinement()))

            ended.kept = take_kept(trees, held, job.spec.keep, Revision(job.tree, tree), run)
        if ended.failure is None and spawn.is_file():
            with spawn.open("rb") as file:
                if (raw := file.read(MAX_FILE_BYTES + 1)).strip():
                    ended.spawn = BlobId(trees.objects.put("blob", raw))
        if ended.failure is None and job.must_change:
            ended.failure = lack_of_evidence(job, ended, self._commands.words)

    def _salvageable(self, held: SandboxSet) -> AbstractContextManager[None]:
        job = self._job
        if job.spec.agent and job.key.is_attempt and not job.reviews:
            return salvageable(held.project, self._sandboxes.marker, job.key, job.start)
        return nullcontext()

    def _read_values(self, held: SandboxSet, ended: Ended) -> None:
        try:
            ended.values = read_outputs(held.outbox / _OUTPUT, self._job.spec.outputs)
        except ValidationError as error:
            ended.failure = ended.failure or Failure.of(error)

    def _explained(self, room: Room, failure: Failure) -> Failure:
        if self._view:
            return room.explained(self._view, failure)
        job = self._job
        if job.clean or room.held.project.blueprint.namespace:
            return failure
        # A subplan gets no install that the plan does not ask for, as it may be there to change just that.
        view = View(job, self._sandboxes, job.start, [], [describe_work(job.spec.work)])
        if tables := [prepare_table(one.step) for one in view.inferred if not one.needed]:
            return failure.with_hint("it did not see your dependencies. If it needs them, add:\n" + "\n".join(tables))
        return failure

    def _run_main(self, held: SandboxSet, command: Command) -> tuple[Failure | None, TreeId]:
        spec = self._job.spec
        tree = self._job.start
        for _ in range(FIXER_RUNS if spec.fixer else 1):
            if spec.fixer:  # or a list would have its items once for each run
                (held.outbox / _OUTPUT).unlink(missing_ok=True)
            failure = self._failure(held.run(command))
            before = tree
            tree = held.capture()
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

    def _main_command(self, room: Room, spawn: Path) -> Command | None:
        held = room.held
        root = str(held.project.seen_at)
        spec = self._job.spec
        work = spec.work
        files = {"EVENTPLAN_SPAWN": str(spawn), "EVENTPLAN_OUTPUT": str(held.outbox / _OUTPUT)}
        match work:
            case RunCommand(line):
                argv = list(map(room.lending.in_commands, shell(line) if isinstance(line, str) else line))
            case CallFunction(target):
                (request := held.scratch / "call.json").write_text(json.dumps([target, spec.args, root, spec.outputs]))
                argv = [sys.executable, "-B", "-P", "-u", str(_HERE / "call_main.py"), str(request)]
            case PromptAgent():
                request = held.scratch / "agent.json"
                request.write_text(json.dumps(self._agents_request(work, room, files)))
                argv = [sys.executable, "-B", "-P", str(_HERE / "agents/main.py"), str(request)]
            case _:
                return None
        command = self._commands.command(argv, room.env, spec.cwd)
        command.env = command.env | files
        command.on_note = None if isinstance(work, RunCommand) else self._commands.note
        command.stops_own_children = isinstance(work, PromptAgent)
        return command

    def _agents_request(self, work: PromptAgent, room: Room, files: dict[str, str]) -> Record:
        held = room.held
        briefing = self._job.briefing
        given = (room.env.get(f"EVENTPLAN_{name}") for name in ("ASSETS", "FEEDBACK", "DIFF", "REVIEW"))
        return {
            **work._asdict(),
            **briefing._asdict(),
            "earlier": briefing.earlier and briefing.earlier._asdict(),
            "prompt": with_files_named(self._job.prompt or "", room.env | files),
            "roots": [str(held.project.seen_at), *files.values(), *held.locations.values(), *filter(None, given)],
        }

    def _failure(self, outcome: Exit) -> Failure | None:
        code = outcome.code
        failure = outcome.failure or self._commands.noted
        if code and failure:
            return failure
        if code in (self._job.spec.ok_exit_codes or (0,)):
            return None
        if code in _CANNOT_RUN:
            return Failure.because(FailureKind.CONFIGURATION, f"exit code {code} ({_CANNOT_RUN[code]})")
        return Failure.because(FailureKind.COMMAND, how_it_ended(code))
