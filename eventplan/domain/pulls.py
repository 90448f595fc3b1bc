"""A pull request as the log keeps it: where it is, and what was last seen of it."""

from enum import StrEnum

from eventplan.domain.work import ForgeKind, Value

# Whose move it is, where that is no one by name.
YOU = "you"
CI = "CI"
REVIEWERS = "reviewers"
MAINTAINERS = "maintainers"
FORGE = "the forge"
SYNC = "the next sync"
CHANGES_REQUESTED = "changes were requested by"


class PullRequestState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


class PullRequestTarget(Value, frozen=True, kw_only=True):
    forge: ForgeKind
    forge_url: str
    repository: str
    base: str
    draft: bool
    # The remote branch's commit, which the push must still find there.
    replaces: str | None
    # The fork that holds the branch, if `repository` does not.
    fork: str | None = None


class Wait(Value, frozen=True):
    """Something that stands in the way of merging, and whose move it is."""

    text: str
    whose: str


CI_NOT_BEGUN = Wait("waiting for CI to begin", CI)


class Remark(Value, frozen=True, kw_only=True):
    """A comment or a review. It is `trusted` if its author may push, and `asks` unless it is only an approval."""

    id: str
    author: str
    text: str
    path: str | None = None
    line: int | None = None
    trusted: bool = False
    asks: bool = True


class Seen(Value, frozen=True, kw_only=True):
    """An open pull request. With every default, it is as eventplan published it, and nothing stands in its way."""

    waits: list[Wait] = []
    # The forge's own checks that failed on its head.
    failing: list[str] = []
    passed: int = 0
    remarks: list[Remark] = []
    # The forge wants its branch to hold the tip of its base.
    behind: bool = False
    # After a rename or a move.
    repository: str | None = None


def needless_key(head: str | None) -> str:
    """Of the comment with which a pull request is closed because its base has no need of it."""
    return f"needless-{head}"
