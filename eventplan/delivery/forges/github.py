"""GitHub's REST API, on github.com and on Enterprise Server."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from itertools import islice
from typing import ClassVar, TypeVar
from urllib.parse import quote

from eventplan.delivery.forges.base import LOG_BYTES, Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.github_json import (
    AsyncMerge,
    BranchJson,
    CheckRun,
    CheckRuns,
    CommentJson,
    CommitJson,
    GraphAnswer,
    Jobs,
    Permission,
    Protection,
    PullJson,
    RepositoryJson,
    ReviewJson,
    Rule,
    StatusJson,
    User,
    WorkflowRun,
    WorkflowRuns,
)
from eventplan.delivery.forges.pace import Limit
from eventplan.delivery.forges.records import (
    Checks,
    Comment,
    ForgeError,
    Listed,
    Opening,
    PullRequest,
    Repository,
    in_order,
    not_allowed,
    obstacle,
)
from eventplan.domain.pulls import CI, FORGE, REVIEWERS, YOU, Wait
from eventplan.domain.work import ForgeKind

T = TypeVar("T")
# A check's name, and how it ended.
Outcome = tuple[str, str | None]

# So many of the base's commits, and of the merged pull requests, are asked for a sign of CI.
_RECENT = 3
# GitHub works out whether a pull request can be merged only once it is asked.
_PAUSES_SECONDS = 0, 1, 2, 4
# With `unstable`, a check that is not required has not passed. `checks` has judged those that it can read.
_MERGEABLE = "clean", "has_hooks", "unstable"
_STATES = {
    "blocked": Wait("the branch's rules are not met, such as an approval or a required check", REVIEWERS),
    "behind": Wait("the branch's rules want it up to date; sync it", YOU),
    "dirty": Wait("it conflicts with its base", YOU),
}
_UNDECIDED = Wait("the forge has not yet worked out whether it can be merged", FORGE)
_PASSED = "success", "neutral", "skipped", "warning"
_READY = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }"
# Its times are in whole seconds, so a stamp that is younger than this may yet hide a change.
_SETTLED_SECONDS = 2


def at(repository: str) -> str:
    return f"/repos/{quote(repository)}"


def name_of(user: User | None) -> str:
    """An account that was deleted has none. This is no one's name."""
    return user.login if user and user.login else "(someone)"


def _is_any_running(workflows: list[WorkflowRun] | None) -> bool:
    return any(one.conclusion is None for one in workflows or ())


def _has_a_queue(rules: list[Rule]) -> bool:
    return any(rule.type == "merge_queue" for rule in rules)


def _supersede(latest: dict[object, Outcome], job: object, outcome: Outcome) -> None:
    """A run that was skipped says nothing of the one before it."""
    if job not in latest or outcome[1] != "skipped":
        latest[job] = outcome


