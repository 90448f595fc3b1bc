"""Gitea's API, which Forgejo shares. It follows GitHub's, but for what is here."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import ClassVar
from urllib.parse import quote

from msgspec import Struct
from wcmatch import fnmatch

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.github import GitHub, Outcome, at, name_of
from eventplan.delivery.forges.github_json import CommentJson, Permission, PullJson, RepositoryJson, ReviewJson, User
from eventplan.delivery.forges.records import (
    Comment,
    ForgeError,
    Opening,
    PullRequest,
    Repository,
    not_allowed,
    obstacle,
)
from eventplan.domain.pulls import CI, MAINTAINERS, REVIEWERS, Wait
from eventplan.domain.wording import count, some
from eventplan.domain.work import ForgeKind

# Its API shows a push a moment late.
_PAUSES_SECONDS = 0.25, 0.5, 1, 2, 4
_WRITES = "write", "admin", "owner"


class _Team(Struct):
    id: int
    permission: str = ""
    units_map: dict[str, str] | None = None

    @property
    def may_push(self) -> bool:
        return (self.units_map or {}).get("repo.code", "") in _WRITES or self.permission in ("admin", "owner")


class _Label(Struct):
    name: str


class _Branch(Struct):
    required_approvals: int = 0
    user_can_merge: bool = True
    enable_status_check: bool = False
    # Patterns.
    status_check_contexts: list[str] | None = None
    effective_branch_protection_name: str = ""


class _Protection(Struct):
    block_on_outdated_branch: bool = False


class _Styles(Struct):
    default_merge_style: str = "merge"
    allow_merge_commits: bool = True
    allow_squash_merge: bool = False
    allow_rebase: bool = False
    allow_rebase_explicit: bool = False
    allow_fast_forward_only_merge: bool = False

    def chosen(self, method: str | None) -> str | None:
        """The default may name a style that is turned off."""
        allowed = {
            "merge": self.allow_merge_commits,
            "squash": self.allow_squash_merge,
            "rebase": self.allow_rebase,
            "rebase-merge": self.allow_rebase_explicit,
            "fast-forward-only": self.allow_fast_forward_only_merge,
        }
        if method:
            return method if allowed[method] else None
        return next(filter(allowed.get, [self.default_merge_style, *allowed]), self.default_merge_style)


class Gitea(GitHub):
    kind = ForgeKind.GITEA
    draft_prefixes = "WIP: ", "WIP:", "[WIP] "
    headers: ClassVar = {}
    read_limits = write_limits = ()
    page_size = "limit"

    def outcomes(self, repository: str, commit: str) -> list[Outcome]:
        return self.statuses(repository, commit)

    def check_runs(self, repository: str, commit: str) -> None:
        return None

    def tip_of_base(self, repository: str, pull: PullRequest) -> str | None:
        base = self.whole(repository, pull.number).base
        return base.sha if base else None

    def reviews(self, repository: str, pull: PullRequest) -> list[ReviewJson]:
        """Read each time, as a review does not always change the pull request's own time."""
        found = self.listed(list[ReviewJson], f"{at(repository)}/pulls/{pull.number}/reviews")
        return sorted(found, key=lambda one: one.id)

    def stamp_of(self, repository: str, pull: PullRequest) -> str | None:
        found = self.whole(repository, pull.number)
        return repr((found.updated_at, found.comments))

    def line_comments(self, repository: str, pull: PullRequest, reviews: list[ReviewJson]) -> list[Comment]:
        found = []
        for review in filter(attrgetter("comments_count"), reviews):
            path = f"{at(repository)}/pulls/{pull.number}/reviews/{review.id}/comments"
            with self.client.unless_changed(repr((review.updated_at, review.comments_count))):
                found += self.client.call(list[CommentJson], "GET", path)
        return [
            Comment(
                f"line-{one.id}", name_of(one.user), one.body or "", one.path, one.position or one.original_position
            )
            for one in found
            if one.resolver is None
        ]

    def may_push(self, repository: str, comment: Comment) -> bool:
        """Only an administrator of the repository may ask about another user."""
        client = self.client
        path = f"{at(repository)}/collaborators/{quote(comment.author, safe='')}/permission"
        if found := client.optional(lambda: client.call(Permission, "GET", path)):
            return found.permission in _WRITES
        if (teams := self._teams(repository)) is None:
            return False
        # Those who may write can be assigned, but so can the members of a team that only reads.
        lists = [f"/teams/{team.id}/members" for team in teams if team.may_push]
        if len(lists) == len(teams):
            return self._is_listed(
                comment.author, lambda: client.call(list[User], "GET", f"{at(repository)}/assignees")
            )
        return any(self._is_listed(comment.author, partial(self.listed, list[User], one)) for one in lists)

    def _is_listed(self, name: str, read: Callable[[], list[User]]) -> bool:
        return any(user.login == name for user in self.client.optional(read) or ())

    def _teams(self, repository: str) -> list[_Team] | None:
        """None if they cannot be read."""
        try:
            return self.client.call(list[_Team], "GET", f"{at(repository)}/teams")
        except ForgeError as error:
            if error.status not in (403, 404, 405):
                raise
            # A person's repository has none.
            return [] if error.status == 405 else None

    def comment(self, repository: str, number: int, text: str) -> None:
        """A token for repositories alone may post a review, and no comment."""
        if self._status("POST", f"{at(repository)}/issues/{number}/comments", {"body": text}) != 201:
            self.client.send("POST", f"{at(repository)}/pulls/{number}/reviews", {"event": "COMMENT", "body": text})

    def mark_ready(self, repository: str, pull: PullRequest) -> None:
        Forge.mark_ready(self, repository, pull)

    def _base(self, repository: str, pull: PullRequest) -> _Branch:
        with self.client.unless_changed(repr((pull.head, self.tip_of_base(repository, pull)))):
            return self.client.call(_Branch, "GET", f"{at(repository)}/branches/{quote(pull.base or '')}")

    def unmet_rule(self, repository: str, pull: PullRequest) -> Wait | None:
        """Gitea bypasses nothing unless it is told to, so what cannot be read here is left for it to refuse."""
        branch = self._base(repository, pull)
        verdicts = self.verdicts(repository, pull).values()
        approvals = sum(one.state == "APPROVED" and one.official and not one.dismissed for one in verdicts)
        if approvals < branch.required_approvals:
            needs = count(branch.required_approvals, "approval")
            return Wait(f"it has {approvals} of the {needs} that it needs", REVIEWERS)
        required = (branch.status_check_contexts or []) if branch.enable_status_check else []
        passed = self.checks(repository, pull).passed
        if missing := [
            one for one in required if not fnmatch.filter(passed, one, flags=fnmatch.BRACE | fnmatch.DOTMATCH)
        ]:
            return Wait(f"waiting for {some(missing)}", CI)
        if not branch.user_can_merge:
            return Wait(f"the token's user may not merge into {pull.base}", MAINTAINERS)
        return None

    def is_behind(self, repository: str, pull: PullRequest) -> bool:
        """Only an administrator may read that rule. Others learn of it when a merge is refused."""
        tip = self.tip_of_base(repository, pull)
        if self.whole(repository, pull.number).merge_base in (None, tip):
            return False
        if not (rule := self._base(repository, pull).effective_branch_protection_name):
            return False
        path = f"{at(repository)}/branch_protections/{quote(rule, safe='')}"
        with self.client.unless_changed(tip):
            found = self.client.optional(lambda: self.client.call(_Protection, "GET", path), f"{path} {tip}")
        return found is not None and found.block_on_outdated_branch

    def refusal(self, repository: str, pull: PullRequest, method: str | None) -> Wait | None:
        if method and not self.client.call(_Styles, "GET", at(repository)).chosen(method):
            return not_allowed(method)
        return None

    def merge(self, repository: str, pull: PullRequest, method: str | None) -> bool:
        style = self.client.call(_Styles, "GET", at(repository)).chosen(method)
        path = f"{at(repository)}/pulls/{pull.number}/merge"
        fields = {"Do": style, "head_commit_id": pull.head}
        for seconds in (*_PAUSES_SECONDS, None):
            try:
                self.client.send("POST", path, fields)
                break
            except ForgeError as error:
                # Every refusal is a 405, and only its words tell them apart.
                words = str(error).lower()
                error.is_behind = "behind the base" in words
                error.is_passing = "try again later" in words
                if seconds is None or not error.is_passing:
                    raise
                time.sleep(seconds)
        return True

    def api_at(self, url: str) -> str:
        return url.removesuffix("/api/v1") + "/api/v1"

    def _status(self, method: str, path: str, body: object = None) -> int | None:
        try:
            return self.client.send(method, path, body).status
        except ForgeError as error:
            if error.status not in (403, 404, 422, 423):
                raise
            return error.status

    def repository(self, name: str) -> Repository:
        found = self.client.call(RepositoryJson, "GET", at(name))
        name = found.full_name or name
        # A token's scopes cannot be read. An empty request is refused for them before it is refused for being empty.
        has_scope = self._status("POST", f"{at(name)}/pulls", {}) != 403
        why = obstacle(found.archived, found.has_pull_requests, found.permissions.get("push", True), has_scope)
        return Repository(name, found.default_branch, why)

    def pulls_from(self, repository: str, branch: str, base: str, fork: str | None) -> Iterator[PullRequest]:
        """The list cannot be filtered by branch, so the closed ones are read only if one of them is known to match."""
        path = f"{at(repository)}/pulls"
        source = fork or repository
        for state in ("open", "closed"):
            can_ask = state == "closed" and "/" not in base and not fork
            if can_ask and self._status("GET", f"{path}/{quote(base)}/{quote(branch)}") == 404:
                break
            for pull in self.client.pages(list[PullJson], path, state=state, limit=PAGE_ITEMS):
                if pull.head.label == branch and pull.head.repo and pull.head.repo.full_name == source:
                    yield pull.read()

    def open(self, repository: str, opening: Opening) -> PullRequest:
        opening = opening._replace(title=self.draft_prefixes[0] * opening.draft + opening.title, draft=False)
        for seconds in _PAUSES_SECONDS:
            try:
                return super().open(repository, opening)
            except ForgeError as error:
                if error.status != 404:
                    raise
            time.sleep(seconds)
        return super().open(repository, opening)

    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        """It makes no label, and passes over those that it lacks."""
        given = self.client.call(list[_Label], "POST", f"{at(repository)}/issues/{number}/labels", {"labels": labels})
        return [name for name in labels if name not in {label.name for label in given}]
