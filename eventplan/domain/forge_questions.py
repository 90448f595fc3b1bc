"""What the decider asks about a plan's pull request, and of it. Each is safe to ask again, and to leave unanswered."""

from typing import Generic, NamedTuple, TypeVar

from eventplan.domain.candidates import Origin, Revision
from eventplan.domain.deliveries import Delivery
from eventplan.domain.effects import Question
from eventplan.domain.ids import TreeId
from eventplan.domain.pieces import Link
from eventplan.domain.pulls import PullRequestState, Seen, Wait

T = TypeVar("T")


class ForgeQuestion(Question[T], Generic[T]):
    delivery: Delivery


class Sighting(NamedTuple):
    url: str
    state: PullRequestState
    head: str | None = None
    base: str = ""
    # What it became on its base, once it is merged.
    merged_as: str | None = None
    # Its repository is not to be found.
    gone: bool = False
    # From a survey: its base's commit, and how it stands.
    tip: str | None = None
    seen: Seen | None = None


class Look(ForgeQuestion[Sighting | None]):
    """The answer is None if it was never opened. A `survey` also reads its reviews, its comments and CI."""

    survey: bool = False


class Branches(NamedTuple):
    """As git has them, which a forge's API shows a moment late."""

    tip: str
    head: str | None
    # The base has its change already.
    has_landed: bool
    # The plan that has put its own commits in place of ours.
    successor: str | None
    # What a rebase is to name, for the plan to start from `tip`.
    onto: str | None


class Fetch(ForgeQuestion[Branches]):
    base: str


class Pushed(NamedTuple):
    """`change` is None if they only brought the branch up to date."""

    authors: list[str]
    change: Revision | None


class ReadPush(ForgeQuestion[Pushed]):
    """What others have done to its branch. The plan's result already counts from `tip`."""

    head: str
    tip: str


class Trial(NamedTuple):
    """A merge that is to be checked, in sandboxes near `origin`."""

    commit: str
    tree: TreeId
    origin: Origin


class TryMerge(ForgeQuestion[Trial | None]):
    """The answer is None if the two conflict."""

    head: str
    tip: str


class ReadMerge(ForgeQuestion[Trial | None]):
    """The commit that the forge made. The answer is None if that cannot be had."""

    commit: str
    base: str


class FindHindrance(ForgeQuestion[Wait | None]):
    """The forge's part of the rule for merging, from nothing that was seen before."""


class Deferral(NamedTuple):
    wait: Wait
    queued: bool = False
    behind: bool = False


class MergePull(ForgeQuestion[Deferral | None]):
    """The answer is None if it is merged."""


class ClosePull(ForgeQuestion[None]):
    pass


class ReadFailures(ForgeQuestion[str]):
    """What CI says of the checks that failed on its head."""


class Relate(ForgeQuestion[None]):
    """List these pieces in its description, and say that there are so many `more`. Ask these `owners` for a review."""

    links: list[Link]
    more: int
    owners: list[str]


class Say(ForgeQuestion[None]):
    """Comment, unless a comment with this key is there already. Then ask these people for their review."""

    key: str
    text: str
    reviewers: list[str]
