"""GitHub's REST API, on github.com and on Enterprise Server."""

from typing import ClassVar
from urllib.parse import quote

from msgspec import Struct

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.records import PullRequest, Repository, current, obstacle
from eventplan.domain.events import PullRequestState
from eventplan.domain.work import ForgeKind


class RepositoryJson(Struct):
    full_name: str | None = None
    default_branch: str | None = None
    archived: bool = False
    has_pull_requests: bool = True
    permissions: dict[str, bool] = {}


class HeadJson(Struct):
    sha: str | None = None
    label: str | None = None
    repo: RepositoryJson | None = None


class PullJson(Struct):
    number: int
    html_url: str
    state: str
    head: HeadJson
    title: str = ""
    body: str | None = None
    merged_at: str | None = None

    def read(self) -> PullRequest:
        state = PullRequestState.MERGED if self.merged_at else PullRequestState(self.state)
        return PullRequest(self.number, self.html_url, state, self.title, self.body or "", self.head.sha)


def at(repository: str) -> str:
    return f"/repos/{quote(repository)}"


class GitHub(Forge):
    kind = ForgeKind.GITHUB
    max_body_chars = 65_536
    headers: ClassVar = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

    def api_at(self, url: str) -> str:
        if url in ("https://github.com", "https://api.github.com"):
            return "https://api.github.com"
        return url.removesuffix("/api/v3") + "/api/v3"

    def repository(self, name: str) -> Repository:
        found = self.client.read(answer := self.client.send("GET", at(name)), RepositoryJson)
        # An app's token, as in Actions, is shown as having no permission at all. Only a classic one shows its scopes.
        may_push = found.permissions.get("push", True) or not any(found.permissions.values())
        scopes = {scope.strip() for scope in answer.headers.get("x-oauth-scopes", "repo").split(",")}
        why = obstacle(found.archived, found.has_pull_requests, may_push, bool(scopes & {"repo", "public_repo"}))
        return Repository(found.full_name or name, found.default_branch, why)

    def find(self, repository: str, branch: str, base: str) -> PullRequest | None:
        head = f"{repository.partition('/')[0]}:{branch}"
        pulls = self.client.pages(
            list[PullJson], f"{at(repository)}/pulls", head=head, state="all", per_page=PAGE_ITEMS
        )
        return current([pull.read() for pull in pulls])

    def open(self, repository: str, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        return self.client.call(PullJson, "POST", f"{at(repository)}/pulls", fields).read()

    def update(self, repository: str, number: int, title: str, body: str) -> None:
        self.client.send("PATCH", f"{at(repository)}/pulls/{number}", {"title": title, "body": body})

    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        self.client.send("POST", f"{at(repository)}/issues/{number}/labels", {"labels": labels})
        return []

    def ask_for_review(self, repository: str, number: int, reviewers: list[str]) -> list[str]:
        teams = [name.partition("/")[2] for name in reviewers if "/" in name]
        fields = {"reviewers": [name for name in reviewers if "/" not in name], "team_reviewers": teams}
        self.client.send("POST", f"{at(repository)}/pulls/{number}/requested_reviewers", fields)
        return []
