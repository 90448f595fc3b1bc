"""A campaign: one plan file run on many repositories. Its stream names them; each one's work is an ordinary plan."""

from collections import Counter
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain import splits
from eventplan.domain.chain import Envelope, Event
from eventplan.domain.deliveries import Progress, Shipment
from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.ids import TreeId
from eventplan.domain.machines import SAME, IllegalMoveError, Lifecycle, Row
from eventplan.domain.moves import needs_runner
from eventplan.domain.pulls import PullRequestTarget
from eventplan.domain.recorder import StreamRecorder
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.steps import standing
from eventplan.domain.subplans import SubplanState
from eventplan.domain.wording import some
from eventplan.domain.work import Caps

MAX_REPOSITORIES = 10_000


class Action(StrEnum):
    RUN = "run"
    RESUME = "resume"
    RETRY = "retry"
    CANCEL = "cancel"
    PUBLISH = "publish"
    SYNC = "sync"
    MERGE = "merge"
    CLOSE = "close"
    FORK = "fork"
    ANSWER = "answer"


class CampaignStage(StrEnum):
    NEW = "new"
    IDLE = "idle"
    WORKING = "working"


class RepositoryState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FAILED = "failed"
    CONFLICTED = "conflicted"
    WAITING = "waiting"
    UNCHANGED = "unchanged"
    READY = "ready"
    PUBLISHED = "published"
    MERGED = "merged"
    CLOSED = "closed"


class CampaignCreated(ev.Fact, frozen=True, kw_only=True):
    """A campaign's plan and those that it includes, as JSON text by their paths; its parameters; its assets."""

    type = "campaign_created"
    name: str
    user: str
    plan_file: str
    plans: dict[str, str]
    pull_request_base: str | None
    given: dict[str, str]
    assets: TreeId | None


class RepositoryAdded(ev.Fact, frozen=True, kw_only=True):
    """A repository is part of the campaign. Its plan will have this id, so that no crash can make two."""

    type = "repository_added"
    repository: ev.Repository
    plan_id: str


class RepositorySkipped(ev.Fact, frozen=True, kw_only=True):
    """A repository is left out: it is archived or empty, or was dropped."""

    type = "repository_skipped"
    reason: str
    # Who dropped it.
    user: str | None = None


class CampaignRevised(ev.Fact, frozen=True, kw_only=True):
    """Its plan is now this one."""

    type = "campaign_revised"
    created: CampaignCreated


class CampaignCapped(ev.Fact, frozen=True, kw_only=True):
    """The most that all its plans together may spend."""

    type = "campaign_capped"
    caps: Caps
    user: str


class CampaignAnswered(ev.Fact, frozen=True, kw_only=True):
    """Any of its plans that asks this question gets this answer."""

    type = "campaign_answered"
    reply: ev.Reply


class RepositoryForked(ev.Fact, frozen=True, kw_only=True):
    """Its plan gives way to a fork with this id, which runs the campaign's present plan."""

    type = "repository_forked"
    plan_id: str


class CampaignStarted(ev.Fact, frozen=True, kw_only=True):
    """A process began one command, on this many `repositories`. It is wanted of those in `names` until each reports."""

    type = "campaign_started"
    repositories: int
    action: Action
    user: str
    pid: int
    names: list[str] = []
    goal: ev.Goal | None = None


class RepositoryStarted(ev.Fact, frozen=True):
    """That command reached a repository."""

    type = "repository_started"


class RepositoryReported(ev.Fact, frozen=True, kw_only=True):
    """How a repository stands when its plan has this `version` and `head`. `note` says why it was passed over."""

    type = "repository_reported"
    state: RepositoryState
    version: int = 0
    head: str | None = None
    error: str | None = None
    url: str | None = None
    note: str | None = None
    waiting_for: list[str] = []
    whose_move: str | None = None
    waiting: list[ev.Waiting] = []
    cost: float | None = None
    tokens: int | None = None
    # For a split: how many pieces are in each state.
    pieces: dict[str, int] = {}
    # Its plan has a goal that it has not reached.
    unfinished: bool = False
    # What was wanted of it is done, or has failed.
    done: bool = False


class CampaignStopped(ev.Fact, frozen=True):
    """The command ended."""

    type = "campaign_stopped"


