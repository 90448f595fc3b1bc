"""Running a job's checks and its score, on what they may see and nothing else."""

import math
from collections.abc import Sequence
from contextlib import suppress

from eventplan.actors.rooms import Room, Rooms, bringing
from eventplan.actors.running import how_it_ended, shell
from eventplan.actors.sight import View
from eventplan.actors.warming import WarmBuild, build_name
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.news import Ended
from eventplan.domain.wording import some
from eventplan.sandbox.environments.layers import Layer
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
        if failure:
            self._ended.failure = _as_a_verdict(failure)
            return
        lines = [*self._job.spec.checks, *filter(None, [self._job.spec.score])]
        # Each round borrows less than the one before.
        while changed := self._try(View(self._job, self._rooms.sandboxes, self._tree, prepared, lines), outputs):
            self._commands.say(f"[eventplan] {some(changed)} changed meanwhile, so this runs again without it.")

    def _try(self, view: View, outputs: Sequence[Layer]) -> list[str]:
        """Returns what makes the outcome void."""
        ended = self._ended
        ended.failure = None
        kept = [*self._job.kept, *filter(None, [ended.kept])]
        view.hide_around([path for one in kept for path in one.paths])
        with self._rooms.within(view, outputs, kept, build_name(self._job, view.project)) as room:
            ended.sight = room.sight(view)
            if room.failure:
                ended.failure = _as_a_verdict(room.failure)
                return []
            if self._tree == self._job.start or room.inferred:
                self._commands.begin()
            build = WarmBuild(self._job, self._rooms.sandboxes.trees, self._tree, room.held.project, room.layers)
            with build.lent(room.env, self._commands.stopper):
                self.run_in(room)
        if ended.failure and ended.failure.kind is FailureKind.CHECK:
            ended.failure = room.explained(view, ended.failure)
        if self._commands.stopper.requested:
            return []
        return view.was_disturbed(room.layers, room.lending.borrowed)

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
