"""The parts of GitHub's answers that eventplan reads. Gitea's have the same shapes."""

from msgspec import Struct

from eventplan.delivery.forges.records import PullRequest
from eventplan.domain.pulls import PullRequestState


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
    allow_rebase_merge: bool = True
    fork: bool = False
    parent: "RepositoryJson | None" = None


class Identified(Struct):
    id: int = 0


class StatusJson(Identified):
    context: str = ""
    state: str | None = None
    # Gitea's name for it.
    status: str | None = None
    description: str | None = None


class CheckOutput(Struct):
    title: str | None = None
    summary: str | None = None


class CheckRun(Identified):
    name: str = ""
    conclusion: str | None = None
    app: Identified | None = None
    check_suite: Identified | None = None
    status: str = ""
    output: CheckOutput | None = None


class CheckRuns(Struct):
    check_runs: list[CheckRun]


class WorkflowRun(Identified):
    name: str | None = None
    conclusion: str | None = None
    workflow_id: int = 0
    # Gitea has only this.
    path: str = ""
    event: str = ""
    check_suite_id: int | None = None


class WorkflowRuns(Struct):
    workflow_runs: list[WorkflowRun] | None


class JobJson(Identified):
    name: str = ""
    conclusion: str | None = None


class Jobs(Struct):
    jobs: list[JobJson] | None = None


class User(Struct):
    login: str = ""


class ReviewJson(Identified):
    state: str = ""
    user: User | None = None
    body: str | None = None
    # Gitea's.
    comments_count: int = 0
    updated_at: str = ""
    dismissed: bool = False
    official: bool = False


class CommentJson(Identified):
    user: User | None = None
    body: str | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    # On Gitea these are lines, and 0 where the comment is on the other side.
    position: int | None = None
    original_position: int | None = None
    resolver: User | None = None


class Permission(Struct):
    permission: str = "none"


class AsyncDetails(Struct):
    message: str = ""
    uuid: str | None = None


class AsyncMerge(Struct):
    status: str
    details: AsyncDetails


class GraphError(Struct):
    message: str


class GraphAnswer(Struct):
    errors: list[GraphError] = []


class CommitJson(Struct):
    sha: str


class BranchJson(Struct):
    commit: CommitJson


class RuleParameters(Struct):
    allowed_merge_methods: list[str] | None = None


class Rule(Struct):
    type: str
    parameters: RuleParameters | None = None


class Switch(Struct):
    enabled: bool = False


class Protection(Struct):
    required_linear_history: Switch | None = None


class BranchOfPull(Struct):
    sha: str | None = None
    ref: str | None = None
    label: str | None = None
    repo: RepositoryJson | None = None


class PullJson(Struct):
    number: int
    html_url: str
    state: str
    head: BranchOfPull
    base: BranchOfPull | None = None
    title: str = ""
    body: str | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    draft: bool = False
    # Only where one pull request is asked for.
    mergeable_state: str = "unknown"
    comments: int | None = None
    review_comments: int | None = None
    updated_at: str | None = None
    node_id: str = ""
    # Gitea's.
    merge_base: str | None = None

    def read(self) -> PullRequest:
        return PullRequest(
            number=self.number,
            url=self.html_url,
            state=PullRequestState.MERGED if self.merged_at else PullRequestState(self.state),
            title=self.title,
            body=self.body or "",
            head=self.head.sha,
            draft=self.draft,
            base=self.base.ref if self.base else None,
            merged_as=self.merge_commit_sha if self.merged_at else None,
        )
