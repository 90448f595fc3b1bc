"""All that a job can see, whatever its kind."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from eventplan.domain.candidates import Kept
from eventplan.domain.ids import BlobId, JobKey, Record, TreeId
from eventplan.domain.surroundings import Surroundings
from eventplan.domain.work import Confinement, PrepareStep, Spec

# These name a run, or hide part of its output. They are all that two jobs may differ in, and still share a result.
LABELS = "key", "labels", "masked", "briefing", "prelude"


class Earlier(NamedTuple):
    """A session to carry on, and what its agent counts as spent in it."""

    session: str
    place: str
    cost: float
    tokens: int


class Briefing(NamedTuple):
    """What one run of an agent is told beside its prompt. `replies` are its questions, with a person's answers."""

    earlier: Earlier | None = None
    budget: float | None = None
    replies: tuple[tuple[str, str], ...] = ()
    may_ask: bool = False


@dataclass(slots=True)
class Job:
    key: JobKey
    tree: TreeId
    spec: Spec
    around: Surroundings
    # Variables that tell one run of it from another: the plan's id, the attempt's number, a trace.
    labels: dict[str, str] = field(default_factory=dict)
    # On top of the worker's own environment.
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    # Those that any part of the plan names. Every job inherits them, so every job's output is masked.
    masked: Collection[str] = ()
    protect: list[list[str]] = field(default_factory=list)
    prompt: str | None = None
    # What went wrong last time, for EVENTPLAN_FEEDBACK.
    feedback: str | None = None
    # An attempt that mends earlier work starts from here; its result still counts from `tree`.
    continue_from: TreeId | None = None
    prepare: list[PrepareStep] = field(default_factory=list)
    # What `prepare` gets: nothing that one subplan has and another lacks.
    plan_env: dict[str, str] = field(default_factory=dict)
    kept: tuple[Kept, ...] = ()
    confinement: Confinement = field(default_factory=Confinement)
    # It may be there to mend what makes `prepare` fail, and so starts even then.
    mends: bool = False
    # Its agent fails if it changes nothing from this tree, and has no check to show that none was needed.
    must_change: TreeId | None = None
    # It judges what `continue_from` changes in `tree`, and its output goes on from that work's.
    reviews: bool = False
    prelude: BlobId | None = None
    briefing: Briefing = field(default_factory=Briefing)

    @property
    def variables(self) -> dict[str, str]:
        return self.env | self.labels

    @property
    def clean(self) -> bool:
        """Whether the plan has `prepare`, if only an empty one. Its checks then borrow none of the user's folders."""
        return bool(self.around.prepare or self.around.needs_none)

    @property
    def trees(self) -> list[TreeId]:
        """All that a worker must have."""
        return [self.tree, self.start, *filter(None, [self.around.assets]), *(one.tree for one in self.kept)]

    @property
    def start(self) -> TreeId:
        """The tree that the sandbox is filled with."""
        return self.continue_from or self.tree


def inputs_of(job: Job) -> Record:
    """Every field but the labels, so that a new one cannot be forgotten."""
    return {name: getattr(job, name) for name in _INPUTS}


_INPUTS = [one.name for one in fields(Job) if one.name not in LABELS]
