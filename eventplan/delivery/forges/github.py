"""GitHub's REST API, on github.com and on Enterprise Server."""

import re
import time
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar
from urllib.parse import quote

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.github_json import (
    CheckRun,
    CheckRuns,
    CommitJson,
    Protection,
    PullJson,
    RepositoryJson,
    ReviewJson,
    Rule,
    StatusJson,
    WorkflowRun,
    WorkflowRuns,
)
from eventplan.delivery.forges.pace import Limit
from eventplan.delivery.forges.records import Checks, ForgeError, Listed, PullRequest, Repository, current, obstacle
from eventplan.domain.work import ForgeKind

# A check's name, and how it ended.
Outcome = tuple[str, str | None]

# So many of the base's commits, and of the merged pull requests, are asked for a sign of CI.
_RECENT = 3
# GitHub works out whether a pull request can be merged only once it is asked.
_PAUSES_SECONDS = 0, 1, 2, 4
# With `unstable`, a check that is not required has not passed. `checks` has judged those.
_MERGEABLE = "clean", "has_hooks", "unstable"
_STATES = {
    "blocked": "the branch's rules are not met, such as an approval or a required check",
    "behind": "the branch's rules want it up to date; sync it",
    "dirty": "it conflicts with its base",
    "unknown": "the forge has not yet worked out whether it can be",
}


def at(repository: str) -> str:
    return f"/repos/{quote(repository)}"


