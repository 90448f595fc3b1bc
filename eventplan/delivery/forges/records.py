"""What a forge answers, in eventplan's terms."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eventplan.domain.errors import PlanError
from eventplan.domain.pulls import YOU, PullRequestState, Wait

MAX_TITLE_CHARS = 240


class Repository(NamedTuple):
    name: str
    default_branch: str | None
    # Why a pull request cannot be published there, if that can be told beforehand.
    obstacle: str | None
    may_change_workflows: bool = True


class Listed(NamedTuple):
    """One of an organisation's repositories."""

    name: str
    clone_url: str | None
    archived: bool
    topics: list[str]
    is_a_fork: bool = False


class Checks(NamedTuple):
    """The names of a forge's own checks on a commit."""

    failing: list[str]
    pending: list[str]
    passed: list[str]


class PullRequest(NamedTuple):
    number: int
    url: str
    state: PullRequestState
    title: str
    body: str
    head: str | None
    draft: bool = False
    base: str | None = None
    # What it became on its base, once it is merged.
    merged_as: str | None = None


class Comment(NamedTuple):
    """As the forge has it. `asks` is false for an approval's words."""

    id: str
    author: str
    text: str
    path: str | None = None
    line: int | None = None
    asks: bool = True
    # Where the forge knows people by number.
    author_id: int | None = None


class Opening(NamedTuple):
    """A pull request to be. With `fork`, its branch is in that repository."""

    branch: str
    base: str
    title: str
    body: str
    draft: bool
    fork: str | None


class ForgeError(PlanError):
    def __init__(self, message: str, hint: str | None = None, status: int | None = None) -> None:
        super().__init__(message, hint)
        self.status = status
        # A merge was refused until the branch is brought up to date.
        self.is_behind = False
        # It was refused only for the moment.
        self.is_passing = False


def in_order(found: Iterable[PullRequest]) -> Iterator[PullRequest]:
    return iter(sorted(found, key=lambda one: (one.state is PullRequestState.OPEN, one.number), reverse=True))


def not_allowed(method: str) -> Wait:
    return Wait(f'the repository does not allow the merge_method "{method}"', YOU)


MAY_NOT_PUSH = "the token's user may not push to it"


def obstacle(archived: bool, has_pull_requests: bool, may_push: bool, has_scope: bool) -> str | None:
    reasons = {
        "it is archived": not archived,
        "it has pull requests turned off": has_pull_requests,
        "the token lacks the scope to open pull requests": has_scope,
        MAY_NOT_PUSH: may_push,
    }
    return next((reason for reason, fine in reasons.items() if not fine), None)
