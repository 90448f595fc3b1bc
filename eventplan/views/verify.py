"""Proving a plan's record: its chain, its transitions, its files, its merges and its projections."""

import re
from dataclasses import dataclass, field, replace
from functools import cache

from eventplan.domain import events as ev
from eventplan.domain.candidates import Candidate, Side
from eventplan.domain.decide.scheduling.merge_line import starting_candidate
from eventplan.domain.errors import EventplanError, StoreError, ValidationError
from eventplan.domain.fold import fold
from eventplan.domain.state import PlanState
from eventplan.domain.work import MergeStrategy
from eventplan.store.campaigns import load_campaign
from eventplan.store.projections import Plans
from eventplan.store.store import BrokenHistoryError, Store
from eventplan.vcs.merge.drivers import Drivers
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.trees import hash_of


@dataclass(frozen=True)
class Verification:
    """`problem` names the first bad event, and `version` is that event's."""

    plan_id: str
    ok: bool
    events: int
    head: str
    problem: str | None = None
    version: int | None = None
    projections_rebuilt: bool = False
    # For a commit: its id, and the checks that passed on its tree.
    commit: str | None = None
    checks: list[str] = field(default_factory=list)
    # How many files an import lacks, as only the plan's author has them.
    left_out: int = 0
    # For each of those checks: "clean", or what it borrowed.
    saw: dict[str, str] = field(default_factory=dict)
    # For a commit that is not exactly what was checked: the plan's files that are, and all files that are not.
    as_checked: list[str] = field(default_factory=list)
    not_as_checked: list[str] = field(default_factory=list)


def read_head(pasted: str) -> str:
    """A hash as a person gives it. One that is cut short must not pass for a broken chain."""
    if not re.fullmatch("[0-9a-f]{64}", head := pasted.strip().lower()):
        raise ValidationError(f'"{head}" is not the hash of an event', "give all 64 of its digits.")
    return head


def verify(store: Store, plan_id: str, head: str | None = None) -> Verification:
    if refusal := _refused_by_the_team(store, plan_id):
        return refusal
    return verify_record(store, plan_id, head)


def _refused_by_the_team(store: Store, stream: str) -> Verification | None:
    problem = store.team.problems.get(stream) if store.team else None
    return Verification(stream, False, store.last_version(stream), "", str(problem)) if problem else None


def verify_record(store: Store, plan_id: str, head: str | None = None) -> Verification:
    """What this store has of it."""
    # Read first: in a live run the log may pass this row, but can never fall behind it.
    projected = store.projected_plan(plan_id)
    plan = PlanState()
    before = PlanState()
    with_files = not store.is_collected(plan_id)
    seen = set[str]()
    position = 0
    head_found = head is None
    rows = {}
    merger = cache(lambda: Merger(store.trees, before.settings.merge, Drivers(store.trees, before)))
    try:
        for event, fact in store.replay(plan_id, plan, strict=True):
            try:
                if event.position <= position:
                    raise StoreError("it is out of order in the store")
                if with_files:
                    _check_objects(store, fact, seen)
                    if before.creation:
                        _check_merge(store, merger(), before, event.subplan or "", fact)
            except (EventplanError, LookupError, AssertionError) as error:
                raise BrokenHistoryError(event, error) from None
            fold(before, event, fact)
            position = event.position
            head_found = head_found or event.hash == head
            if event.type in Plans.types:
                name = plan.created.name.encode(errors="replace").decode()
                rows[event.version] = (name, plan.shown, plan.created_at, event.version)
    except StoreError as error:
        version = error.event.version if isinstance(error, BrokenHistoryError) else plan.version + 1
        return Verification(plan_id, False, before.version, before.head, str(error), version)
    problem = None
    if not head_found:
        problem = f"no event of plan {plan_id} has the hash {head}: the chain was cut short or rewritten"
    elif projected and isinstance(projected[3], int) and projected[3] > plan.version:
        problem = f"event {plan.version + 1} of plan {plan_id} is missing: the plan once had {projected[3]} events"
    if problem:
        return Verification(plan_id, False, plan.version, plan.head, problem, plan.version + 1)
    sound = projected == rows.get(max(rows, default=0)) or (store.is_live(plan_id) and projected in rows.values())
    if rebuilt := not (sound and store.results_are_sound(plan_id)):
        store.log.rebuild()
    left_out = sum(map(store.trees.objects.is_withheld, seen & store.trees.objects.withheld))
    return Verification(plan_id, True, plan.version, plan.head, projections_rebuilt=rebuilt, left_out=left_out)


