"""A plan as a file: the page with its data inside, or a Markdown summary."""

from eventplan.domain import events as ev
from eventplan.domain.ids import Record
from eventplan.domain.state import PlanState
from eventplan.store.store import Store
from eventplan.views.markdown import markdown
from eventplan.views.page.view import diff_text, moment, output_text, page, view
from eventplan.views.status import plan_status, subplan_status, to_json
from eventplan.views.verify import verify

# Diffs of earlier moments and of single subplans, and output, are kept until they add up to this.
BUDGET_CHARS = 20_000_000
MAX_MOMENT_DIFFS = 200


def render(store: Store, plan_id: str, format: str) -> str:
    plan, verification = store.load(plan_id), verify(store, plan_id)
    if format == "markdown":
        return markdown(store.trees, plan, verifies=verification.ok)
    return page({"verification": to_json(verification), **_embedded(store, plan_id, plan.version)})


def _embedded(store: Store, plan_id: str, last: int) -> Record:
    """One frame for each event, holding the values that the fold changed, so that the slider works from disk."""
    budget = BUDGET_CHARS

    def kept(text: Record) -> Record:
        nonlocal budget
        budget -= len(text["text"])
        return text if budget > 0 else {"text": "", "note": "Left out, to keep this report small."}

    final = store.load(plan_id, last)
    merged = kept(diff_text(store, final, None))
    order = {sub.name: index for index, sub in enumerate(final.in_plan_order())}
    plan, frames, moment_diffs, conflicted = PlanState(), [], 0, False
    for event, fact in store.replay(plan_id, plan, last):
        frame: Record = {"event": moment(event)}
        if event.subplan in order:
            frame["subplan"] = to_json(subplan_status(plan.subplans[event.subplan], order[event.subplan]))
        conflicted = conflicted or isinstance(fact, ev.SubplanConflicted)
        merge = fact if isinstance(fact, ev.SubplanMerged) else None
        if not event.subplan or (merge and merge.discarded) or (conflicted and not isinstance(fact, ev.AgentReported)):
            status = plan_status(plan)
            conflicted, status.subplans = bool(status.conflicts), []
            frame["status"] = status.to_json()
        if isinstance(fact, ev.MergeComplete) or (merge and merge.changes):
            moment_diffs += 1
            few = moment_diffs <= MAX_MOMENT_DIFFS and budget > BUDGET_CHARS // 2
            left_out = {"text": "", "note": "This report keeps no diff for this event."}
            frame["diff"] = kept(diff_text(store, plan, None)) if few else left_out
        frames.append(frame)
    subs = final.in_plan_order()
    names = [a.output for sub in subs for a in sub.attempts] + [sub.reused.output for sub in subs if sub.reused]
    names += [verdict.check.output for verdict in final.checks.values()]
    return {
        "view": view(store, plan_id, last),
        "frames": frames,
        "diff": merged,
        "diffs": [[sub.name, kept(diff_text(store, final, sub))] for sub in subs],
        "outputs": {name: kept(output_text(store, plan_id, None, name)) for name in dict.fromkeys(names) if name},
    }
