"""What a user can do to a plan that is stuck or unwanted: cancel, retry, resolve."""

import re
import time
from typing import Literal

from eventplan.domain import events as ev
from eventplan.domain.decide.merge_line import attribute_in, relatives
from eventplan.domain.decide.scheduler import stale_after_rerun
from eventplan.domain.errors import MergeConflictError, PlanError, ValidationError
from eventplan.domain.machines import PLAN
from eventplan.domain.state import FAILED, Changes, PlanState, Subplan
from eventplan.engine import phases
from eventplan.engine.interactive import editor, run_in_terminal
from eventplan.engine.session import Session, current_user, open_session
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.processes import end_marked
from eventplan.store.store import Store
from eventplan.vcs.merge.merger import Merger
from eventplan.views.status import command, display_path, has_passed
from eventplan.workers.sandboxed import marker_of

_MARKER = re.compile(rb"^(?:<{7} ours|>{7} theirs)\r?$", re.MULTILINE)


def cancel(store: Store, plan_id: str, group: str | None) -> None:
    """Ask the plan's runner, and wait until it has acted. With no runner, act in its place."""
    plan = store.load(plan_id)
    Session(store, plan_id, plan).require("plan_cancelled", "cancel")
    targets = plan.select(group) if group else []
    if group and not _unfinished(targets):
        raise PlanError(
            f'cannot cancel subplan "{group}": it is already {targets[0].state}', "there is nothing to stop."
        )
    if store.is_live(plan_id):
        names: list[str | None] = [sub.name for sub in _unfinished(targets)]
        for name in names or [None]:
            store.request_cancel(plan_id, name)
    while store.is_live(plan_id):
        time.sleep(0.02)
        store.advance(plan_id, plan)
        if group and not _unfinished(targets):
            return
    with open_session(store, plan_id) as session:
        plan = session.state
        if not PLAN.allows(plan.state, "plan_cancelled"):
            return
        end_marked(marker_of(store, plan_id))
        if not group:
            phases.cancel(session)
        for sub in _unfinished(plan.select(group)) if group else ():
            session.emit(ev.SubplanCancelled(error="cancelled on request"), sub.name)


def _unfinished(subs: list[Subplan]) -> list[Subplan]:
    return [sub for sub in subs if sub.state in ("queued", "processing")]


def queue_retry(session: Session, group: str | None) -> None:
    plan = session.state
    session.require("plan_retried", "retry")
    if has_passed(plan):
        raise PlanError(f"nothing in plan {plan.id} failed", f"`{command('status', plan)}` says what is next.")
    chosen = {sub.name for sub in _to_retry(plan, group)}
    session.emit(ev.PlanRetried())
    for sub in plan.in_plan_order():
        if sub.name in chosen and sub.state == "conflicted":
            _queue_rerun(session, sub)
        elif sub.name in chosen and sub.state in FAILED and not _failed_needs(plan, sub):
            session.emit(ev.SubplanRetried(reason="user"), sub.name)


def _failed_needs(plan: PlanState, sub: Subplan) -> list[str]:
    return [need for need in sub.needs if plan.subplans[need].state in FAILED]


def _to_retry(plan: PlanState, group: str | None) -> list[Subplan]:
    if group is None:
        return plan.having(*FAILED, "conflicted")
    subs = [sub for sub in plan.select(group) if sub.state in (*FAILED, "conflicted")]
    if not subs:
        raise PlanError(
            f'cannot retry subplan "{group}": it did not fail', f"run `{command('fork', plan, '--from', group)}`."
        )
    names = {sub.name for sub in subs}
    for need in sorted(relatives(plan, subs, "needs").values(), key=lambda need: need.rank):
        if need.state in FAILED and need.name not in names:
            message = f'cannot retry subplan "{group}": its dependency "{need.name}" failed (event {need.ended})'
            raise PlanError(message, f"run `{command('retry', plan, '--subplan', need.name)}`.")
    return [*subs, *relatives(plan, subs, "dependents").values()]


def _queue_rerun(session: Session, sub: Subplan) -> None:
    session.emit(ev.SubplanRetried(reason="conflict"), sub.name)
    for other in stale_after_rerun(session.state, sub):
        session.emit(ev.SubplanRetried(reason="stale"), other.name)


def resolve(session: Session, boundaries: Boundaries, how: Literal["rerun", "take", "edit"], take: str | None) -> None:
    """Log a resolution. Nothing is committed unless all of it succeeds."""
    plan = session.state
    session.require("conflict_resolved", "resolve")
    conflicted = plan.having("conflicted")
    if take is not None:
        involved = {name for item in plan.conflicts() for name in item["subplans"]}
        if plan.find(take).name not in involved:
            raise ValidationError(f'subplan "{take}" is in no conflict', f"take one of {', '.join(sorted(involved))}.")
        conflicted = [sub for sub in conflicted if any(take in item["subplans"] for item in sub.conflicts or ())]
    session.emit(ev.ConflictResolved(how=how, take=take, user=current_user()))
    merger = Merger(session.store.trees)
    # The taken subplan goes first, so that the others then lose to its lines.
    for sub in sorted(conflicted, key=lambda sub: sub.name != take):
        assert sub.result is not None
        if how == "rerun":
            _queue_rerun(session, sub)
        elif how == "take":
            side: Literal["ours", "theirs"] = "theirs" if sub.name == take else "ours"
            merge = merger.merge_revision(plan.tree, plan.pending, sub.result, side)
            discarded = attribute_in(plan, merge.discarded, sub)
            session.emit(ev.SubplanMerged(changes=merge.changes, discarded=discarded, resolution=side), sub.name)
        else:
            changes = _edit(session, boundaries, sub)
            session.emit(ev.SubplanMerged(changes=changes, discarded=[], resolution="edit"), sub.name)


def _edit(session: Session, boundaries: Boundaries, sub: Subplan) -> Changes:
    plan, trees = session.state, session.store.trees
    assert sub.result is not None
    merged = trees.write(plan.tree, plan.pending)
    merge = Merger(trees).merge_revision(plan.tree, plan.pending, sub.result, "markers")
    marked, paths = trees.write(merged, merge.changes), [item["path"] for item in merge.discarded]
    code, edited = 0, marked
    if paths:
        # The editor's name is the user's own shell text, and may hold options. The paths are arguments.
        argv = ["/bin/sh", "-c", f'{editor()} "$@"', "sh"]
        code, edited = run_in_terminal(session.store, boundaries, plan, marked, argv, paths)
    again = f"nothing was changed. Run `{command('resolve', plan, '--edit')}` again."
    if code:
        raise MergeConflictError(f"the editor ended with exit code {code}", again)
    changes = {path: new for path, (_, new) in trees.diff(merged, edited).items()}
    for path in changes:
        now, ours, theirs = (trees.file(tree, path) for tree in (edited, merged, sub.result.tree))
        counts = [len(_MARKER.findall(trees.read(e))) if e and not trees.is_huge(e) else 0 for e in (now, ours, theirs)]
        if counts[0] > max(counts[1:]):
            raise MergeConflictError(f"{display_path(path)} still has conflict markers", again)
    return changes
