"""GitLab's REST API, where a pull request is a merge request."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from msgspec import Struct

from eventplan.delivery.forges.base import LOG_BYTES, Forge
from eventplan.delivery.forges.client import PAGE_ITEMS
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
from eventplan.domain.errors import ConfigurationError
from eventplan.domain.pulls import CI, FORGE, MAINTAINERS, REVIEWERS, YOU, PullRequestState, Wait
from eventplan.domain.work import ForgeKind

_DEVELOPER = 30
_PAUSES_SECONDS = 0, 1, 2, 4
_UNDECIDED = "unchecked", "checking", "preparing", "approvals_syncing"
_MAY_NOT_MERGE = "the token's role may not merge into that branch; by default only a Maintainer may"
_FOR_REVIEWERS = "not_approved", "discussions_not_resolved", "requested_changes"
_FOR_CI = "ci_must_pass", "ci_still_running", "status_checks_must_pass"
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
    id: int = 0
    merge_method: str = "merge"
    squash_option: str = "default_off"
    forked_from_project: "_Project | None" = None


class _Pipeline(Struct):
    status: str
    sha: str | None = None
    ref: str = ""
    id: int = 0
    project_id: int | None = None


class _Job(Struct):
    id: int
    name: str = ""
    allow_failure: bool = False


class _Commit(Struct):
    id: str = ""
    parent_ids: list[str] = []


class _Branch(Struct):
    commit: _Commit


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


class _Position(Struct):
    new_path: str | None = None
    new_line: int | None = None
    old_line: int | None = None


class _Note(Struct):
    id: int
    body: str
    author: _User
    system: bool = False
    resolved: bool | None = None
    position: _Position | None = None

    def read(self) -> Comment:
        place = self.position or _Position()
        line = place.new_line or place.old_line
        return Comment(f"note-{self.id}", self.author.username, self.body, place.new_path, line, True, self.author.id)


class _Discussion(Struct):
    notes: list[_Note]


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
    user_notes_count: int | None = None
    reviewers: list[_User] | None = None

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


def _allows(project: _Project, method: str) -> bool:
    """Whether there is a merge commit is the project's own setting. Only squashing can be asked for."""
    if method == "squash":
        return project.squash_option != "never"
    return project.squash_option != "always" and (project.merge_method == "ff") == (method == "rebase")


