"""Running a job's checks and its score, on what they may see and nothing else."""

import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from eventplan.actors.lending import Purpose
from eventplan.actors.rooms import Room, Rooms, bringing
from eventplan.actors.running import how_it_ended, shell
from eventplan.actors.sight import NEEDS_NONE, View
from eventplan.domain.commands import Ended
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.wording import some
from eventplan.sandbox.layers import Layer
from eventplan.store.output import read_tail


def _as_a_verdict(failure: Failure) -> Failure:
    return Failure.because(FailureKind.CHECK, failure.message) if failure.is_conclusive else failure


class Checker:
    def __init__(self, rooms: Rooms, ended: Ended, tree: TreeId) -> None:
        self._rooms = rooms
        self._job = rooms.job
        self._commands = rooms.commands
        self._ended = ended
        self._tree = tree

    def check(self, outputs: Sequence[Layer] = ()) -> None:
        """In sandboxes of their own. `outputs` are the ignored files that the subplan made."""
        with bringing():
            prepared, failure = self._rooms.preparer.layers(self._job.prepare, self._tree)
        self._ended.failure = failure and _as_a_verdict(failure)
        # Each round borrows less than the one before.
        while not failure and (
            changed := self._try(View(self._job, self._rooms.sandboxes, self._tree, prepared), outputs)
        ):
            self._commands.say(f"[eventplan] Your {some(changed)} changed meanwhile, so this runs again without it.")

    def _try(self, view: View, outputs: Sequence[Layer]) -> list[str]:
        """Returns what makes the outcome void."""
        job = self._job
        ended = self._ended
        commands = self._commands
        installed, inferred, ended.failure = self._install(view)
        if ended.failure:
            return []
        layers = [*outputs, *view.prepared, *installed]
        kept = [*job.kept, *filter(None, [ended.kept])]
        head = job.start if self._tree != job.start else None
        with view.sandboxes.take(self._tree, commands.set_up, head) as held:
            room = self._rooms.furnish(held, self._tree, layers, kept, Purpose.CHECK, view.hidden)
            if view.sets_up_again and (line := view.whole.blueprints[0].setup):
                commands.say(f"[setup] {line}")
                inferred.append(line)
                if why := commands.try_to_set_up(held, line):
                    ended.failure = Failure.because(FailureKind.CHECK, why)
                    return []
            if self._tree == job.start or inferred:
                commands.begin()
            self.run_in(room)
        pythons = room.lending.borrowed
        ended.sight = view.sight(room.layers, pythons, inferred)
        if ended.failure and ended.failure.kind is FailureKind.CHECK and (hint := view.hint(room.layers, ended.sight)):
            ended.failure = ended.failure.with_hint(hint)
        return [] if commands.stopper.requested else view.was_disturbed(room.layers, pythons)

    def _install(self, view: View) -> tuple[list[Layer], list[str], Failure | None]:
        """The layers of the steps that the plan lacks, and those steps."""
        layers = list[Layer]()
        lines = list[str]()
        if view.refusal:
            self._commands.say(view.refusal.message)
            return layers, lines, view.refusal
        for one in view.inferred:
            self._commands.say(f"[eventplan] As {one.why}, this check gets what `{one.step.run}` installs.")
            with bringing():
                made, failure = self._rooms.preparer.layers([one.step], self._tree, set_up=False)
            if failure and (one.needed or not failure.is_conclusive):
                self._ended.sight = replace(view.sight(layers, [], lines), inferred=[*lines, one.step.run])
                hint = f"eventplan chose that step, as {one.why}. To use another, add a [[prepare]] step. {NEEDS_NONE}"
                return layers, lines, _as_a_verdict(failure).with_hint(hint)
            layers += made
            lines += [one.step.run] * (not failure)
        return layers, lines, None

    def run_in(self, room: Room) -> None:
        spec = self._job.spec
        ended = self._ended
        for check in spec.checks:
            if failure := self._run(room, shell(room.lending.in_commands(check)), check):
                ended.failure = failure
                return
        if spec.score:
            ended.score, ended.failure = self._score(room, spec.score)

    def _run(self, room: Room, argv: list[str], line: str) -> Failure | None:
        code, failure = room.held.run(self._commands.command(argv, room.env, self._job.spec.cwd))
        return (
            failure or Failure.because(FailureKind.CHECK, f"`{line}` failed with {how_it_ended(code)}")
            if code
            else None
        )

    def _score(self, room: Room, line: str) -> tuple[float | None, Failure | None]:
        # Apart from stderr, where a warning may well come last.
        file = room.held.outbox / "score"
        printed = b""
        failure = self._run(room, [*shell('/bin/sh -c "$0" > "$1"'), room.lending.in_commands(line), str(file)], line)
        if file.is_file():
            with file.open("rb") as reader:
                self._commands.printed(printed := read_tail(reader, 10_000))
        if failure:
            return None, failure
        last = printed.decode(errors="replace").strip().rpartition("\n")[2]
        with suppress(ValueError):
            if math.isfinite(score := float(last)):
                return score, None
        return None, Failure.because(FailureKind.CHECK, f"the last line of `{line}` is not a number: {last[:80]!r}")