def _supersede(latest: dict[object, Outcome], job: object, outcome: Outcome) -> None:
    """A run that was skipped says nothing of the one before it."""
    if job not in latest or outcome[1] != "skipped":
        latest[job] = outcome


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

    def present_name(self, repository: str) -> str:
        return self.client.call(RepositoryJson, "GET", at(repository)).full_name or repository

    def verdicts(self, repository: str, pull: PullRequest) -> dict[str, ReviewJson]:
        """Each reviewer's last word. A comment, or being asked again, takes nothing back."""
        path = f"{at(repository)}/pulls/{pull.number}/reviews"
        reviews = sorted(self.client.pages(list[ReviewJson], path, per_page=PAGE_ITEMS), key=lambda one: one.id)
        decisive = "APPROVED", "CHANGES_REQUESTED", "REQUEST_CHANGES", "DISMISSED"
        return {one.user.login if one.user else "someone": one for one in reviews if one.state in decisive}

    def objectors(self, repository: str, pull: PullRequest) -> list[str]:
        verdicts = self.verdicts(repository, pull)
        return [name for name, one in verdicts.items() if "CHANGES" in one.state and not one.dismissed]

    def outcomes(self, repository: str, commit: str) -> list[Outcome]:
        """A fine-grained token cannot read check runs, and not every repository has Actions."""
        checks = self.client.optional(lambda: self._check_runs(repository, commit))
        workflows = self.client.optional(lambda: self._workflow_runs(repository, commit))
        if checks is None and workflows is None:
            raise ForgeError("the token cannot read the repository's CI", "let it read Actions.", 403)
        # A run gives way to a later one of the same job. Two workflows may each have a job of one name.
        workflow_of = {one.check_suite_id: one.workflow_id for one in workflows or ()}
        latest: dict[object, Outcome] = {}
        for run in sorted(workflows or (), key=lambda one: one.id):
            _supersede(latest, (run.workflow_id, run.event), (run.name or "a workflow", run.conclusion))
        for check in sorted(checks or (), key=lambda one: one.id):
            suite = check.check_suite.id if check.check_suite else None
            # A workflow's own outcome stands for its jobs, of which a cancelled run may have had others.
            if suite is None or suite not in workflow_of:
                _supersede(latest, (check.app and check.app.id, check.name), (check.name, check.conclusion))
        return [*self.statuses(repository, commit), *latest.values()]

    def _check_runs(self, repository: str, commit: str) -> list[CheckRun]:
        pages = self.client.each_page(CheckRuns, f"{at(repository)}/commits/{commit}/check-runs", per_page=PAGE_ITEMS)
        return [run for page in pages for run in page.check_runs]

    def _workflow_runs(self, repository: str, commit: str) -> list[WorkflowRun]:
        path = f"{at(repository)}/actions/runs"
        pages = self.client.each_page(WorkflowRuns, path, head_sha=commit, per_page=PAGE_ITEMS)
        return [run for page in pages for run in page.workflow_runs]

    def statuses(self, repository: str, commit: str) -> list[Outcome]:
        """The latest of each name."""
        path = f"{at(repository)}/commits/{commit}/statuses"
        found = sorted(self.client.pages(list[StatusJson], path, per_page=PAGE_ITEMS), key=lambda one: -one.id)
        return list({one.context: one.state or one.status for one in reversed(found)}.items())

    def checks(self, repository: str, pull: PullRequest) -> Checks:
        found = Checks([], [], [])
        for name, outcome in self.outcomes(repository, pull.head or ""):
            if outcome in (None, "pending"):
                found.pending.append(name)
            elif outcome in ("success", "neutral", "skipped", "warning"):
                found.passed.append(name)
            else:
                found.failing.append(name)
        return found

    def has_ci(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> bool:
        return any(
            self.outcomes(repository, commit) for commit in self._likely_checked(repository, pull, earlier_heads)
        )

    def _likely_checked(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> Iterator[str]:
        """CI may run only on the base, or only on pull requests."""
        few = {"per_page": _RECENT, "limit": _RECENT}
        commits = self.client.pages(list[CommitJson], f"{at(repository)}/commits", sha=pull.base or "", **few)
        yield from (one.sha for one in islice(commits, _RECENT))
        yield from earlier_heads[-_RECENT:]
        closed = self.client.pages(list[PullJson], f"{at(repository)}/pulls", state="closed", **few)
        yield from (one.head.sha for one in islice(closed, _RECENT) if one.merged_at and one.head.sha)

    def refusal(self, repository: str, pull: PullRequest) -> str | None:
        """The REST merge uses an administrator's bypass unasked, so nothing may be left for it to refuse."""
        for seconds in _PAUSES_SECONDS:
            time.sleep(seconds)
            state = self.client.call(PullJson, "GET", f"{at(repository)}/pulls/{pull.number}").mergeable_state
            if state != "unknown":
                break
        if state not in _MERGEABLE:
            return _STATES.get(state, f"the forge has it as {state}")
        rules = self._rules(repository, pull)
        if any(rule.type == "merge_queue" for rule in rules):
            return "its base has a merge queue; add it there"
        return None if self._methods(repository, pull, rules) else "the branch's rules allow no way to merge"

    def _rules(self, repository: str, pull: PullRequest) -> list[Rule]:
        path = f"{at(repository)}/rules/branches/{quote(pull.base or '')}"
        return self.client.optional(lambda: list(self.client.pages(list[Rule], path, per_page=PAGE_ITEMS))) or []

    def _methods(self, repository: str, pull: PullRequest, rules: list[Rule]) -> list[str]:
        found = self.client.call(RepositoryJson, "GET", at(repository))
        allowed = {
            "merge": found.allow_merge_commit,
            "squash": found.allow_squash_merge,
            "rebase": found.allow_rebase_merge,
        }
        # Only an administrator may read this, and only an administrator could bypass it.
        path = f"{at(repository)}/branches/{quote(pull.base or '')}/protection"
        protection = self.client.optional(lambda: self.client.call(Protection, "GET", path))
        linear = protection and protection.required_linear_history and protection.required_linear_history.enabled
        if linear or any(rule.type == "required_linear_history" for rule in rules):
            allowed["merge"] = False
        narrowed = [rule.parameters.allowed_merge_methods for rule in rules if rule.parameters]
        return [name for name, on in allowed.items() if on and all(name in some for some in narrowed if some)]

    def merge(self, repository: str, pull: PullRequest) -> None:
        method, *_ = self._methods(repository, pull, self._rules(repository, pull)) or ["merge"]
        self.client.send(
            "PUT", f"{at(repository)}/pulls/{pull.number}/merge", {"sha": pull.head, "merge_method": method}
        )

    def close(self, repository: str, number: int) -> None:
        self.client.send("PATCH", f"{at(repository)}/pulls/{number}", {"state": "closed"})

    def api_at(self, url: str) -> str:
        if hosted := re.fullmatch(r"https://(?:api\.)?(github\.com|[\w-]+\.ghe\.com)", url):
            return f"https://api.{hosted[1]}"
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

    def numbered(self, repository: str, number: int) -> PullRequest:
        return self.client.call(PullJson, "GET", f"{at(repository)}/pulls/{number}").read()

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
