"""GitHub's REST API, on github.com and on Enterprise Server."""

from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import quote

from msgspec import Struct

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.pace import Limit
from eventplan.delivery.forges.records import Checks, Listed, PullRequest, Repository, current, obstacle
from eventplan.domain.events import PullRequestState
from eventplan.domain.work import ForgeKind


class RepositoryJson(Struct):
    full_name: str | None = None
    default_branch: str | None = None
    archived: bool = False
    has_pull_requests: bool = True
    permissions: dict[str, bool] = {}
    clone_url: str | None = None
    topics: list[str] | None = None
    allow_merge_commit: bool = True
    allow_squash_merge: bool = True
    # Gitea's.
    default_merge_style: str | None = None


class _StatusJson(Struct):
    id: int = 0
    context: str = ""
    state: str | None = None
    # Gitea's name for it.
    status: str | None = None


class _CheckRun(Struct):
    name: str = ""
    conclusion: str | None = None


class _CheckRuns(Struct):
    check_runs: list[_CheckRun]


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
    draft: bool = False

    def read(self) -> PullRequest:
        state = PullRequestState.MERGED if self.merged_at else PullRequestState(self.state)
        return PullRequest(self.number, self.html_url, state, self.title, self.body or "", self.head.sha, self.draft)


def at(repository: str) -> str:
    return f"/repos/{quote(repository)}"


class GitHub(Forge):
    kind = ForgeKind.GITHUB
    max_body_chars = 65_536
    headers: ClassVar = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

    # Its secondary limits: 900 reads a minute; a second between writes, and 500 of them an hour.
    read_limits: ClassVar[tuple[Limit, ...]] = ((900, 60),)
    write_limits: ClassVar[tuple[Limit, ...]] = (1, 1), (500, 3600)

    def repositories(self, owner: str, is_user: bool) -> Iterator[Listed]:
        path = f"/{'users' if is_user else 'orgs'}/{quote(owner, safe='')}/repos"
        for one in self.client.pages(list[RepositoryJson], path, per_page=PAGE_ITEMS, limit=PAGE_ITEMS):
            yield Listed(one.full_name or "", one.clone_url, one.archived, one.topics or [])

    def outcomes(self, repository: str, commit: str) -> list[tuple[str, str | None]]:
        pages = self.client.each_page(_CheckRuns, f"{at(repository)}/commits/{commit}/check-runs", per_page=PAGE_ITEMS)
        runs = [(run.name, run.conclusion) for page in pages for run in page.check_runs]
        return [*self.statuses(repository, commit), *runs]

    def statuses(self, repository: str, commit: str) -> list[tuple[str, str | None]]:
        """The latest of each name."""
        path = f"{at(repository)}/commits/{commit}/statuses"
        found = sorted(self.client.pages(list[_StatusJson], path, per_page=PAGE_ITEMS), key=lambda one: -one.id)
        return list({one.context: one.state or one.status for one in reversed(found)}.items())

    def checks(self, repository: str, pull: PullRequest) -> Checks:
        fine, outcomes = ("success", "neutral", "skipped"), self.outcomes(repository, pull.head or "")
        pending = [name for name, outcome in outcomes if outcome in (None, "pending")]
        return Checks([name for name, outcome in outcomes if outcome not in (None, "pending", *fine)], pending)

    def merge(self, repository: str, number: int, commit: str) -> None:
        found = self.client.call(RepositoryJson, "GET", at(repository))
        method = "merge" if found.allow_merge_commit else "squash" if found.allow_squash_merge else "rebase"
        self.client.send("PUT", f"{at(repository)}/pulls/{number}/merge", {"sha": commit, "merge_method": method})

    def close(self, repository: str, number: int) -> None:
        self.client.send("PATCH", f"{at(repository)}/pulls/{number}", {"state": "closed"})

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
