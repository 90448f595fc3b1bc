"""GitLab's REST API, where a pull request is a merge request."""

import time
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

from msgspec import Struct

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.records import Checks, ForgeError, Listed, PullRequest, Repository, current, obstacle
from eventplan.domain.errors import ConfigurationError
from eventplan.domain.events import PullRequestState
from eventplan.domain.work import ForgeKind

_DEVELOPER = 30
_PAUSES_SECONDS = 0, 1, 2, 4
_UNDECIDED = "unchecked", "checking", "preparing", "approvals_syncing"
_MAY_NOT_MERGE = "the token's role may not merge into that branch; by default only a Maintainer may"
_STATES = {"closed": PullRequestState.CLOSED, "merged": PullRequestState.MERGED}


class _Access(Struct):
    access_level: int


class _Project(Struct):
    path_with_namespace: str | None = None
    default_branch: str | None = None
    archived: bool = False
    merge_requests_access_level: str = "enabled"
    permissions: dict[str, _Access | None] = {}
    http_url_to_repo: str | None = None
    topics: list[str] = []
    merge_trains_enabled: bool | None = None


class _Pipeline(Struct):
    status: str
    sha: str | None = None
    ref: str = ""


class _Commit(Struct):
    parent_ids: list[str]


class _Rights(Struct):
    can_merge: bool = True


class _Token(Struct):
    scopes: list[str]


class _User(Struct):
    id: int
    username: str = ""


class _Reviewer(Struct):
    user: _User
    state: str = ""


class _MergeRequest(Struct):
    iid: int
    web_url: str
    state: str
    title: str = ""
    description: str | None = None
    sha: str | None = None
    source_project_id: int | None = None
    target_project_id: int | None = None
    draft: bool = False
    head_pipeline: _Pipeline | None = None
    target_branch: str | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    detailed_merge_status: str = "unchecked"
    user: _Rights | None = None

    def read(self) -> PullRequest:
        state = _STATES.get(self.state, PullRequestState.OPEN)
        # A fast-forward makes no commit of its own.
        merged_as = self.merge_commit_sha or self.squash_commit_sha or self.sha
        return PullRequest(
            number=self.iid,
            url=self.web_url,
            state=state,
            title=self.title,
            body=self.description or "",
            head=self.sha,
            draft=self.draft,
            base=self.target_branch,
            merged_as=merged_as if state is PullRequestState.MERGED else None,
        )


def _at(repository: str) -> str:
    return f"/projects/{quote(repository, safe='')}"


