"""What the page shows. It all comes from the one fold; the page's script only draws it."""

import base64
import json
from hashlib import sha256
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from eventplan.domain import events as ev
from eventplan.domain.chain import Event
from eventplan.domain.ids import JobKey, Record
from eventplan.domain.moves import Move, moves, objection
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.work import Mode
from eventplan.store.store import Store
from eventplan.views.output import tail
from eventplan.views.status import plan_status, to_json, whole_status
from eventplan.views.timeline import narrate
from eventplan.views.words import plain_state

SHOWN_BYTES = 200_000
_SCRIPTS = ("sources.js", "elements.js", "draw.js", "diff.js", "review.js", "actions.js", "campaign.js", "page.js")


def critical_path(plan: PlanState) -> list[str]:
    """From the subplan that ended last, back through whatever each one last had to wait for."""
    path: list[str] = []
    merged = plan.in_merge_order()
    previous = {later.name: earlier for earlier, later in pairwise(merged)}
    candidates = list(plan.subplans.values())
    while candidates := [sub for sub in candidates if sub.turn.ended and (sub.attempts or sub.reused)]:
        sub = max(candidates, key=lambda sub: sub.turn.ended)
        path.append(sub.name)
        candidates = [plan.subplans[need] for need in sub.needs]
        if (sub.turn.on_top or plan.settings.mode is Mode.SEQUENTIAL) and sub.name in previous:
            candidates.append(previous[sub.name])
    return path[::-1]


def moment(event: Event) -> Record:
    return {"version": event.version, "at": event.at, "type": event.type, "text": narrate(event)}


def row(sub: Subplan) -> list[object]:
    """What the graph and the timeline need, kept small for plans of thousands."""
    spans = [(attempt.started_at, attempt.ended_at, attempt.state) for attempt in sub.attempts]
    return [
        sub.name,
        "waiting" if sub.is_asking else sub.state,
        sub.needs,
        spans,
        sub.reused is not None,
        sub.trouble.error and sub.trouble.error[:300],
    ]


def details(plan: PlanState, sub: Subplan) -> Record:
    agent = any(spec.agent for spec in sub.spec.contenders)
    return {**to_json(whole_status(plan, sub, 0)), "has_agent": agent, "has_result": sub.latest is not None}


def overview(plan: PlanState, live: bool = False, root: Path | None = None) -> Record:
    """A plan's status without what grows with its size. With no `root`, it is a moment of the past."""
    status = plan_status(plan, live, root, with_subplans=False)
    words = plain_state(status, past=root is None)
    status.changed = []
    return {**status.to_json(), "words": words, "passed": plan.has_passed, "tree": plan.tree}


def _actions(plan: PlanState, live: bool) -> list[str]:
    possible = moves(plan, live)
    # A campaign's plan has no files of the user's to change.
    actions: list[str] = [move for move in possible if not (plan.created.repository and move is Move.APPLY)]
    if live:
        return actions
    if plan.has_passed and not objection(plan, ev.ApplyStarted):
        actions += ["branch", "publish"]
    if not objection(plan, ev.CandidateOpened):
        actions.append("revise")
    return actions


def view(store: Store, plan: PlanState, live: bool, latest: bool) -> Record:
    opened = store.last_event(plan.id, ev.CandidateOpened.type, plan.version)
    return {
        "status": overview(plan, live, store.root if latest else None),
        "rows": list(map(row, plan.in_plan_order())),
        "event": moment(event := store.event(plan.id, plan.version)),
        "last": store.last_version(plan.id),
        "position": event.position if latest else store.last_position(plan.id),
        "base": plan.base,
        "critical": critical_path(plan),
        "actions": _actions(plan, live) if latest else [],
        "revised": opened and {"why": opened.data["why"], "subplan": opened.data["subplan"]},
        "campaign": plan.created.repository and plan.created.repository.campaign,
    }


def earlier_candidate(store: Store, plan: PlanState) -> PlanState | None:
    """The plan just before its last drop, amendment or rebase."""
    opened = store.last_event(plan.id, ev.CandidateOpened.type, plan.version)
    return store.load(plan.id, opened.version - 1) if opened else None


def output_text(store: Store, plan_id: str, key: JobKey | None, stored: str | None) -> Record:
    if store.is_collected(plan_id):
        return {"text": "", "note": "gc has freed this plan's output."}
    data = tail(store, plan_id, key, stored, SHOWN_BYTES + 1)
    note = "This is the end; `eventplan logs` prints it all." if len(data) > SHOWN_BYTES else None
    return {"text": data[-SHOWN_BYTES:].decode(errors="replace"), "note": note}


def resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def page(embedded: Record | None = None) -> str:
    """The whole page in one piece. Its policy lets only its own script run, whatever the data holds."""
    html, style, *scripts = map(resource, ("page.html", "page.css", *_SCRIPTS))
    script = "\n".join(scripts)

    def source(text: str) -> str:
        return f"'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"

    policy = (
        f"default-src 'none'; connect-src 'self'; img-src data:; style-src {source(style)}; script-src {source(script)}"
    )
    data = json.dumps(embedded).replace("<", "\\u003c")
    return html.format(policy=policy, style=style, script=script, data=data)
