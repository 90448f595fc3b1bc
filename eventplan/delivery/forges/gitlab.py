"""GitLab's REST API, where a pull request is a merge request."""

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


class _Pipeline(Struct):
    status: str


class _Token(Struct):
    scopes: list[str]


class _User(Struct):
    id: int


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

    def read(self) -> PullRequest:
        state = _STATES.get(self.state, PullRequestState.OPEN)
        return PullRequest(self.iid, self.web_url, state, self.title, self.description or "", self.sha, self.draft)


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

    def checks(self, repository: str, pull: PullRequest) -> Checks:
        found = self.client.call(_MergeRequest, "GET", f"{_at(repository)}/merge_requests/{pull.number}")
        status = found.head_pipeline.status if found.head_pipeline else "success"
        failing = status in ("failed", "canceled")
        return Checks(
            ["the pipeline"] * failing, ["the pipeline"] * (not failing and status not in ("success", "skipped"))
        )

    def merge(self, repository: str, number: int, commit: str) -> None:
        self.client.send("PUT", f"{_at(repository)}/merge_requests/{number}/merge", {"sha": commit})

    def close(self, repository: str, number: int) -> None:
        self._change(repository, number, state_event="close")

    def api_at(self, url: str) -> str:
        return url.removesuffix("/api/v4") + "/api/v4"

    def repository(self, name: str) -> Repository:
        found, has_scope = self.client.call(_Project, "GET", _at(name)), True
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
