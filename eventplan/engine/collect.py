"""`gc`: free the trees and output of old plans. Their events stay."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from eventplan.delivery.forges.answers import sweep_answers
from eventplan.domain import events as ev
from eventplan.domain.campaigns import RepositoryState, has_open_pull_request, report_on
from eventplan.domain.candidates import display_path
from eventplan.domain.errors import PlanError
from eventplan.domain.ids import EMPTY
from eventplan.domain.moves import objection
from eventplan.domain.requests import Collect
from eventplan.domain.showing import Landing
from eventplan.domain.state import PlanState, Stage
from eventplan.engine.clones import folder_of, sweep_clones
from eventplan.engine.loop import drive
from eventplan.sandbox.environments.prepared import trim
from eventplan.sandbox.filling.twin import twin_folder
from eventplan.sandbox.pool import sweep
from eventplan.store.campaigns import load_campaign
from eventplan.store.location import cache_folder
from eventplan.store.locks import Lock
from eventplan.store.store import NewerHistoryError, Store
from eventplan.vcs.commits import unknown_to_git
from eventplan.vcs.disk import remove
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import Trees, hash_of

_OVER = RepositoryState.MERGED, RepositoryState.CLOSED, RepositoryState.UNCHANGED


@dataclass(frozen=True)
class Collection:
    """The plans that lose their files, and the space. `freed` is false in a dry run, or while a plan is running."""

    plans: list[str]
    objects: int
    bytes: int
    freed: bool
    # The plans that are old and have landed, but stay, each with the reason.
    kept: dict[str, str] = field(default_factory=dict)


def _has_landed(plan: PlanState) -> bool:
    return report_on(plan).state in _OVER if plan.created.repository else plan.shown == Landing.APPLIED


def _why_the_team_keeps(store: Store, plan: PlanState, shared: bool) -> str | None:
    if store.shares.get(plan.id) is None:
        return None
    if not (_has_landed(plan) or plan.stage is Stage.CANCELLED) or has_open_pull_request(plan):
        return "it is shared, and has not ended"
    return None if shared else "it is shared; --shared frees it for everyone"


def _why_kept(store: Store, plan: PlanState, unapplied: bool, last_copies: bool) -> str | None:
    if has_open_pull_request(plan) and not unapplied:
        return "its pull request was open when it was last seen; --unapplied frees it"
    if last_copies:
        return None
    if path := _last_copy(store, plan):
        return f"it has the last copy of {display_path(path)} as it was before the apply; --last-copies frees it"
    return None


def _last_copy(store: Store, plan: PlanState) -> str | None:
    """A file of the user's that an apply deleted or wrote over, and that git cannot bring back."""
    trees = store.trees
    committed = plan.origin.committed or EMPTY
    for journal in (one.started for one in plan.landed(ev.DeliveryKind.FILES)):
        stays = {hash_of(entry) for entry in journal.after.values() if entry}
        if store.shares.lacks_files(plan.id):
            break
        lost = {
            path: old
            for path, old in journal.before.items()
            if old
            and hash_of(old) not in stays
            and _is_lost(trees, old, journal.after[path], trees.file(committed, path))
        }
        paths: Iterable[str] = lost
        if lost and store.checkout and is_checkout(store.root):
            paths = unknown_to_git(trees, store.root, trees.write(EMPTY, dict(lost)))
        for path in paths:
            return path
    return None


def _is_lost(trees: Trees, old: str, new: str | None, committed: str | None) -> bool:
    """Whether it had a line that neither its new version nor its committed one has."""
    if old == committed:
        return False
    if new is None or any(map(trees.is_huge, (old, new, committed))):
        return True
    elsewhere = {line for entry in (new, committed) if entry for line in trees.read(entry).splitlines()}
    return not elsewhere.issuperset(trees.read(old).splitlines())


def _unreachable(store: Store, going: list[str]) -> dict[str, int]:
    kept: set[str] = set()
    leaving = set(going)
    for stream in [*(summary.id for summary in store.plans()), *store.campaigns()]:
        if stream not in leaving and not store.is_collected(stream):
            store.objects_kept_by(stream, kept)
    return {name: size for name, size in store.trees.objects.sizes().items() if name not in kept}


def collect(
    store: Store, older_than_days: float, unapplied: bool, last_copies: bool, shared: bool, dry_run: bool
) -> Collection:
    # What is kept is worked out from the list of plans, so that list must not be a damaged one.
    store.log.rebuild()
    cutoff = datetime.now(UTC) - timedelta(days=older_than_days)
    due: dict[str, int] = {}
    kept: dict[str, str] = {}
    for summary in store.plans():
        if summary.live or store.is_collected(summary.id):
            continue
        try:
            plan = store.load(summary.id)
        except NewerHistoryError:
            kept[summary.id] = "a newer release of eventplan ran it"
            continue
        if datetime.fromisoformat(plan.updated_at) > cutoff or objection(plan, ev.PlanCollected):
            continue
        if not (unapplied or _has_landed(plan)):
            continue
        if reason := _why_the_team_keeps(store, plan, shared) or _why_kept(store, plan, unapplied, last_copies):
            kept[plan.id] = reason
        else:
            due[plan.id] = plan.version
    going = list(due)
    if not dry_run:
        for plan_id, version in due.items():
            try:
                drive(store, plan_id, [Collect(version)])
            except PlanError:  # someone took it up meanwhile
                going.remove(plan_id)
        try:
            with Lock.take(store.path("locks", "objects"), wait=False):
                return replace(_free(store, going), kept=kept)
        except BlockingIOError:
            pass  # a running plan may rely on objects that no event names yet
    doomed = _unreachable(store, going)
    return Collection(going, len(doomed), sum(doomed.values()), freed=False, kept=kept)


def _free(store: Store, going: list[str]) -> Collection:
    doomed = _unreachable(store, going)
    # These name objects too, and go first, so that a crash leaves nothing that names a missing one.
    sweep(cache_folder(), drain=store.folder)
    clones: set[Path] = set()
    for campaign_id in store.campaigns():
        with suppress(NewerHistoryError):
            clones |= {folder_of(member.repository) for member in load_campaign(store, campaign_id).members.values()}
    sweep_clones(clones)
    sweep_answers()
    for root in (store.root, *clones):
        remove(twin_folder(root))
    trim(cache_folder(), drain={store.root, *clones})
    for name in ("snapshots", "live", "shared"):
        remove(store.path(name))
    store.trees.objects.remove(doomed)
    return Collection(going, len(doomed), sum(doomed.values()), freed=True)
