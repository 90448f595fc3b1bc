"""`gc`: free the trees and output of old plans. Their events stay."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from eventplan.domain import events as ev
from eventplan.domain.errors import PlanError
from eventplan.domain.machines import PLAN
from eventplan.domain.state import PlanState
from eventplan.engine.session import current_user, open_session
from eventplan.sandbox.pool import cache_folder, sweep
from eventplan.store.locks import Lock
from eventplan.store.store import Store
from eventplan.vcs.disk import remove


@dataclass(frozen=True)
class Collection:
    """The plans that lose their files, and the space. `freed` is false in a dry run, or while a plan is running."""

    plans: list[str]
    objects: int
    bytes: int
    freed: bool


def _is_due(store: Store, plan_id: str, cutoff: datetime, unapplied: bool) -> bool:
    if store.is_live(plan_id) or store.is_collected(plan_id):
        return False
    return _is_old(store.load(plan_id), cutoff, unapplied)


def _is_old(plan: PlanState, cutoff: datetime, unapplied: bool) -> bool:
    applied = plan.state == "apply.complete"
    old = datetime.fromisoformat(plan.updated_at) <= cutoff
    return old and (applied or unapplied) and PLAN.allows(plan.state, "plan_collected")


def _unreachable(store: Store, going: list[str]) -> dict[str, int]:
    kept: set[str] = set()
    for summary in store.plans():
        if summary.id not in going and not store.is_collected(summary.id):
            for event in store.log.events(summary.id):
                for _ in store.objects_named(event, kept):
                    pass
    objects = store.trees.objects
    return {name: os.path.getsize(objects.path(name)) for name in objects.names() if name not in kept}


def collect(store: Store, older_than_days: float, unapplied: bool, dry_run: bool) -> Collection:
    # What is kept is worked out from the list of plans, so that list must not be a damaged one.
    store.log.rebuild()
    cutoff = datetime.now(UTC) - timedelta(days=older_than_days)
    going = [summary.id for summary in store.plans() if _is_due(store, summary.id, cutoff, unapplied)]
    if not dry_run:
        for plan_id in list(going):
            try:
                with open_session(store, plan_id) as session:
                    if not _is_old(session.state, cutoff, unapplied):
                        raise PlanError
                    session.require("plan_collected", "collect")
                    session.emit(ev.PlanCollected(user=current_user()))
            except PlanError:  # someone took it up meanwhile
                going.remove(plan_id)
        try:
            with Lock.take(store.path("locks", "objects"), wait=False):
                return _free(store, going)
        except BlockingIOError:
            pass  # a running plan may rely on objects that no event names yet
    doomed = _unreachable(store, going)
    return Collection(going, len(doomed), sum(doomed.values()), freed=False)


def _free(store: Store, going: list[str]) -> Collection:
    doomed = _unreachable(store, going)
    # These name objects too, and go first, so that a crash leaves nothing that names a missing one.
    sweep(cache_folder(), drain=store.folder)
    for name in ("snapshots", "live"):
        remove(store.path(name))
    for name in doomed:
        os.unlink(store.trees.objects.path(name))
    for draft in store.path("trees", "objects").glob("tmp_*"):
        draft.unlink()
    return Collection(going, len(doomed), sum(doomed.values()), freed=True)
