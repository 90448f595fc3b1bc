"""All that a worker needs in order to perform one attempt."""

from collections.abc import Collection
from dataclasses import dataclass, field

from eventplan.domain.candidates import Kept
from eventplan.domain.ids import JobKey, TreeId
from eventplan.domain.work import Confinement, PrepareStep, Spec


@dataclass(slots=True)
class Job:
    key: JobKey
    tree: TreeId
    spec: Spec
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
    assets: TreeId | None = None
    prepare: list[PrepareStep] = field(default_factory=list)
    # Whether the plan has `prepare`, if only an empty one. Its checks then borrow none of the user's folders.
    clean: bool = False
    # What `prepare` gets: nothing that one subplan has and another lacks.
    plan_env: dict[str, str] = field(default_factory=dict)
    plan_secrets: list[str] = field(default_factory=list)
    kept: tuple[Kept, ...] = ()
    confinement: Confinement = field(default_factory=Confinement)
    # It may be there to mend what makes `prepare` fail, and so starts even then.
    mends: bool = False

    @property
    def trees(self) -> list[TreeId]:
        """All that a worker must have."""
        return [self.tree, self.start, *filter(None, [self.assets]), *(one.tree for one in self.kept)]

    @property
    def start(self) -> TreeId:
        """The tree that the sandbox is filled with."""
        return self.continue_from or self.tree
