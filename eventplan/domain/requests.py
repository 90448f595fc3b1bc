"""What a user can ask for."""

from collections.abc import Sequence
from enum import StrEnum, auto

from msgspec import Struct

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Revision
from eventplan.domain.ids import Changes, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.work import Definition, Spec


class Request(Struct, frozen=True):
    """Something that a user asks for. Requests are carried out one after another."""


class Create(Request, frozen=True):
    """With `snapshot`, the plan starts from the project as it is, whatever `created` gives as its base."""

    created: ev.PlanCreated
    definitions: list[Definition]
    snapshot: bool
    dropped: tuple[str, ...] = ()
    goal: ev.Goal | None = None
    inherited: Sequence[ev.PullRequestInherited] = ()


class Strategize(Request, frozen=True):
    pass


class QueueExecute(Request, frozen=True):
    pass


class Execute(Request, frozen=True):
    """With `instead`, that one subplan does the work, and the plan's own are dropped."""

    instead: Definition | None = None


class CarryOn(Request, frozen=True):
    """From wherever the plan stands to the end of its execute phase. With `lands`, on to its goal."""

    lands: bool = False


class Retry(Request, frozen=True):
    group: str | None = None


class Respond(Request, frozen=True):
    """With neither `text` nor `rejects`, an approval. `question` keeps it to the subplans that ask just that."""

    subplan: str | None = None
    text: str | None = None
    rejects: bool = False
    question: str | None = None


class SetCaps(Request, frozen=True):
    """None leaves one as it is, and infinity lifts it."""

    cost: float | None = None
    tokens: float | None = None


class Resolve(Request, frozen=True):
    how: ev.Resolving
    take: str | None = None
    # With no prompt yet.
    agent: Spec | None = None
    # A subplan, and its colliding files as the user has already edited them.
    edit: tuple[str, Changes] | None = None
    # As users see them. With none, `take` holds for every file in which that subplan collides.
    paths: tuple[str, ...] = ()


class Drop(Request, frozen=True):
    groups: tuple[str, ...]
    restore: bool = False
    rerun: bool = False


class Amend(Request, frozen=True):
    subplan: str
    how: Amending
    text: str | None = None
    rerun: bool = False
    # Editing that the user has already done.
    edit: Revision | None = None


class Rebase(Request, frozen=True):
    onto: str | None = None
    rerun: bool = False
    # An agent costs money, and would not make what was reviewed again.
    spares_agents: bool = False
    # `onto` is the forge's own commit.
    public: bool = False


class Cancel(Request, frozen=True):
    """It does not wait its turn: whatever is being carried out hears it at once."""

    group: str | None = None
    # It was put to a runner first, which has ended since.
    runner_heard: bool = False


class Deliver(Request, frozen=True):
    branch: str | None = None
    partial: bool = False
    check: bool = True
    squash: bool = False
    signoff: bool = False
    update: bool = False

    @property
    def kind(self) -> ev.DeliveryKind:
        return ev.DeliveryKind.FILES if self.branch is None else ev.DeliveryKind.BRANCH

    def must_check(self, plan: PlanState, landing: TreeId | None) -> bool:
        return self.check and plan.can_be_checked and not plan.is_checked(landing)


class Pushing(StrEnum):
    # Unless the pull request is known to hold the result.
    AS_ASKED = auto()
    # Unless a plain merge of the pull request with its base gives the result: a push restarts CI and reviews.
    IF_NEEDED = auto()
    # The forge wants the branch up to date.
    ALWAYS = auto()


class Publish(Deliver, frozen=True):
    remote: str | None = None
    draft: bool = False
    forge: str | None = None
    forge_url: str | None = None
    # False where `branch` was made up from the plan's name, which other people's plans may have too.
    named: bool = True
    ready: bool = False
    pushing: Pushing = Pushing.AS_ASKED
    piece: str | None = None

    @property
    def kind(self) -> ev.DeliveryKind:
        return ev.DeliveryKind.PULL_REQUEST


class Pursue(Request, frozen=True):
    """Publish, sync, merge or close. A `dry_run` only says what it would do, and is for a run that logs nothing."""

    goal: ev.Goal
    dry_run: bool = False


class GiveWay(Request, frozen=True):
    """Leave the pull request to another plan."""

    to: str


class Inherit(Request, frozen=True):
    """Take on the pull requests that another plan has left."""

    facts: list[ev.PullRequestInherited]


class Undo(Request, frozen=True):
    pass


class Recover(Request, frozen=True):
    """Settle a delivery whose process died."""


class Collect(Request, frozen=True):
    """`version` is the plan's when it was found to be due."""

    version: int