class GitLab(Forge):
    kind = ForgeKind.GITLAB
    max_body_chars = 1_048_576
    draft_prefixes = "Draft: ", "[Draft] ", "(Draft) "

    # gitlab.com's, for all of a user's requests.
    read_limits = write_limits = ((2000, 60),)

    def repositories(self, owner: str, is_user: bool) -> Iterator[Listed]:
        path = f"/{'users' if is_user else 'groups'}/{quote(owner, safe='')}/projects"
        query = {"order_by": "id", "sort": "asc"}
        if not is_user:
            query |= {"include_subgroups": "true", "with_shared": "false"}
        for one in self.client.pages(list[_Project], path, per_page=PAGE_ITEMS, **query):
            is_a_fork = one.forked_from_project is not None
            yield Listed(one.path_with_namespace or "", one.http_url_to_repo, one.archived, one.topics, is_a_fork)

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
        with self.client.unless_changed(pipeline.sha):
            merge = self.client.call(_Commit, "GET", f"{_at(repository)}/repository/commits/{pipeline.sha}")
        return head in merge.parent_ids

    def has_ci(self, repository: str, pull: PullRequest, earlier_heads: list[str]) -> bool:
        path = f"{_at(repository)}/pipelines"
        any_at_all = self.client.optional(lambda: self.client.call(list[_Pipeline], "GET", path, per_page=1))
        return bool(any_at_all or self._whole(repository, pull).head_pipeline)

    def tip_of_base(self, repository: str, pull: PullRequest) -> str | None:
        path = f"{_at(repository)}/repository/branches/{quote(pull.base or '', safe='')}"
        branch = self.client.optional(lambda: self.client.call(_Branch, "GET", path))
        return branch.commit.id if branch else None

    def comments(self, repository: str, pull: PullRequest) -> list[Comment]:
        if self._whole(repository, pull).user_notes_count == 0:
            return []
        path = f"{_at(repository)}/merge_requests/{pull.number}/discussions"
        found = self.client.optional(lambda: list(self.client.pages(list[_Discussion], path, per_page=PAGE_ITEMS)))
        notes = (note for discussion in found or () for note in discussion.notes)
        return [note.read() for note in notes if not (note.system or note.resolved)]

    def may_push(self, repository: str, comment: Comment) -> bool:
        path = f"{_at(repository)}/members/all/{comment.author_id}"
        member = self.client.optional(lambda: self.client.call(_Access, "GET", path))
        return member is not None and member.access_level >= _DEVELOPER

    def comment(self, repository: str, number: int, text: str) -> None:
        self.client.send("POST", f"{_at(repository)}/merge_requests/{number}/notes", {"body": text})

    def ask_again(self, repository: str, number: int, reviewers: list[str]) -> None:
        """REST has no other way for those who are reviewers already. A note of commands alone leaves no comment."""
        names = " ".join(f"@{name}" for name in reviewers)
        self.comment(repository, number, f"/request_review {names}")

    def failures(self, repository: str, pull: PullRequest) -> Iterator[tuple[str, str]]:
        if (pipeline := self._whole(repository, pull).head_pipeline) is None:
            return
        project = _at(str(pipeline.project_id or repository))
        for job in self.client.pages(list[_Job], f"{project}/pipelines/{pipeline.id}/jobs", scope="failed"):
            if not job.allow_failure:
                read = partial(self.client.tail_of, f"{project}/jobs/{job.id}/trace", LOG_BYTES)
                yield job.name, self.client.optional(read) or "Its log cannot be read."

    def own_fork(self, repository: str, make: bool) -> str | None:
        forks = self.client.call(list[_Project], "GET", f"{_at(repository)}/forks", owned="true")
        if forks or not make:
            return forks[0].path_with_namespace if forks else None
        return self.client.call(_Project, "POST", f"{_at(repository)}/fork", {}).path_with_namespace

    def unmet_rule(self, repository: str, pull: PullRequest) -> Wait | None:
        found = self._whole(repository, pull)
        status = found.detailed_merge_status
        if status not in ("mergeable", *_UNDECIDED):
            whose = (dict.fromkeys(_FOR_CI, CI) | dict.fromkeys(_FOR_REVIEWERS, REVIEWERS)).get(status, YOU)
            return Wait(f"the forge has it as {status.replace('_', ' ')}", whose)
        return Wait(_MAY_NOT_MERGE, MAINTAINERS) if found.user and not found.user.can_merge else None

    def is_behind(self, repository: str, pull: PullRequest) -> bool:
        return self._whole(repository, pull).detailed_merge_status == "need_rebase"

    def refusal(self, repository: str, pull: PullRequest, method: str | None) -> Wait | None:
        for seconds in _PAUSES_SECONDS:
            time.sleep(seconds)
            self.client.look_again()
            if self._whole(repository, pull).detailed_merge_status not in _UNDECIDED:
                break
        else:
            return Wait("the forge has not yet worked out whether it can be merged", FORGE)
        if method and not _allows(self.client.call(_Project, "GET", _at(repository)), method):
            return not_allowed(method)
        return self.unmet_rule(repository, pull)

    def merge(self, repository: str, pull: PullRequest, method: str | None) -> bool:
        project = self.client.call(_Project, "GET", _at(repository))
        fields: dict[str, object] = {"sha": pull.head}
        if method or project.squash_option in ("always", "default_on"):
            fields["squash"] = method in (None, "squash")
        try:
            if project.merge_trains_enabled:
                self.client.send("POST", f"{_at(repository)}/merge_trains/merge_requests/{pull.number}", fields)
            else:
                self.client.send("PUT", f"{_at(repository)}/merge_requests/{pull.number}/merge", fields)
        except ConfigurationError:  # a 401, although the token has just been accepted
            raise ForgeError(_MAY_NOT_MERGE, "use a token of someone who may.", 405) from None
        return not project.merge_trains_enabled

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

    def _id(self, repository: str) -> int:
        return self.client.call(_Project, "GET", _at(repository)).id

    def pulls_from(self, repository: str, branch: str, base: str, fork: str | None) -> Iterator[PullRequest]:
        path = f"{_at(repository)}/merge_requests"
        source = self._id(fork) if fork else None
        found = self.client.pages(list[_MergeRequest], path, source_branch=branch, state="all", per_page=PAGE_ITEMS)
        return in_order(one.read() for one in found if one.source_project_id == (source or one.target_project_id))

    def numbered(self, repository: str, number: int) -> PullRequest:
        return self.client.call(_MergeRequest, "GET", f"{_at(repository)}/merge_requests/{number}").read()

    def open(self, repository: str, opening: Opening) -> PullRequest:
        fields: dict[str, object] = {
            "source_branch": opening.branch,
            "target_branch": opening.base,
            "title": self.draft_prefixes[0] * opening.draft + opening.title,
            "description": opening.body,
        }
        if opening.fork:
            fields["target_project_id"] = self._id(repository)
        path = f"{_at(opening.fork or repository)}/merge_requests"
        return self.client.call(_MergeRequest, "POST", path, fields).read()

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
            path = f"{_at(repository)}/merge_requests/{number}"
            present = [one.id for one in self.client.call(_MergeRequest, "GET", path).reviewers or ()]
            self._change(repository, number, reviewer_ids=list(dict.fromkeys([*present, *ids])))
        return [name for name, found in users.items() if not found]
