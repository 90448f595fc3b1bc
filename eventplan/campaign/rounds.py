"""Syncing all that a store has open, once or until nothing is."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from eventplan.domain import splits
from eventplan.domain.campaigns import RepositoryState, has_open_pull_request
from eventplan.domain.deliveries import DeliveryState
from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import Record
from eventplan.domain.state import PlanState
from eventplan.store.campaigns import load_campaign
from eventplan.store.shares import ElsewhereError, HeldError, OvertakenRunnerError
from eventplan.store.store import PlanSummary, Store
from eventplan.vcs.snapshot import is_checkout
from eventplan.views.campaigns import CampaignStatus, report_of
from eventplan.views.status import PlanStatus, to_json


@dataclass(slots=True)
class Round:
    """One look at each. `errors` has the `id`, `message` and `hint` of those that could not be synced."""

    plans: list[PlanStatus] = field(default_factory=list)
    campaigns: list[CampaignStatus] = field(default_factory=list)
    errors: list[Record] = field(default_factory=list)
    # Those that were passed over, each with its `id` and the `reason`.
    skipped: list[Record] = field(default_factory=list)
    ok: bool = True
    # Whether any pull request is open, or is yet to be opened.
    open: bool = False

    def to_json(self) -> Record:
        record: Record = to_json(self)
        return record

    def add_plan(self, status: PlanStatus) -> None:
        self.plans.append(status)
        is_open = any(one.whose_move for one in status.deliveries) or any(one.whose_move for one in status.pieces)
        self.open = self.open or is_open
        self.ok = self.ok and (status.ok or status.state == "waiting" or not is_open)

    def add_campaign(self, status: CampaignStatus) -> None:
        """A repository that failed before it was published is no business of a sync's."""
        self.campaigns.append(status)
        self.open = self.open or any(one.whose_move for one in status.repositories)
        self.ok = self.ok and not any(one.error and one.state != "failed" for one in status.repositories)
        self.ok = self.ok and not any(one.error and one.url for one in status.repositories)

    def attempt(self, stream: str, sync: Callable[[], None]) -> None:
        """One that fails keeps no other from its turn."""
        try:
            sync()
        except ElsewhereError:
            self.skip(stream, "it is synced from a clone of its project")
        except (HeldError, OvertakenRunnerError) as error:
            self.skip(stream, str(error))
            self.open = True
        except EventplanError as error:
            self.fail(stream, error)

    def fail(self, stream: str, error: EventplanError) -> None:
        self.errors.append({"id": stream, "message": str(error), "hint": error.hint})
        self.ok = False
        self.open = True

    def skip(self, stream: str, reason: str) -> None:
        self.skipped.append({"id": stream, "reason": reason})


def _may_need_a_sync(plan: PlanState) -> bool:
    """A closed pull request may be reopened."""
    delivery = plan.pull_request
    if plan.collected or plan.created.repository:
        return False
    if plan.is_split:
        is_unmerged = bool(splits.having(plan.split, splits.PieceState.CLOSED)) or has_open_pull_request(plan)
        return plan.is_published and is_unmerged and not splits.is_given_away(plan.split)
    if delivery is None:
        return False
    is_over = delivery.state in (DeliveryState.MERGED, DeliveryState.REPLACED)
    return not is_over or any(one.is_open for one in plan.deliveries)


def _is_published(store: Store, campaign_id: str) -> bool:
    for member in load_campaign(store, campaign_id).members.values():
        report = report_of(store, member, False)
        is_unmerged = (report.url or report.whose_move) and report.state is not RepositoryState.MERGED
        if member.wanted or report.unfinished or (is_unmerged and not store.is_collected(member.plan_id)):
            return True
    return False


def _is_left_alone(store: Store, stream: str, done: Round) -> bool:
    if store.is_foreign(stream):
        done.skip(stream, "it was imported, so it is synced only by its id")
    elif store.is_live(stream):
        done.skip(stream, "another process is at work on it")
        done.open = True
    else:
        return False
    return True


def sync_all(
    store: Store,
    sync_plan: Callable[[Store, str], PlanStatus],
    sync_campaign: Callable[[str], CampaignStatus],
) -> Round:
    done = Round()

    def plan(summary: PlanSummary) -> None:
        if not _may_need_a_sync(store.load(summary.id)) or _is_left_alone(store, summary.id, done):
            return
        # A store may serve several projects, and each has its own remote.
        root = Path(summary.checkout or store.root)
        if summary.shared and not (is_checkout(root) and store.used_from(root).was_started_here(summary.id)):
            root = store.root
        if is_checkout(root):
            done.add_plan(sync_plan(store.used_from(root), summary.id))
        elif summary.shared:
            done.skip(summary.id, "it is synced from a clone of its project")
        else:
            done.skip(summary.id, "its checkout is gone, so it is synced only by its id")

    def campaign(campaign_id: str) -> None:
        if _is_published(store, campaign_id) and not _is_left_alone(store, campaign_id, done):
            done.add_campaign(sync_campaign(campaign_id))

    # Or a job with no state of its own would pass, having seen nothing.
    if outage := store.team and store.team.outage:
        done.fail("the team", outage)
    problems = store.team.problems if store.team else {}
    for stream, problem in problems.items():
        if not store.has(stream):
            done.skip(stream, str(problem))
    # The newest first, so that it has its say on a branch that older runs of the same change had.
    for summary in store.plans():
        if summary.published:
            done.attempt(summary.id, partial(plan, summary))
    for campaign_id in store.campaigns():
        done.attempt(campaign_id, partial(campaign, campaign_id))
    return done


def repeat(sync: Callable[[], Round], seconds: float, on_round: Callable[[Round], object] | None) -> Round:
    """Until nothing is open. No lock is held between two rounds."""
    while True:
        done = sync()
        if on_round:
            on_round(done)
        if not done.open:
            return done
        time.sleep(seconds)
