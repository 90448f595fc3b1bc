"""What eventplan asks of a forge."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from eventplan.delivery.forges.client import Client
from eventplan.delivery.forges.pace import Limit, pace_at
from eventplan.delivery.forges.records import Checks, Comment, Listed, Opening, PullRequest, Repository
from eventplan.domain.pulls import CHANGES_REQUESTED, CI, CI_NOT_BEGUN, YOU, Wait
from eventplan.domain.wording import some
from eventplan.domain.work import ForgeKind

# The end of each failed check's log that a repair is given.
LOG_BYTES = 8000


class Forge(ABC):
    kind: ClassVar[ForgeKind]
    max_body_chars: ClassVar[int]
    # Where a draft is only a title's prefix, the first of these is written and all are recognised.
    draft_prefixes: ClassVar[tuple[str, ...]] = ()
    headers: ClassVar[dict[str, str]] = {}

    read_limits: ClassVar[tuple[Limit, ...]] = ()
    write_limits: ClassVar[tuple[Limit, ...]] = ()

    def __init__(self, url: str, token: str, paced: bool) -> None:
        self.client = Client(api := self.api_at(url), token, self.kind.token_variable, self.headers)
        if paced:
            self.client.paces = pace_at(api, self.read_limits), pace_at(api, self.write_limits)

    @abstractmethod
    def repositories(self, owner: str, is_user: bool) -> Iterator[Listed]: ...

    def waits(self, repository: str, pull: PullRequest) -> list[Wait]:
        """What stands in the way of an open pull request, as far as a few requests can tell."""
        found = [Wait("it is a draft", YOU)] if pull.draft else []
        if names := self.objectors(repository, pull):
            found.append(Wait(f"{CHANGES_REQUESTED} {some(names)}", some(names)))
        failing, pending, _ = self.checks(repository, pull)
        if failing:
            found.append(Wait(f"{some(failing)} failed", YOU))
        if pending:
            found.append(Wait(f"waiting for {some(pending)}", CI))
        # The branch's rules may only be saying the same again.
        rule = None if found else self.unmet_rule(repository, pull)
        return [rule] if rule else found

    def awaits_ci(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> bool:
        if any(self.checks(repository, pull)):
            return False
        with self.client.unless_changed(pull.head):
            return self.has_ci(repository, pull, earlier_heads)

    def hindrance(self, repository: str, pull: PullRequest, earlier: list[str], method: str | None) -> Wait | None:
        """Why an open pull request may not be merged now, as far as the forge can tell."""
        if waits := self.waits(repository, pull):
            return waits[0]
        if self.awaits_ci(repository, pull, earlier):
            return CI_NOT_BEGUN
        return self.refusal(repository, pull, method)

    @abstractmethod
    def tip_of_base(self, repository: str, pull: PullRequest) -> str | None: ...

    @abstractmethod
    def unmet_rule(self, repository: str, pull: PullRequest) -> Wait | None:
        """One of its base's own, such as an approval."""

    @abstractmethod
    def is_behind(self, repository: str, pull: PullRequest) -> bool:
        """Whether the forge wants its branch brought up to date."""

    @abstractmethod
    def comments(self, repository: str, pull: PullRequest) -> list[Comment]:
        """Oldest first, but for those that are resolved."""

    @abstractmethod
    def may_push(self, repository: str, comment: Comment) -> bool:
        """Whether its author may. False where that cannot be told."""

    @abstractmethod
    def failures(self, repository: str, pull: PullRequest) -> Iterator[tuple[str, str]]:
        """Each failed check's name, and the end of its log or else what it says. Only the forge's own API is asked."""

    @abstractmethod
    def comment(self, repository: str, number: int, text: str) -> None: ...

    def ask_again(self, repository: str, number: int, reviewers: list[str]) -> None:
        self.ask_for_review(repository, number, reviewers)

    def mark_ready(self, repository: str, pull: PullRequest) -> None:
        self.update(repository, pull.number, pull.title[len(self.draft_prefix_of(pull)) :].lstrip(), pull.body)

    def draft_prefix_of(self, pull: PullRequest) -> str:
        return next((one for one in self.draft_prefixes if pull.title.lower().startswith(one.lower())), "")

    @abstractmethod
    def own_fork(self, repository: str, make: bool) -> str | None:
        """The name of the token's user's fork. None if there is none, and none is to be made."""

    @abstractmethod
    def objectors(self, repository: str, pull: PullRequest) -> list[str]:
        """Those whose request for changes stands."""

    @abstractmethod
    def checks(self, repository: str, pull: PullRequest) -> Checks: ...

    @abstractmethod
    def has_ci(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> bool: ...

    @abstractmethod
    def refusal(self, repository: str, pull: PullRequest, method: str | None) -> Wait | None:
        """Why the forge's own rules would stop an ordinary member, whatever the token's user may bypass."""

    @abstractmethod
    def merge(self, repository: str, pull: PullRequest, method: str | None) -> bool:
        """Only if its head is still the same. False if it has only joined a merge queue."""

    @abstractmethod
    def present_name(self, repository: str) -> str:
        """After any rename or move."""

    @abstractmethod
    def close(self, repository: str, number: int) -> None: ...

    @abstractmethod
    def api_at(self, url: str) -> str: ...

    @abstractmethod
    def repository(self, name: str) -> Repository: ...

    @abstractmethod
    def pulls_from(self, repository: str, branch: str, base: str, fork: str | None) -> Iterator[PullRequest]:
        """A branch's pull requests: an open one first, then the latest first."""

    def find(self, repository: str, branch: str, base: str, fork: str | None = None) -> PullRequest | None:
        return next(self.pulls_from(repository, branch, base, fork), None)

    def at_address(self, repository: str, url: str) -> PullRequest:
        """One that is known. Its branch may have gone to another by now."""
        return self.numbered(repository, int(url.rstrip("/").rpartition("/")[2]))

    @abstractmethod
    def numbered(self, repository: str, number: int) -> PullRequest: ...

    @abstractmethod
    def open(self, repository: str, opening: Opening) -> PullRequest: ...

    @abstractmethod
    def update(self, repository: str, number: int, title: str, body: str) -> None: ...

    @abstractmethod
    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        """Returns those that the forge does not know."""

    @abstractmethod
    def ask_for_review(self, repository: str, number: int, reviewers: list[str]) -> list[str]:
        """Returns those that the forge does not know."""
