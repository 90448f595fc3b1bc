"""A project's store, opened when it is first needed."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from eventplan.domain.campaigns import CampaignCreated
from eventplan.domain.errors import EventplanError, PlanError, ValidationError
from eventplan.domain.state import PlanState
from eventplan.store.campaigns import load_campaign
from eventplan.store.log import Log
from eventplan.store.runs import Runs
from eventplan.store.shares import Team
from eventplan.store.store import NewerHistoryError, Store, no_plans


class ProjectStore:
    def __init__(self, root: Path, folder: Path, find_team: Callable[[float], Team | None]) -> None:
        self._find_team = find_team
        # How long a look at the team's repository is good for reading.
        self.fresh_seconds = 0.0
        self._root = root
        self._folder = folder
        self._opened: Store | None = None
        self._opening = threading.Lock()
        self.runs = Runs()

    def close(self) -> None:
        self.runs.stop()
        with self._opening:
            if self._opened:
                self._opened.log.close()
            self._opened = None
            self.runs = Runs()

    @property
    def team(self) -> Team | None:
        return self._find_team(self.fresh_seconds)

    def take_in(self, prefix: str = "", campaigns_only: bool = False) -> Store:
        """The store, with what is new in the team's repository."""
        store = self.open()
        if store.team:
            store.team.take_in(store, prefix.upper(), campaigns_only)
        return store

    def _resolve(self, store: Store, name: str | None) -> str:
        if store.team is None:
            return store.resolve(name)
        if name is None:
            # A fresh store has nothing yet by which to choose.
            with suppress(PlanError):
                name = store.resolve(None)
        self.take_in(name or "")
        try:
            return store.resolve(name)
        except ValidationError:
            refused = (why for stream, why in store.team.problems.items() if stream.startswith((name or "").upper()))
            if problem := next(refused, None):
                raise problem from None
            raise

    def exists(self) -> bool:
        if self.team:
            return True
        try:
            return any(name in ("log.db", "trees") for name in os.listdir(self._folder))
        except OSError as error:  # opening an unreadable store says what is wrong with it
            return not isinstance(error, FileNotFoundError)

    def open(self, *, create: bool = False, writing: bool = False) -> Store:
        """The store, once any delivery that a crash cut short has been settled."""
        with self._opening:
            if self._opened is None:
                if not create and not self.exists():
                    raise no_plans()
                self._opened = Store(Log(self._folder), self._root)
                self._opened.runs = self.runs
            store = self._opened
        store.team = self.team
        for plan_id in store.cut_short():
            try:
                outcome = _settle(store, plan_id)
            except NewerHistoryError:
                continue  # the release that began it settles it
            except EventplanError as error:
                if writing:
                    raise
                outcome = f"The interrupted apply of plan {plan_id} is not settled yet: {error}"
            if outcome:
                logging.getLogger("eventplan").warning("%s", outcome)
        return store

    def find(self, plan_id: str | None, *, writing: bool = False, files: bool = True) -> tuple[Store, str]:
        """A plan's id, and the store as used from its project: for a campaign's plan, that is a clone."""
        store = self.open(writing=writing)
        first = store.first_event(plan_id := self._resolve(store, plan_id))
        if first and first.type == CampaignCreated.type:
            raise ValidationError(f"{plan_id} is a campaign", f"run `eventplan campaign status {plan_id}`.")
        return self._of_its_project(store, plan_id, writing, files), plan_id

    def _of_its_project(self, store: Store, plan_id: str, writing: bool, files: bool) -> Store:
        first = store.first_event(plan_id)
        files = files and store.shares.lacks_files(plan_id)
        if not (first and first.data.get("repository")):
            if files:
                store.fill(plan_id)
            return store
        from eventplan.engine.clones import Clone

        plan = store.load(plan_id)
        assert plan.created.repository is not None
        clone = Clone(plan.created.repository)
        store = store.used_from(clone.root)
        if files or (writing and not store.is_live(plan_id)):
            with clone.held():
                clone.ensure(plan.origin.commit)
                store.fill(plan_id)
        return store

    def with_its_plans(self, campaign_id: str, files: bool) -> Store:
        """The store, with a shared campaign's plans as they are now."""
        store = self.open()
        if store.shares.get(campaign_id):
            self.take_in()
            if store.team or files:
                store.fill(campaign_id)
            if files:
                for member in load_campaign(store, campaign_id).members.values():
                    self._of_its_project(store, member.plan_id, writing=False, files=True)
        return store

    def campaign_named(self, name: str | None) -> str | None:
        """The campaign that an id means; for None, the latest, if this checkout has no plan of its own."""
        store = self.open()
        try:
            return found if (found := self._resolve(store, name)) in store.campaigns() else None
        except PlanError:
            if name is not None and store.team:
                raise
            return next(iter(store.campaigns()), None)

    def with_files(self, plan_id: str | None, at: int | None = None, writing: bool = False) -> tuple[Store, PlanState]:
        store, plan_id = self.find(plan_id, writing=writing)
        return store, store.load_with_files(plan_id, at)


def _settle(store: Store, plan_id: str) -> str | None:
    from eventplan.domain.deliveries import Progress
    from eventplan.domain.requests import Recover
    from eventplan.engine.loop import drive

    before = store.load(plan_id)
    plan = drive(store, plan_id, [Recover()])
    if before.shipment is None or before.shipment.journal is None or plan.shipment:
        return None
    if before.shipment.started.pull_request:
        return f"Publishing plan {plan_id} was interrupted. Run `eventplan publish {plan_id}` to finish it."
    what = f"the interrupted {'undo' if before.shipment.state is Progress.UNDOING else 'apply'} of plan {plan_id}"
    error = plan.shipments[before.shipments.index(before.shipment)].error
    return f"Rolled back {what} ({error.removeprefix('rolled back: ')})." if error else f"Finished {what}."
