"""Proving a plan's record: its chain, its transitions, its files, its merges and its projections."""

import re
from dataclasses import dataclass

import pydantic

from eventplan.domain.chain import Event
from eventplan.domain.decide.merge_line import start_tree
from eventplan.domain.errors import EventplanError, StoreError, ValidationError
from eventplan.domain.events import MODELS
from eventplan.domain.state import PlanState
from eventplan.store.projections import Plans
from eventplan.store.store import BrokenHistoryError, Store
from eventplan.vcs.merge.merger import Merger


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


def read_head(pasted: str) -> str:
    """A hash as a person gives it. One that is cut short must not pass for a broken chain."""
    if not re.fullmatch("[0-9a-f]{64}", head := pasted.strip().lower()):
        raise ValidationError(f'"{head}" is not the hash of an event', "give all 64 of its digits.")
    return head


def verify(store: Store, plan_id: str, head: str | None = None) -> Verification:
    # Read first: in a live run the log may pass this row, but can never fall behind it.
    projected = store.projected_plan(plan_id)
    plan, before = PlanState(), PlanState()
    with_files, seen = not store.is_collected(plan_id), set[str]()
    position, head_found, rows = 0, head is None, {}
    try:
        for event in store.replay(plan_id, plan):
            try:
                MODELS[event.type].model_validate(event.data)
                if event.position <= position:
                    raise StoreError("it is out of order in the store")
                if with_files:
                    _check_objects(store, event, seen)
                    _check_merge(store, before, event)
            except (EventplanError, pydantic.ValidationError, LookupError, AssertionError) as error:
                raise BrokenHistoryError(event, error) from None
            before.apply(event)
            position, head_found = event.position, head_found or event.hash == head
            if event.type in Plans.types:
                name = plan.created["name"].encode(errors="replace").decode()
                rows[event.version] = (name, plan.state, plan.created_at, event.version)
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
    return Verification(plan_id, True, plan.version, plan.head, projections_rebuilt=rebuilt)


def _check_objects(store: Store, event: Event, seen: set[str]) -> None:
    for name in store.objects_named(event, seen):
        for _ in store.trees.objects.chunks(name):
            pass


def _check_merge(store: Store, plan: PlanState, event: Event, limited: bool = True) -> None:
    """Do again, from the state just before an event, the merge that it records."""
    data, trees = event.data, store.trees
    if event.type == "merge_complete" and data["tool_calls"] is None:
        recorded, redone = data["tree"], trees.write(plan.tree, plan.pending)
    elif event.type in ("subplan_started", "subplan_reused"):
        recorded = data["tree" if event.type == "subplan_started" else "base"]
        redone = (
            start_tree(plan, Merger(trees, plan.settings["merge"], limited), plan.subplans[event.subplan or ""]) or ""
        )
    elif event.type in ("subplan_merged", "subplan_conflicted") and data.get("resolution") != "edit":
        result = plan.subplans[event.subplan or ""].result
        assert result is not None
        merge = Merger(trees, plan.settings["merge"], limited).merge_revision(
            plan.tree, plan.pending, result, data.get("resolution")
        )
        recorded = repr((sorted(data.get("changes", {}).items()), [item["path"] for item in data.get("conflicts", [])]))
        redone = repr((sorted(merge.changes.items()), [item["path"] for item in merge.conflicts]))
    else:
        return
    if recorded != redone and limited and "checkout" not in plan.created:
        _check_merge(store, plan, event, limited=False)
    elif recorded != redone:
        raise StoreError("doing its merge again gives another result")
