"""Gitea's API, which Forgejo shares. It follows GitHub's, but for what is here."""

import time
from typing import ClassVar
from urllib.parse import quote

from msgspec import Struct

from eventplan.delivery.forges.client import PAGE_ITEMS
from eventplan.delivery.forges.github import GitHub, Outcome, at
from eventplan.delivery.forges.github_json import PullJson, RepositoryJson
from eventplan.delivery.forges.records import ForgeError, PullRequest, Repository, obstacle
from eventplan.domain.wording import count
from eventplan.domain.work import ForgeKind

# Its API shows a push a moment late.
_PAUSES_SECONDS = 0.25, 0.5, 1, 2, 4


class _Label(Struct):
    name: str


class _Branch(Struct):
    required_approvals: int = 0
    user_can_merge: bool = True


class _Styles(Struct):
    default_merge_style: str = "merge"
    allow_merge_commits: bool = True
    allow_squash_merge: bool = False
    allow_rebase: bool = False
    allow_rebase_explicit: bool = False
    allow_fast_forward_only_merge: bool = False

    def chosen(self) -> str:
        """The default may name a style that is turned off."""
        allowed = {
            "merge": self.allow_merge_commits,
            "squash": self.allow_squash_merge,
            "rebase": self.allow_rebase,
            "rebase-merge": self.allow_rebase_explicit,
            "fast-forward-only": self.allow_fast_forward_only_merge,
        }
        return next(filter(allowed.get, [self.default_merge_style, *allowed]), self.default_merge_style)


class Gitea(GitHub):
    kind = ForgeKind.GITEA
    draft_prefixes = "WIP: ", "WIP:", "[WIP] "
    headers: ClassVar = {}
    read_limits = write_limits = ()

    def outcomes(self, repository: str, commit: str) -> list[Outcome]:
        return self.statuses(repository, commit)

    def refusal(self, repository: str, pull: PullRequest) -> str | None:
        """Gitea bypasses nothing unless it is told to, so what cannot be read here is left for it to refuse."""
        branch = self.client.call(_Branch, "GET", f"{at(repository)}/branches/{quote(pull.base or '')}")
        if not branch.user_can_merge:
            return f"the token's user may not merge into {pull.base}"
        if branch.required_approvals:
            verdicts = self.verdicts(repository, pull).values()
            approvals = sum(one.state == "APPROVED" and one.official and not one.dismissed for one in verdicts)
            if approvals < branch.required_approvals:
                return f"it has {approvals} of the {count(branch.required_approvals, 'approval')} that it needs"
        return None

    def merge(self, repository: str, pull: PullRequest) -> None:
        style = self.client.call(_Styles, "GET", at(repository)).chosen()
        path = f"{at(repository)}/pulls/{pull.number}/merge"
        fields = {"Do": style, "head_commit_id": pull.head}
        for seconds in _PAUSES_SECONDS:
            try:
                self.client.send("POST", path, fields)
                return
            except ForgeError as error:
                if "try again later" not in str(error).lower():
                    raise
            time.sleep(seconds)
        self.client.send("POST", path, fields)

    def api_at(self, url: str) -> str:
        return url.removesuffix("/api/v1") + "/api/v1"

    def _status(self, method: str, path: str, body: object = None) -> int | None:
        try:
            return self.client.send(method, path, body).status_code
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

    def find(self, repository: str, branch: str, base: str) -> PullRequest | None:
        """The list cannot be filtered by branch, so the closed ones are read only if one of them is known to match."""
        path = f"{at(repository)}/pulls"
        for state in ("open", "closed"):
            if (
                state == "closed"
                and "/" not in base
                and self._status("GET", f"{path}/{quote(base)}/{quote(branch)}") == 404
            ):
                break
            for pull in self.client.pages(list[PullJson], path, state=state, limit=PAGE_ITEMS):
                if pull.head.label == branch and pull.head.repo and pull.head.repo.full_name == repository:
                    return pull.read()
        return None

    def open(self, repository: str, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        title = self.draft_prefixes[0] * draft + title
        for seconds in _PAUSES_SECONDS:
            try:
                return super().open(repository, branch, base, title, body, draft)
            except ForgeError as error:
                if error.status != 404:
                    raise
            time.sleep(seconds)
        return super().open(repository, branch, base, title, body, draft)

    def label(self, repository: str, number: int, labels: list[str]) -> list[str]:
        """It makes no label, and passes over those that it lacks."""
        given = self.client.call(list[_Label], "POST", f"{at(repository)}/issues/{number}/labels", {"labels": labels})
        return [name for name in labels if name not in {label.name for label in given}]
