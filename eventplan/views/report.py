"""A plan as a file: the page with its data inside, or a Markdown summary."""

import re

from eventplan.domain import events as ev
from eventplan.domain.ids import Record
from eventplan.domain.state import PlanState
from eventplan.store.store import Store
from eventplan.views.changeset import changeset
from eventplan.views.page.view import diff_text, moment, output_text, page, view
from eventplan.views.status import PlanStatus, plan_status, subplan_status, to_json
from eventplan.views.verify import verify

# Diffs of earlier moments and of single subplans, and output, are kept until they add up to this.
BUDGET_CHARS = 20_000_000
MAX_MOMENT_DIFFS = 200
MAX_GRAPH_SUBPLANS = 60


def render(store: Store, plan_id: str, format: str) -> str:
    plan, verification = store.load(plan_id), verify(store, plan_id)
    if format == "markdown":
        files = {} if plan.collected else changeset(store.trees, plan).files
        return _markdown(plan_status(plan, store.is_live(plan_id)), files, verification.ok)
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


def _text(text: str) -> str:
    """As character references, punctuation is text in Markdown, in HTML and in a table's cell."""
    return re.sub(r"[\\`*_\[\]<>|&#!~$@:]|^[-+=]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def _label(text: str) -> str:
    return re.sub(r"[^\w ./-]", lambda match: f"#{ord(match[0])};", text)


def _graph(status: PlanStatus) -> list[str]:
    if len(status.subplans) > MAX_GRAPH_SUBPLANS:
        return [f"The graph of {len(status.subplans):,} subplans is too large to draw here."]
    index = {sub.name: sub.index for sub in status.subplans}
    lines = ["```mermaid", "flowchart LR"]
    for sub in sorted(status.subplans, key=lambda sub: sub.index):
        lines.append(f'  s{sub.index}["{_label(sub.name)}<br>{sub.state}"]')
        lines += [f"  s{index[need]} --> s{sub.index}" for need in sub.needs]
    return [*lines, "```"]


def _markdown(status: PlanStatus, files: dict[str, str], verifies: bool) -> str:
    chain = f"The log {'verifies' if verifies else '**does not verify**'}, with head `{status.head}`."
    lines = [f"## {_text(status.name)}", "", f"Plan {_text(status.id)}: **{status.phase} {status.state}**. {chain}", ""]
    lines += [*_graph(status), "", "| Subplan | State | Attempts | Work | Error |", "|---|---|---|---|---|"]
    for sub in sorted(status.subplans, key=lambda sub: sub.index):
        cells = sub.name, sub.state, "reused" if sub.cached else str(sub.attempt), sub.work[:200], sub.error or ""
        lines.append(f"| {' | '.join(map(_text, cells))} |")
    sections = {
        "Warnings": [text for text in status.warnings if not any(text in check.warnings for check in status.checks)],
        "Conflicts": [f"{item.path}, between {' and '.join(item.subplans)}" for item in status.conflicts],
        "Discarded by the merge": [f"{item.path}, between {' and '.join(item.subplans)}" for item in status.discarded],
        "Checks": [
            f"{'passed' if check.passed else 'failed'} - {check.command}"
            + (f" (culprits {', '.join(check.culprits)})" if check.culprits else "")
            + "".join(f". Warning: {warning}" for warning in check.warnings)
            for check in status.checks
        ],
        "Definition of done": [f"{item['verdict']} - {item['text']}" for item in status.decisions],
        "Changed files": [f"{kind} {path}" for path, kind in files.items()],
    }
    for title, items in sections.items():
        if items:
            lines += ["", f"### {title}", "", *(f"- {_text(item)}" for item in items)]
    return "\n".join(lines) + "\n"
