"""What a forge answers, in eventplan's terms."""

from typing import NamedTuple

from eventplan.domain.errors import PlanError
from eventplan.domain.events import PullRequestState

MAX_TITLE_CHARS = 240


class Repository(NamedTuple):
    name: str
    default_branch: str | None
    # Why a pull request cannot be published there, if that can be told beforehand.
    obstacle: str | None


class Listed(NamedTuple):
    """One of an organisation's repositories."""

    name: str
    clone_url: str | None
    archived: bool
    topics: list[str]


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


class ForgeError(PlanError):
    def __init__(self, message: str, hint: str | None = None, status: int | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


def current(found: list[PullRequest]) -> PullRequest | None:
    return max(found, key=lambda one: (one.state is PullRequestState.OPEN, one.number), default=None)


def obstacle(archived: bool, has_pull_requests: bool, may_push: bool, has_scope: bool) -> str | None:
    reasons = {
        "it is archived": not archived,
        "it has pull requests turned off": has_pull_requests,
        "the token's user may not push to it": may_push,
        "the token lacks the scope to open pull requests": has_scope,
    }
    return next((reason for reason, fine in reasons.items() if not fine), None)