C = CampaignStage
CAMPAIGN_TABLE: list[Row[CampaignStage]] = [
    Row(CampaignCreated, [C.NEW], C.IDLE),
    Row(RepositoryAdded, [C.IDLE], SAME),
    Row(RepositorySkipped, [C.IDLE, C.WORKING], SAME),
    Row(CampaignRevised, [C.IDLE, C.WORKING], SAME),
    Row(CampaignCapped, [C.IDLE, C.WORKING], SAME),
    Row(CampaignAnswered, [C.IDLE, C.WORKING], SAME),
    Row(RepositoryForked, [C.IDLE, C.WORKING], SAME),
    # From `working` after a crash.
    Row(CampaignStarted, [C.IDLE, C.WORKING], C.WORKING),
    Row(RepositoryStarted, [C.WORKING], SAME),
    Row(RepositoryReported, [C.WORKING], SAME),
    Row(CampaignStopped, [C.WORKING], C.IDLE),
]
CAMPAIGN = Lifecycle(CampaignStage, CAMPAIGN_TABLE)
_WAITING = RepositoryReported(state=RepositoryState.QUEUED)


class Member(Struct):
    repository: ev.Repository
    plan_id: str
    report: RepositoryReported = field(default_factory=lambda: _WAITING)
    busy: bool = False
    # What a command was to do to it, and has not: the command died, or `max_open` held it back.
    wanted: ev.Goal | None = None
    # Its plans from before the campaign was corrected, oldest first.
    earlier: list[str] = []


class CampaignState(Struct):
    id: str = ""
    stage: CampaignStage = CampaignStage.NEW
    version: int = 0
    head: str = ""
    creation: CampaignCreated | None = None
    created_at: str = ""
    action: Action | None = None
    members: dict[str, Member] = {}
    skipped: dict[str, str] = {}
    caps: Caps = field(default_factory=Caps)
    # By their questions.
    answers: dict[str, str] = {}

    @property
    def created(self) -> CampaignCreated:
        assert self.creation is not None
        return self.creation

    def select(self, names: list[str]) -> list[Member]:
        """All, if none is named. The part after the owner will do where only one has it."""
        chosen = {}
        for name in names:
            found = [name] if name in self.members else [one for one in self.members if one.endswith(f"/{name}")]
            if len(found) != 1:
                why = f"is skipped: it is {self.skipped[name]}" if name in self.skipped else "is not in the campaign"
                why = f"could be {' or '.join(found[:3])}" if found else why
                hint = did_you_mean(name, list(self.members)) or f"`eventplan campaign status {self.id}` lists them."
                raise ValidationError(f'the repository "{name}" {why}', hint)
            chosen[found[0]] = self.members[found[0]]
        return list((chosen or self.members).values())


def fold_campaign(campaign: CampaignState, event: Envelope, fact: ev.Fact, strict: bool = False) -> None:
    campaign.stage = CAMPAIGN.after(campaign.stage, campaign, None, fact, strict)
    name = event.subplan or ""
    match fact:
        case CampaignCreated():
            campaign.id = event.plan_id
            campaign.creation = fact
            campaign.created_at = event.at
        case RepositoryAdded() if name in campaign.members:
            raise IllegalMoveError("that repository was added before")
        case RepositoryAdded():
            campaign.members[name] = Member(fact.repository, fact.plan_id)
        case RepositorySkipped():
            campaign.skipped[name] = fact.reason
            campaign.members.pop(name, None)
        case CampaignRevised():
            campaign.creation = fact.created
        case CampaignCapped():
            campaign.caps = fact.caps
        case CampaignAnswered():
            campaign.answers[fact.reply.question] = fact.reply.answer
        case RepositoryForked():
            member = campaign.members[name]
            member.earlier.append(member.plan_id)
            member.plan_id = fact.plan_id
            member.report = replace(_WAITING, url=member.report.url)
        case CampaignStarted() | CampaignStopped():
            campaign.action = fact.action if isinstance(fact, CampaignStarted) else None
            for member in campaign.members.values():
                member.busy = False
            if isinstance(fact, CampaignStarted):
                for wanted in fact.names:
                    campaign.members[wanted].wanted = fact.goal
        case RepositoryStarted():
            campaign.members[name].busy = True
        case RepositoryReported():
            member = campaign.members[name]
            member.report = fact
            member.busy = False
            if fact.done:
                member.wanted = None
    campaign.version = event.version
    campaign.head = event.hash