def verify_campaign(store: Store, campaign_id: str, head: str | None) -> Verification:
    """Its own chain, and each of its plans through the last hash that the campaign saw of it."""
    if refusal := _refused_by_the_team(store, campaign_id):
        return refusal
    try:
        campaign = load_campaign(store, campaign_id)
        _check_objects(store, campaign.created, set())
    except StoreError as error:
        version = error.event.version if isinstance(error, BrokenHistoryError) else 1
        return Verification(campaign_id, False, version - 1, "", str(error), version)
    whole = Verification(campaign_id, True, campaign.version, campaign.head)
    if head and not any(event.hash == head for event in store.log.events(campaign_id)):
        return replace(whole, ok=False, problem=f"no event of campaign {campaign_id} has the hash {head}")
    for name, member in campaign.members.items():
        if member.report.head or store.has(member.plan_id):
            if not (one := verify(store, member.plan_id, member.report.head)).ok:
                return replace(whole, ok=False, problem=f"{name}: {one.problem}", version=one.version)
            whole = replace(whole, events=whole.events + one.events)
    return whole


def _check_objects(store: Store, fact: ev.Fact, seen: set[str]) -> None:
    for name in store.objects_named(fact, seen):
        if not store.trees.objects.is_withheld(name):
            for _ in store.trees.objects.chunks(name):
                pass


def _check_merge(store: Store, merger: Merger, plan: PlanState, name: str, fact: ev.Fact) -> None:
    """Do again, from the state just before an event, the merge that it records."""
    if _gives_the_same(merger, plan, name, fact):
        return
    if _needs_what_stayed_at_home(store, plan):
        return
    if plan.created.merges_any_size:
        unlimited = Merger(store.trees, plan.settings.merge, limited=False)
        if _gives_the_same(unlimited, plan, name, fact):
            return
    raise StoreError("doing its merge again gives another result")


def _needs_what_stayed_at_home(store: Store, plan: PlanState) -> bool:
    """A shared plan's result travels without a file that holds its author's private lines."""
    trees = store.trees
    if not (trees.objects.withheld and store.shares.get(plan.id)):
        return False
    changes = (trees.diff(*sub.revision) for sub in plan.subplans.values() if sub.revision)
    entries = (entry for diff in changes for pair in diff.values() for entry in pair if entry)
    return any(trees.objects.is_withheld(hash_of(entry)) for entry in entries)


def _gives_the_same(merger: Merger, plan: PlanState, name: str, fact: ev.Fact) -> bool:
    match fact:
        case ev.MergeComplete(actors_calls=None):
            return fact.tree == merger.evaluate(plan.merged_so_far).tree
        case ev.SubplanStarted(tree=tree) | ev.SubplanReused(base=tree):
            return tree == merger.clean_tree(starting_candidate(plan, plan.subplans[name]))
        case ev.SubplanMerged(resolution=Side.EDIT, settled=None):
            return True  # no resolution was kept to do it again with
        case ev.AmendmentCarried() | ev.SubplanConflicted() if (sub := plan.subplans[name]).corrections.lacks:
            assert sub.revision is not None
            settled = fact.settled if isinstance(fact, ev.AmendmentCarried) else None
            candidate = Candidate(
                sub.revision.tree, [sub.corrections.lacks[0].revision], {settled.key: settled} if settled else {}
            )
            carried = merger.using(MergeStrategy.GIT_THREE_WAY).evaluate(candidate).clean_tree
            return carried == (fact.tree if isinstance(fact, ev.AmendmentCarried) else None)
        case ev.SubplanMerged() | ev.SubplanConflicted():
            revision = plan.subplans[name].revision
            assert revision is not None
            if isinstance(fact, ev.SubplanConflicted):
                redone = merger.merge_revision(plan.tree, plan.pending, revision)
                return [item.path for item in redone.conflicts] == [item.path for item in fact.conflicts]
            known, side = ({fact.settled.key: fact.settled}, None) if fact.settled else ({}, fact.resolution)
            redone = merger.merge_revision(plan.tree, plan.pending, revision, known, side)
            return not redone.conflicts and redone.changes == fact.changes
    return True
