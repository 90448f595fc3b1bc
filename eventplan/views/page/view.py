"""What the page shows. It all comes from the one fold; the page's script only draws it."""

import base64
import json
from hashlib import sha256
from importlib.resources import files
from itertools import pairwise

from eventplan.domain.chain import Event
from eventplan.domain.ids import AttemptKey, Record
from eventplan.domain.moves import moves
from eventplan.domain.state import PlanState, Subplan
from eventplan.domain.work import Mode
from eventplan.store.store import Store
from eventplan.vcs.patches import patch
from eventplan.views.changeset import work_of
from eventplan.views.output import tail
from eventplan.views.status import plan_status
from eventplan.views.timeline import narrate

SHOWN_BYTES = 200_000


def critical_path(plan: PlanState) -> list[str]:
    """From the subplan that ended last, back through whatever each one last had to wait for."""
    path: list[str] = []
    merged = plan.in_merge_order()
    previous = {later.name: earlier for earlier, later in pairwise(merged)}
    candidates = list(plan.subplans.values())
    while candidates := [sub for sub in candidates if sub.ended and (sub.attempts or sub.reused)]:
        sub = max(candidates, key=lambda sub: sub.ended)
        path.append(sub.name)
        candidates = [plan.subplans[need] for need in sub.needs]
        if (sub.on_top or plan.settings.mode is Mode.SEQUENTIAL) and sub.name in previous:
            candidates.append(previous[sub.name])
    return path[::-1]


def moment(event: Event) -> Record:
    return {"version": event.version, "at": event.at, "type": event.type, "text": narrate(event)}


def view(store: Store, plan_id: str, at: int | None) -> Record:
    live = store.is_live(plan_id)
    plan = store.load(plan_id, at)
    # In this order, so that a page which follows from `position` misses nothing.
    position, last = store.last_position(plan_id), store.last_version(plan_id)
    return {
        "status": plan_status(plan, live and at is None).to_json(),
        "event": moment(store.event(plan_id, plan.version)),
        "last": last,
        "position": position,
        "critical": critical_path(plan),
        "actions": moves(plan, live) if at is None else [],
    }


def diff_text(store: Store, plan: PlanState, sub: Subplan | None) -> Record:
    if store.is_collected(plan.id):
        return {"text": "", "note": "gc has freed this plan's files."}
    data = patch(store.trees, *work_of(store.trees, plan, sub))
    note = "This is the start; `eventplan diff` prints it all." if len(data) > SHOWN_BYTES else None
    return {"text": data[:SHOWN_BYTES].decode(errors="replace"), "note": note}


def output_text(store: Store, plan_id: str, key: AttemptKey | None, stored: str | None) -> Record:
    if store.is_collected(plan_id):
        return {"text": "", "note": "gc has freed this plan's output."}
    data = tail(store, plan_id, key, stored, SHOWN_BYTES + 1)
    note = "This is the end; `eventplan logs` prints it all." if len(data) > SHOWN_BYTES else None
    return {"text": data[-SHOWN_BYTES:].decode(errors="replace"), "note": note}


def page(embedded: Record | None = None) -> str:
    """The whole page in one piece. Its policy lets only its own script run, whatever the data holds."""
    html, style, *scripts = (
        files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "sources.js", "draw.js", "page.js")
    )
    script = "\n".join(scripts)

    def source(text: str) -> str:
        return f"'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"

    policy = (
        f"default-src 'none'; connect-src 'self'; img-src data:; style-src {source(style)}; script-src {source(script)}"
    )
    data = json.dumps(embedded).replace("<", "\\u003c")
    return html.format(policy=policy, style=style, script=script, data=data)