class CampaignRecorder(StreamRecorder[CampaignState]):
    """An event's `subplan` is the repository that it is about."""

    def _fold(self, event: Event, fact: ev.Fact) -> None:
        fold_campaign(self.state, event, fact, strict=True)


def last_pull_request(plan: PlanState) -> Shipment | None:
    return next((one for one in reversed(plan.shipments) if one.url), None)


def published_to(plan: PlanState) -> PullRequestTarget | None:
    """Where its pull request is, or was about to be opened."""
    return plan.pull_request.target if plan.pull_request else None


def has_open_pull_request(plan: PlanState) -> bool:
    """As last seen."""
    return any(one.is_open for one in plan.deliveries) or bool(splits.yet_to_open(plan)) or splits.has_leftovers(plan)


def _failing_as_merged(plan: PlanState) -> list[str]:
    return plan.unproven_on(plan.merging.tree) if plan.merging and plan.merging.merged else []


def merged_otherwise(plan: PlanState) -> str | None:
    """What to say if the forge merged other files than were checked, as when the base moved at the last moment."""
    if plan.merging is None or not plan.merging.merged:
        return None
    failing = _failing_as_merged(plan)
    verdict = f"Checks fail there: {some(failing)}" if failing else "The checks pass there too."
    return f"It was merged as {plan.merging.commit[:12]}, with other files than had been checked. {verdict}"


def _cause(plan: PlanState) -> str:
    if conflicts := plan.conflicts():
        return f"conflicts in {conflicts[0].path}"
    for sub in plan.having(SubplanState.ERRORED):
        return f"subplan {sub.name}: {(sub.trouble.error or '').partition(chr(10))[0]}"
    on_base = any(one.culprits and one.culprits.failed_on_base for one in plan.checks.values())
    why = plan.error or "cancelled"
    return f"{why} (it fails without the change too)" if on_base else why


def _ending(plan: PlanState) -> RepositoryState | None:
    """A split is merged once all its pieces are."""
    last = last_pull_request(plan)
    if not plan.is_split:
        has_ended = last is not None and last.state in (Progress.MERGED, Progress.CLOSED, Progress.REPLACED)
        is_merged = last is not None and last.state is Progress.MERGED
    else:
        states = {splits.state_of(plan.split, one.name) for one in splits.every_piece(plan.split)}
        has_ended = plan.split.made is not None and bool(last or states) and not has_open_pull_request(plan)
        is_merged = states == {splits.PieceState.MERGED}
    if not has_ended:
        return None
    return RepositoryState.MERGED if is_merged else RepositoryState.CLOSED


def _is_held(plan: PlanState) -> bool:
    if plan.is_split:
        return plan.is_divided and all(plan.is_held_by(one) for one in plan.deliveries if one.is_open)
    return plan.pull_request is not None and plan.is_held_by(plan.pull_request)


def report_on(plan: PlanState) -> RepositoryReported:
    last = last_pull_request(plan)
    error = None
    if state := _ending(plan):
        error = merged_otherwise(plan) if _failing_as_merged(plan) else None
    elif not plan.has_passed and (plan.stage is Stage.NEW or needs_runner(plan.stage.value)):
        state = RepositoryState.QUEUED
    elif plan.stage is Stage.WAITING:
        state = RepositoryState.WAITING
    elif not plan.has_passed:
        state = RepositoryState.CONFLICTED if plan.stage is Stage.CONFLICTED else RepositoryState.FAILED
        error = _cause(plan)
    elif plan.tree == plan.base:
        state = RepositoryState.UNCHANGED
    else:
        state = RepositoryState.PUBLISHED if _is_held(plan) else RepositoryState.READY
    url = last.url if last else None
    waiting_for, whose_move = standing(plan)
    return RepositoryReported(
        state=state,
        version=plan.version,
        head=plan.head or None,
        error=error,
        url=url,
        waiting_for=waiting_for,
        whose_move=whose_move,
        pieces=dict(Counter(splits.state_of(plan.split, one.name).value for one in splits.every_piece(plan.split))),
        waiting=plan.waiting() if state is RepositoryState.WAITING else [],
        cost=plan.ledger.spent.cost,
        tokens=plan.ledger.spent.tokens,
        unfinished=plan.goal is not None,
    )