class GitHub(Forge):
    kind = ForgeKind.GITHUB
    max_body_chars = 65_536
    page_size = "per_page"
    headers: ClassVar = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

    # Its secondary limits: 900 reads a minute; a second between writes, and 500 of them an hour.
    read_limits: ClassVar[tuple[Limit, ...]] = ((900, 60),)
    write_limits: ClassVar[tuple[Limit, ...]] = (1, 1), (500, 3600)

    def repositories(self, owner: str, is_user: bool) -> Iterator[Listed]:
        path = f"/{'users' if is_user else 'orgs'}/{quote(owner, safe='')}/repos"
        query: dict[str, str | int] = {self.page_size: PAGE_ITEMS}
        # That lists only the public ones.
        if is_user and self.kind is ForgeKind.GITHUB and (self.login() or "").lower() == owner.lower():
            path = "/user/repos"
            query["affiliation"] = "owner"
        for one in self.client.pages(list[RepositoryJson], path, **query):
            yield Listed(one.full_name or "", one.clone_url, one.archived, one.topics or [], one.fork)

    def login(self) -> str | None:
        """None for an app's token."""
        user = self.client.optional(lambda: self.client.call(User, "GET", "/user"))
        return user.login if user else None

    def listed(self, shape: type[list[T]], path: str, **query: str) -> list[T]:
        return list(self.client.pages(shape, path, **query, **{self.page_size: PAGE_ITEMS}))

    def whole(self, repository: str, number: int) -> PullJson:
        return self.client.call(PullJson, "GET", f"{at(repository)}/pulls/{number}")

    def stamp_of(self, repository: str, pull: PullRequest) -> str | None:
        """It changes with each review and comment."""
        answer = self.client.send("GET", f"{at(repository)}/pulls/{pull.number}")
        found = self.client.read(answer, PullJson)
        if not (found.updated_at and "date" in answer.headers):
            return None
        age = parsedate_to_datetime(answer.headers["date"]) - datetime.fromisoformat(found.updated_at)
        if age.total_seconds() < _SETTLED_SECONDS:
            return None
        return repr((found.updated_at, found.comments, found.review_comments, found.head.sha, found.mergeable_state))

    def tip_of_base(self, repository: str, pull: PullRequest) -> str | None:
        """The pull request's own `base.sha` is as it was when that was last pushed to."""
        path = f"{at(repository)}/branches/{quote(pull.base or '')}"
        branch = self.client.optional(lambda: self.client.call(BranchJson, "GET", path))
        return branch.commit.sha if branch else None

    def reviews(self, repository: str, pull: PullRequest) -> list[ReviewJson]:
        with self.client.unless_changed(self.stamp_of(repository, pull)):
            found = self.listed(list[ReviewJson], f"{at(repository)}/pulls/{pull.number}/reviews")
        return sorted(found, key=lambda one: one.id)

    def comments(self, repository: str, pull: PullRequest) -> list[Comment]:
        reviews = [one for one in self.reviews(repository, pull) if one.state != "PENDING"]
        found = [
            Comment(f"review-{one.id}", name_of(one.user), one.body, asks=one.state not in ("APPROVED", "DISMISSED"))
            for one in reviews
            if one.body
        ]
        found += self.line_comments(repository, pull, reviews)
        if self.whole(repository, pull.number).comments != 0:
            path = f"{at(repository)}/issues/{pull.number}/comments"
            with self.client.unless_changed(self.stamp_of(repository, pull)):
                general = self.client.optional(lambda: self.listed(list[CommentJson], path), f"{path} {pull.head}")
            found += [Comment(f"comment-{one.id}", name_of(one.user), one.body or "") for one in general or ()]
        return found

    def line_comments(self, repository: str, pull: PullRequest, reviews: list[ReviewJson]) -> list[Comment]:
        if self.whole(repository, pull.number).review_comments == 0:
            return []
        path = f"{at(repository)}/pulls/{pull.number}/comments"
        with self.client.unless_changed(self.stamp_of(repository, pull)):
            found = self.client.optional(lambda: self.listed(list[CommentJson], path)) or []
        return [
            Comment(f"line-{one.id}", name_of(one.user), one.body or "", one.path, one.line or one.original_line)
            for one in found
        ]

    def may_push(self, repository: str, comment: Comment) -> bool:
        path = f"{at(repository)}/collaborators/{quote(comment.author, safe='')}/permission"
        found = self.client.optional(lambda: self.client.call(Permission, "GET", path))
        return found is not None and found.permission in ("write", "admin", "owner")

    def comment(self, repository: str, number: int, text: str) -> None:
        self.client.send("POST", f"{at(repository)}/issues/{number}/comments", {"body": text})

    def failures(self, repository: str, pull: PullRequest) -> Iterator[tuple[str, str]]:
        head = pull.head or ""
        failing = self.checks(repository, pull).failing
        for status in self._latest_statuses(repository, head):
            if status.context in failing:
                yield status.context, status.description or ""
        runs = self.client.optional(lambda: self._workflow_runs(repository, head)) or []
        latest = {(run.workflow_id, run.event, run.path): run for run in sorted(runs, key=lambda one: one.id)}
        for run in latest.values():
            if run.conclusion == "failure":
                yield from self._failed_jobs(repository, run)
        suites = {run.check_suite_id for run in runs}
        for check in self.check_runs(repository, head) or ():
            is_a_job = check.check_suite is not None and check.check_suite.id in suites
            if check.name in failing and check.conclusion not in _PASSED and check.output and not is_a_job:
                yield check.name, f"{check.output.title or ''}\n{check.output.summary or ''}"[:LOG_BYTES]

    def _failed_jobs(self, repository: str, run: WorkflowRun) -> Iterator[tuple[str, str]]:
        for page in self.client.each_page(Jobs, f"{at(repository)}/actions/runs/{run.id}/jobs"):
            for job in page.jobs or ():
                if job.conclusion == "failure":
                    read = partial(self.client.tail_of, f"{at(repository)}/actions/jobs/{job.id}/logs", LOG_BYTES)
                    yield job.name, self.client.optional(read) or "Its log cannot be read."

    def mark_ready(self, repository: str, pull: PullRequest) -> None:
        """REST cannot."""
        asked = {"query": _READY, "variables": {"id": self.whole(repository, pull.number).node_id}}
        # Enterprise Server has it beside /api/v3, not under it.
        path = "/../graphql" if self.client.api.endswith("/v3") else "/graphql"
        if errors := self.client.call(GraphAnswer, "POST", path, asked).errors:
            raise ForgeError(f"the forge did not mark it ready: {errors[0].message}", "mark it ready there.")

    def own_fork(self, repository: str, make: bool) -> str | None:
        name = f"{self.login()}/{repository.rpartition('/')[2]}"
        found = self.client.optional(lambda: self.client.call(RepositoryJson, "GET", at(name)))
        if found and found.parent and found.parent.full_name == repository:
            return found.full_name
        # If the fork has another name, this gives it.
        return self.client.call(RepositoryJson, "POST", f"{at(repository)}/forks", {}).full_name if make else None

    def present_name(self, repository: str) -> str:
        return self.client.call(RepositoryJson, "GET", at(repository)).full_name or repository

    def verdicts(self, repository: str, pull: PullRequest) -> dict[str, ReviewJson]:
        """Each reviewer's last word. A comment, or being asked again, takes nothing back."""
        reviews = self.reviews(repository, pull)
        decisive = "APPROVED", "CHANGES_REQUESTED", "REQUEST_CHANGES", "DISMISSED"
        return {name_of(one.user): one for one in reviews if one.state in decisive}

    def objectors(self, repository: str, pull: PullRequest) -> list[str]:
        verdicts = self.verdicts(repository, pull)
        return [name for name, one in verdicts.items() if "CHANGES" in one.state and not one.dismissed]

    def outcomes(self, repository: str, commit: str) -> list[Outcome]:
        """A fine-grained token cannot read check runs, and not every repository has Actions."""
        checks = self.check_runs(repository, commit)
        # A workflow's jobs are check runs, so none begins without changing those. One may end a moment after its jobs.
        with self.client.unless_changed(None if checks is None else repr(checks)):
            workflows = self.client.optional(lambda: self._workflow_runs(repository, commit))
        if checks is not None and all(one.conclusion for one in checks) and _is_any_running(workflows):
            self.client.look_again()
            workflows = self._workflow_runs(repository, commit)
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

    def check_runs(self, repository: str, commit: str) -> list[CheckRun] | None:
        path = f"{at(repository)}/commits/{commit}/check-runs"
        pages = self.client.each_page(CheckRuns, path, per_page=PAGE_ITEMS)
        return self.client.optional(lambda: [run for page in pages for run in page.check_runs], path)

    def _workflow_runs(self, repository: str, commit: str) -> list[WorkflowRun]:
        path = f"{at(repository)}/actions/runs"
        pages = self.client.each_page(WorkflowRuns, path, head_sha=commit, **{self.page_size: PAGE_ITEMS})
        return [run for page in pages for run in page.workflow_runs or ()]

    def _latest_statuses(self, repository: str, commit: str) -> list[StatusJson]:
        found = self.listed(list[StatusJson], f"{at(repository)}/commits/{commit}/statuses")
        return list({one.context: one for one in sorted(found, key=lambda one: one.id)}.values())

    def statuses(self, repository: str, commit: str) -> list[Outcome]:
        return [(one.context, one.state or one.status) for one in self._latest_statuses(repository, commit)]

    def checks(self, repository: str, pull: PullRequest) -> Checks:
        found = Checks([], [], [])
        for name, outcome in self.outcomes(repository, pull.head or ""):
            if outcome in (None, "pending"):
                found.pending.append(name)
            elif outcome in _PASSED:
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
        few = {self.page_size: _RECENT}
        commits = self.client.pages(list[CommitJson], f"{at(repository)}/commits", sha=pull.base or "", **few)
        yield from (one.sha for one in islice(commits, _RECENT))
        yield from earlier_heads[-_RECENT:]
        closed = self.client.pages(list[PullJson], f"{at(repository)}/pulls", state="closed", **few)
        yield from (one.head.sha for one in islice(closed, _RECENT) if one.merged_at and one.head.sha)

    def unmet_rule(self, repository: str, pull: PullRequest) -> Wait | None:
        state = self.whole(repository, pull.number).mergeable_state
        if state == "unstable" and self.check_runs(repository, pull.head or "") is None:
            return Wait("a check that the token cannot read has not passed", CI)
        return _STATES.get(state)

    def is_behind(self, repository: str, pull: PullRequest) -> bool:
        return self.whole(repository, pull.number).mergeable_state == "behind"

    def refusal(self, repository: str, pull: PullRequest, method: str | None) -> Wait | None:
        """The REST merge uses an administrator's bypass unasked, so nothing may be left for it to refuse."""
        for seconds in _PAUSES_SECONDS:
            time.sleep(seconds)
            self.client.look_again()
            state = self.whole(repository, pull.number).mergeable_state
            if state != "unknown":
                break
        else:
            return _UNDECIDED
        if state not in _MERGEABLE:
            return _STATES.get(state, Wait(f"the forge has it as {state}", FORGE))
        if unmet := self.unmet_rule(repository, pull):
            return unmet
        rules = self._rules(repository, pull)
        if _has_a_queue(rules):
            return None
        allowed = self._methods(repository, pull, rules)
        if method and method not in allowed:
            return not_allowed(method)
        return None if allowed else Wait("the branch's rules allow no way to merge", YOU)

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

    def merge(self, repository: str, pull: PullRequest, method: str | None) -> bool:
        rules = self._rules(repository, pull)
        path = f"{at(repository)}/pulls/{pull.number}"
        if _has_a_queue(rules):
            self._enqueue(f"{path}/merge-async", pull)
            return False
        method = method or next(iter(self._methods(repository, pull, rules)), "merge")
        self.client.send("PUT", f"{path}/merge", {"sha": pull.head, "merge_method": method})
        return True

    def _enqueue(self, path: str, pull: PullRequest) -> None:
        fields = {"sha": pull.head, "merge_action": "merge_queue", "bypass_rules": False}
        try:
            result = self.client.call(AsyncMerge, "PUT", path, fields)
        except ForgeError as error:
            if error.status == 409:  # it was asked for before
                return
            if error.status == 404:  # an older Enterprise Server
                raise ForgeError("its base has a merge queue; add it there", status=405) from None
            raise
        for seconds in _PAUSES_SECONDS:
            if result.status != "pending":
                break
            time.sleep(seconds)
            result = self.client.call(AsyncMerge, "GET", f"{path}/{quote(result.details.uuid or '', safe='')}")
        if result.status == "failed":
            raise ForgeError(f"the merge queue refused it: {result.details.message}", status=405)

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
        may_change_workflows = "x-oauth-scopes" not in answer.headers or "workflow" in scopes
        return Repository(found.full_name or name, found.default_branch, why, may_change_workflows)

    def pulls_from(self, repository: str, branch: str, base: str, fork: str | None) -> Iterator[PullRequest]:
        head = f"{(fork or repository).partition('/')[0]}:{branch}"
        pulls = self.listed(list[PullJson], f"{at(repository)}/pulls", head=head, state="all")
        return in_order(pull.read() for pull in pulls)

    def numbered(self, repository: str, number: int) -> PullRequest:
        return self.whole(repository, number).read()

    def open(self, repository: str, opening: Opening) -> PullRequest:
        head = f"{opening.fork.partition('/')[0]}:{opening.branch}" if opening.fork else opening.branch
        fields: dict[str, object] = {"head": head, "base": opening.base, "title": opening.title, "body": opening.body}
        if opening.draft:
            fields["draft"] = True
        return self.client.call(PullJson, "POST", f"{at(repository)}/pulls", fields).read()

    def update(self, repository: str, number: int, title: str, body: str) -> None:
        self.client.send("PATCH", f"{at(repository)}/pulls/{number}", {"title": title, "body": body})

    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        self.client.send("POST", f"{at(repository)}/issues/{number}/labels", {"labels": labels})
        return []

    def ask_for_review(self, repository: str, number: int, reviewers: list[str]) -> list[str]:
        """One name that it does not take fails the whole request, so each is then asked for alone."""
        teams = [name.partition("/")[2] for name in reviewers if "/" in name]
        fields = {"reviewers": [name for name in reviewers if "/" not in name], "team_reviewers": teams}
        try:
            self.client.send("POST", f"{at(repository)}/pulls/{number}/requested_reviewers", fields)
        except ForgeError as error:
            if error.status not in (404, 422):
                raise
            if len(reviewers) == 1:
                return reviewers
            return [name for name in reviewers if self.ask_for_review(repository, number, [name])]
        return []
