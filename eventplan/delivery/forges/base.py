"""What eventplan asks of a forge."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from eventplan.delivery.forges.client import Client
from eventplan.delivery.forges.pace import Limit, pace_at
from eventplan.delivery.forges.records import Checks, Listed, PullRequest, Repository
from eventplan.domain.wording import some
from eventplan.domain.work import ForgeKind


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

    def hindrance(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> str | None:
        """Why an open pull request may not be merged now, as far as the forge can tell."""
        if pull.draft:
            return "it is a draft"
        if names := self.objectors(repository, pull):
            return f"changes were requested by {some(names)}"
        failing, pending, passed = self.checks(repository, pull)
        if failing:
            return f"{some(failing)} failed"
        if pending:
            return f"waiting for {some(pending)}"
        if not passed and self.has_ci(repository, pull, earlier_heads):
            return "waiting for CI to begin"
        return self.refusal(repository, pull)

    @abstractmethod
    def objectors(self, repository: str, pull: PullRequest) -> list[str]:
        """Those whose request for changes stands."""

    @abstractmethod
    def checks(self, repository: str, pull: PullRequest) -> Checks: ...

    @abstractmethod
    def has_ci(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> bool: ...

    @abstractmethod
    def refusal(self, repository: str, pull: PullRequest) -> str | None:
        """Why the forge's own rules would stop an ordinary member, whatever the token's user may bypass."""

    @abstractmethod
    def merge(self, repository: str, pull: PullRequest) -> None:
        """Only if its head is still the same."""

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
    def find(self, repository: str, branch: str, base: str) -> PullRequest | None:
        """The branch's open pull request, or else its latest."""

    def at_address(self, repository: str, url: str) -> PullRequest:
        """One that is known. Its branch may have gone to another by now."""
        return self.numbered(repository, int(url.rstrip("/").rpartition("/")[2]))

    @abstractmethod
    def numbered(self, repository: str, number: int) -> PullRequest: ...

    @abstractmethod
    def open(self, repository: str, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest: ...

    @abstractmethod
    def update(self, repository: str, number: int, title: str, body: str) -> None: ...

    @abstractmethod
    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        """Returns those that the forge does not know."""

    @abstractmethod
    def ask_for_review(self, repository: str, number: int, reviewers: list[str]) -> list[str]:
        """Returns those that the forge does not know."""
