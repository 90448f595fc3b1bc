"""How a campaign's repositories stand, and its changes with the equal ones together."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from msgspec import to_builtins
from msgspec.structs import replace

from eventplan.domain.campaigns import CampaignState, Member, RepositoryReported, RepositoryState, report_on
from eventplan.domain.events import Waiting, WaitKind
from eventplan.domain.ids import EMPTY, Entry, Record
from eventplan.domain.moves import answer_words
from eventplan.domain.pulls import YOU
from eventplan.domain.spending import Purse
from eventplan.domain.state import Stage
from eventplan.store.spending import campaigns_purse
from eventplan.store.store import Store
from eventplan.views.status import to_json

R = RepositoryState


@dataclass(slots=True)
class RepositoryStatus:
    """`url` is its pull request's. `note` says why the last command passed it over, or what a dry run would do."""

    name: str
    state: str
    plan_id: str | None = None
    error: str | None = None
    url: str | None = None
    note: str | None = None
    waiting_for: list[str] = field(default_factory=list)
    whose_move: str | None = None
    cost: float | None = None
    tokens: int | None = None
    # For a split: how many pieces are in each state.
    pieces: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class CampaignStatus:
    """`to_json()` is what `eventplan campaign status --json` prints. A dry run of `run` has no `id`."""

    id: str | None
    name: str
    repositories: list[RepositoryStatus]
    skipped: list[Record]
    counts: dict[str, int] = field(default_factory=dict)
    # Each `cause`, with the `repositories` that have it.
    failures: list[Record] = field(default_factory=list)
    ok: bool = True
    live: bool = False
    head: str | None = None
    next: str | None = None
    cost: float | None = None
    tokens: int | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    # Each `subplan`, `kind` and `text` once, with the `repositories` that wait for it.
    waiting: list[Record] = field(default_factory=list)

    def to_json(self) -> Record:
        record: Record = to_json(self)
        return record


@dataclass(slots=True)
class Change:
    """`patch` is the first repository's. The others' add and remove the same lines in the same files."""

    repositories: list[str]
    plan_id: str
    files: list[str]
    patch: str


def report_of(store: Store, member: Member, campaign_is_live: bool) -> RepositoryReported:
    """A plan that has not moved since the campaign last saw it need not be read."""
    report = member.report
    if store.last_version(member.plan_id) != report.version:
        report = report_on(store.load(member.plan_id))
    running = report.state is R.QUEUED and ((campaign_is_live and member.busy) or store.is_live(member.plan_id))
    return replace(report, state=R.RUNNING) if running else report


def _cause(member: Member, error: str) -> str:
    cause = error.partition("\n")[0]
    repository = member.repository
    for own in (repository.url, repository.url.removesuffix(".git"), repository.name, member.plan_id):
        cause = re.sub(rf"(?<![\w-]){re.escape(own)}(?![\w-])", "…", cause)
    return re.sub(r"\d+ ms\b", "… ms", re.sub(r"^(subplan [^[:]*)\[.*?\]:", r"\1[…]:", cause))


def _next(campaign: CampaignState, counts: Counter[str]) -> str | None:
    on_a_forge = any(member.repository.forge for member in campaign.members.values())
    ready = [one for one in campaign.members.values() if one.report.state is R.READY]
    publishing = "sync" if all(one.wanted or one.report.url for one in ready) else "publish"
    # Until a pull request is known to wait for nothing, there is nothing to merge.
    may_merge = any(one.report.whose_move == YOU and not one.report.waiting_for for one in campaign.members.values())
    ways = [
        (R.QUEUED, "resume"),
        (R.READY, publishing if on_a_forge else "diff"),
        (R.PUBLISHED, "merge" if may_merge else "sync"),
        (R.FAILED, "retry"),
    ]
    return next((f"eventplan campaign {command} {campaign.id}" for state, command in ways if counts[state]), None)


def _for_the_wait(campaign: CampaignState, waiting: list[Waiting], purse: Purse) -> str:
    if asked := [one for one in waiting if one.kind is not WaitKind.BUDGET]:
        return shlex.join(["eventplan", "campaign", "answer", campaign.id, *answer_words(asked[0])])
    return shlex.join(["eventplan", "campaign", "resume", campaign.id, *(purse.way_past() if purse.key else [])])


def campaign_status(
    store: Store, campaign: CampaignState, members: list[Member], fresh: Mapping[str, RepositoryReported] = {}
) -> CampaignStatus:
    """`fresh` are reports that the campaign has not recorded, as of a dry run."""
    live = store.is_live(campaign.id)
    rows = []
    causes = dict[str, list[str]]()
    waiting = dict[Waiting, list[str]]()
    for member in members:
        name = member.repository.name
        report = fresh.get(name) or report_of(store, member, live)
        plan_id = member.plan_id if report.version else None
        row = RepositoryStatus(name, str(report.state), plan_id, report.error, report.url, report.note)
        row.waiting_for = list(report.waiting_for)
        row.whose_move = report.whose_move
        row.pieces = dict(report.pieces)
        row.cost = report.cost
        row.tokens = report.tokens
        rows.append(row)
        for one in report.waiting:
            waiting.setdefault(one, []).append(name)
        if report.error:
            causes.setdefault(_cause(member, report.error), []).append(name)
    counts = Counter(row.state for row in rows)
    purse = campaigns_purse(store, campaign.id)
    following = _next(campaign, counts)
    if waiting and not counts[R.QUEUED]:
        following = _for_the_wait(campaign, list(waiting), purse)
    return CampaignStatus(
        id=campaign.id,
        name=campaign.created.name,
        repositories=rows,
        skipped=[{"name": name, "reason": reason} for name, reason in campaign.skipped.items()],
        counts={str(state): counts[state] for state in R if counts[state]},
        failures=[{"cause": c, "repositories": names} for c, names in sorted(causes.items(), key=lambda p: -len(p[1]))],
        ok=not causes,
        live=live,
        head=campaign.head,
        next=None if live else following,
        cost=purse.spent.cost,
        tokens=purse.spent.tokens,
        max_cost=purse.caps.cost,
        max_tokens=purse.caps.tokens,
        waiting=[to_builtins(one) | {"repositories": names} for one, names in waiting.items()],
    )


def distinct_changes(store: Store, members: list[Member]) -> list[Change]:
    """Of the plans that passed, or that wait for a person. The commonest first."""
    from eventplan.vcs.patches import patch, substance

    trees = store.trees

    @cache
    def shown(diff: tuple[tuple[str, tuple[Entry | None, Entry | None]], ...]) -> bytes:
        old, new = (trees.write(EMPTY, {path: pair[side] for path, pair in diff}) for side in (0, 1))
        return patch(trees, old, new)

    groups: dict[bytes, Change] = {}
    for member in members:
        plan = store.load(member.plan_id)
        if (plan.has_passed or plan.stage is Stage.WAITING) and not plan.collected and plan.tree != plan.base:
            diff = trees.diff(plan.base, plan.tree)
            text = shown(tuple(diff.items()))
            first = Change([], plan.id, list(diff), text.decode(errors="surrogateescape"))
            groups.setdefault(substance(text), first).repositories.append(member.repository.name)
    return sorted(groups.values(), key=lambda change: -len(change.repositories))
