"""A job's sandboxes with all in place: its layers, its files, its port and its variables."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from eventplan.actors.accounting import hints_for, sight_of
from eventplan.actors.job import Job
from eventplan.actors.keeping import kept_layer
from eventplan.actors.lending import Lending, Purpose
from eventplan.actors.preparing import Preparer
from eventplan.actors.running import Commands
from eventplan.actors.sight import NEEDS_NONE, View
from eventplan.actors.variables import lay_out
from eventplan.domain.candidates import Kept
from eventplan.domain.errors import SandboxError
from eventplan.domain.failure import Failure, FailureKind
from eventplan.domain.ids import TreeId
from eventplan.domain.sight import Sight
from eventplan.sandbox.environments.layers import Layer
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet


@dataclass
class Room:
    held: SandboxSet
    env: dict[str, str]
    lending: Lending
    layers: list[Layer]
    # Why it is not as it should be, and the install steps that the plan lacks and that were run for it.
    failure: Failure | None = None
    inferred: list[str] = field(default_factory=list)

    def sight(self, view: View) -> Sight:
        return sight_of(view, self.layers, self.lending.borrowed, self.inferred)

    def explained(self, view: View, failure: Failure) -> Failure:
        for hint in hints_for(view, self.layers, self.sight(view)):
            failure = failure.with_hint(hint)
        return failure


@contextmanager
def bringing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"cannot bring prepared or kept files into a sandbox: {error}") from error


class Rooms:
    """What one job takes from the machine is held until `holds` is closed."""

    def __init__(self, job: Job, sandboxes: Sandboxes, commands: Commands) -> None:
        self.job = job
        self.sandboxes = sandboxes
        self.commands = commands
        self.holds = ExitStack()
        self.preparer = Preparer(job, sandboxes, self.holds, commands)

    @cached_property
    def _port(self) -> int:
        return self.holds.enter_context(self.sandboxes.ports.lend())

    @contextmanager
    def within(self, view: View, outputs: Sequence[Layer], kept: Sequence[Kept], build: str = "") -> Iterator[Room]:
        """With no more than the view allows. `outputs` are the ignored files that the subplan made."""
        installed, inferred, failure = self._install(view)
        head = self.job.start if view.tree != self.job.start else None
        with view.sandboxes.take(view.tree, self.commands.set_up, head, build) as held:
            layers = [*outputs, *view.prepared, *installed]
            room = self.furnish(held, view.tree, layers, kept, Purpose.CHECK, view.hidden)
            room.failure = failure
            room.inferred = inferred
            if view.sets_up_again and view.project.setup and not failure:
                self._set_up_again(room, view.project.setup)
            yield room

    def _set_up_again(self, room: Room, line: str) -> None:
        self.commands.say(f"[setup] {line}")
        room.inferred.append(line)
        if why := self.commands.try_to_set_up(room.held, line):
            room.failure = Failure.because(FailureKind.CHECK, why)

    def _install(self, view: View) -> tuple[list[Layer], list[str], Failure | None]:
        """The layers of the steps that the plan lacks, and those steps."""
        layers: list[Layer] = []
        lines: list[str] = []
        if view.refusal:
            self.commands.say(view.refusal.message)
            return layers, lines, view.refusal
        for step, why, needed in view.inferred:
            self.commands.say(f"[eventplan] As {why}, this gets what `{step.run}` installs.")
            with bringing():
                made, failure = self.preparer.layers([step], view.tree, set_up=False)
            if failure is None:
                layers += made
                lines.append(step.run)
            elif needed or not failure.is_conclusive:
                hint = f"eventplan chose that step, as {why}. To use another, add a [[prepare]] step. {NEEDS_NONE}"
                return layers, [*lines, step.run], failure.with_hint(hint)
        return layers, lines, None

    def furnish(
        self,
        held: SandboxSet,
        tree: TreeId,
        layers: Sequence[Layer],
        kept: Sequence[Kept],
        purpose: Purpose,
        hidden: Collection[str] = (),
    ) -> Room:
        job = self.job
        trees = self.sandboxes.trees
        with bringing():
            shown = [*layers, kept_layer(trees, held, kept)] if kept else list(layers)
            if shown:
                held.project.show(shown, trees.split(tree, None))
            lending = Lending(held, purpose, hidden, shown)
        self.commands.mounted |= {path for layer in shown for path in layer.large}
        own = job.variables | lay_out(job, trees, held) | {"EVENTPLAN_PORT": str(self._port)}
        return Room(held, lending.variables(self.commands.inherited, own), lending, shown)