class GitLab(Forge):
    kind = ForgeKind.GITLAB
    max_body_chars = 1_048_576
    draft_prefixes = "Draft: ", "[Draft] ", "(Draft) "

    # gitlab.com's, for all of a user's requests.
    read_limits = write_limits = ((2000, 60),)

    def repositories(self, owner: str, is_user: bool) -> Iterator[Listed]:
        path = f"/{'users' if is_user else 'groups'}/{quote(owner, safe='')}/projects"
        query = {"include_subgroups": "true", "with_shared": "false", "order_by": "id", "sort": "asc"}
        for one in self.client.pages(list[_Project], path, per_page=PAGE_ITEMS, **query):
            yield Listed(one.path_with_namespace or "", one.http_url_to_repo, one.archived, one.topics)

    def present_name(self, repository: str) -> str:
        """Writes to a moved project's old path are refused."""
        return self.client.call(_Project, "GET", _at(repository)).path_with_namespace or repository

    def _whole(self, repository: str, pull: PullRequest) -> _MergeRequest:
        return self.client.call(_MergeRequest, "GET", f"{_at(repository)}/merge_requests/{pull.number}")

    def objectors(self, repository: str, pull: PullRequest) -> list[str]:
        """Only the paid tiers make a request for changes block the merge."""
        path = f"{_at(repository)}/merge_requests/{pull.number}/reviewers"
        reviewers = self.client.optional(lambda: list(self.client.pages(list[_Reviewer], path, per_page=PAGE_ITEMS)))
        return [one.user.username for one in reviewers or () if one.state == "requested_changes"]

    def checks(self, repository: str, pull: PullRequest) -> Checks:
        pipeline = self._whole(repository, pull).head_pipeline
        names = ["the pipeline"]
        if pipeline is None or not self._has_tested(repository, pipeline, pull.head):
            return Checks([], [], [])
        if pipeline.status in ("failed", "canceled"):
            return Checks(names, [], [])
        return Checks([], [], names) if pipeline.status in ("success", "skipped") else Checks([], names, [])

    def _has_tested(self, repository: str, pipeline: _Pipeline, head: str | None) -> bool:
        """It may still be the previous commit's. One for merged results runs on a merge of the head."""
        if pipeline.sha == head:
            return True
        if not pipeline.ref.endswith(("/merge", "/train")):
            return False
        return (
            head in self.client.call(_Commit, "GET", f"{_at(repository)}/repository/commits/{pipeline.sha}").parent_ids
        )

    def has_ci(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> bool:
        path = f"{_at(repository)}/pipelines"
        any_at_all = self.client.optional(lambda: self.client.call(list[_Pipeline], "GET", path, per_page=1))
        return bool(any_at_all or self._whole(repository, pull).head_pipeline)

    def refusal(self, repository: str, pull: PullRequest) -> str | None:
        for seconds in _PAUSES_SECONDS:
            time.sleep(seconds)
            if (found := self._whole(repository, pull)).detailed_merge_status not in _UNDECIDED:
                break
        if found.detailed_merge_status != "mergeable":
            return f"the forge has it as {found.detailed_merge_status.replace('_', ' ')}"
        if found.user and not found.user.can_merge:
            return _MAY_NOT_MERGE
        if self.client.call(_Project, "GET", _at(repository)).merge_trains_enabled:
            return "its base has a merge train; add it there"
        return None

    def merge(self, repository: str, pull: PullRequest) -> None:
        try:
            self.client.send("PUT", f"{_at(repository)}/merge_requests/{pull.number}/merge", {"sha": pull.head})
        except ConfigurationError:  # a 401, although the token has just been accepted
            raise ForgeError(_MAY_NOT_MERGE, "use a token of someone who may.", 405) from None

    def close(self, repository: str, number: int) -> None:
        self._change(repository, number, state_event="close")

    def api_at(self, url: str) -> str:
        return url.removesuffix("/api/v4") + "/api/v4"

    def repository(self, name: str) -> Repository:
        found = self.client.call(_Project, "GET", _at(name))
        has_scope = True
        with suppress(ForgeError, ConfigurationError):  # not every kind of token can ask this
            has_scope = "api" in self.client.call(_Token, "GET", "/personal_access_tokens/self").scopes
        # An administrator has no level of their own.
        level = max((access.access_level for access in found.permissions.values() if access), default=_DEVELOPER)
        why = obstacle(found.archived, found.merge_requests_access_level != "disabled", level >= _DEVELOPER, has_scope)
        return Repository(found.path_with_namespace or name, found.default_branch, why)

    def find(self, repository: str, branch: str, base: str) -> PullRequest | None:
        path = f"{_at(repository)}/merge_requests"
        found = self.client.pages(list[_MergeRequest], path, source_branch=branch, state="all", per_page=PAGE_ITEMS)
        return current([one.read() for one in found if one.source_project_id == one.target_project_id])

    def numbered(self, repository: str, number: int) -> PullRequest:
        return self.client.call(_MergeRequest, "GET", f"{_at(repository)}/merge_requests/{number}").read()

    def open(self, repository: str, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        title = self.draft_prefixes[0] * draft + title
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": body}
        return self.client.call(_MergeRequest, "POST", f"{_at(repository)}/merge_requests", fields).read()

    def _change(self, repository: str, number: int, **fields: object) -> None:
        self.client.send("PUT", f"{_at(repository)}/merge_requests/{number}", fields)

    def update(self, repository: str, number: int, title: str, body: str) -> None:
        self._change(repository, number, title=title, description=body)

    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        self._change(repository, number, add_labels=",".join(labels))
        return []

    def ask_for_review(self, repository: str, number: int, reviewers: list[str]) -> list[str]:
        users = {name: self.client.call(list[_User], "GET", "/users", username=name) for name in reviewers}
        if ids := [found[0].id for found in users.values() if found]:
            self._change(repository, number, reviewer_ids=ids)
        return [name for name, found in users.items() if not found]
