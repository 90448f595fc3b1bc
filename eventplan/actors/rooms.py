"""A job's sandboxes with all in place: its layers, its files, its port and its variables."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from eventplan.actors.job import Job
from eventplan.actors.keeping import kept_layer
from eventplan.actors.lending import Lending, Purpose
from eventplan.actors.preparing import Preparer
from eventplan.actors.running import Commands
from eventplan.actors.variables import lay_out
from eventplan.domain.candidates import Kept
from eventplan.domain.errors import SandboxError
from eventplan.domain.ids import TreeId
from eventplan.sandbox.layers import Layer
from eventplan.sandbox.sandboxes import Sandboxes, SandboxSet


@dataclass
class Room:
    held: SandboxSet
    env: dict[str, str]
    lending: Lending
    layers: list[Layer]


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
        own = job.env | lay_out(job, trees, held) | {"EVENTPLAN_PORT": str(self._port)}
        return Room(held, lending.variables(self.commands.inherited, own), lending, shown)
