"""`gc`: free the trees and output of old plans. Their events stay."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from eventplan.domain import events as ev
from eventplan.domain.campaigns import RepositoryState, report_on
from eventplan.domain.commands import Collect
from eventplan.domain.errors import PlanError
from eventplan.domain.moves import objection
from eventplan.domain.state import Stage
from eventplan.engine.clones import folder_of, sweep_clones
from eventplan.engine.loop import drive
from eventplan.sandbox.pool import cache_folder, sweep
from eventplan.sandbox.prepared import trim
from eventplan.store.campaigns import load_campaign
from eventplan.store.locks import Lock
from eventplan.store.store import Store
from eventplan.vcs.disk import remove

_OVER = RepositoryState.MERGED, RepositoryState.CLOSED, RepositoryState.UNCHANGED


@dataclass(frozen=True)
class Collection:
    """The plans that lose their files, and the space. `freed` is false in a dry run, or while a plan is running."""

    plans: list[str]
    objects: int
    bytes: int
    freed: bool


def _due_at(store: Store, plan_id: str, cutoff: datetime, unapplied: bool) -> int | None:
    """The plan's version, if it is due."""
    if store.is_live(plan_id) or store.is_collected(plan_id):
        return None
    plan = store.load(plan_id)
    old = datetime.fromisoformat(plan.updated_at) <= cutoff
    # A campaign still needs the files of a pull request that is open.
    done = report_on(plan).state in _OVER if plan.created.repository else plan.stage is Stage.APPLIED
    due = old and (done or unapplied) and not objection(plan, ev.PlanCollected)
    return plan.version if due else None


def _unreachable(store: Store, going: list[str]) -> dict[str, int]:
    kept: set[str] = set()
    leaving = set(going)
    for stream in [*(summary.id for summary in store.plans()), *store.campaigns()]:
        if stream not in leaving and not store.is_collected(stream):
            for fact in store.facts(stream):
                for _ in store.objects_named(fact, kept):
                    pass
    return {name: size for name, size in store.trees.objects.sizes().items() if name not in kept}


def collect(store: Store, older_than_days: float, unapplied: bool, dry_run: bool) -> Collection:
    # What is kept is worked out from the list of plans, so that list must not be a damaged one.
    store.log.rebuild()
    cutoff = datetime.now(UTC) - timedelta(days=older_than_days)
    due = {one.id: version for one in store.plans() if (version := _due_at(store, one.id, cutoff, unapplied))}
    going = list(due)
    if not dry_run:
        for plan_id, version in due.items():
            try:
                drive(store, plan_id, [Collect(version)])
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
    members = (member for one in store.campaigns() for member in load_campaign(store, one).members.values())
    sweep_clones(clones := {folder_of(member.repository) for member in members})
    trim(cache_folder(), drain={store.root, *clones})
    for name in ("snapshots", "live"):
        remove(store.path(name))
    store.trees.objects.remove(doomed)
    return Collection(going, len(doomed), sum(doomed.values()), freed=True)
