"""What the page shows. It all comes from the one fold; the page's script only draws it."""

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
from eventplan.views.status import PlanStatus, plan_status, to_json, whole_status
from eventplan.views.timeline import narrate
from eventplan.views.words import plain_state

SHOWN_BYTES = 200_000
# Of a pull request that is not open, by how far its last push got.
_STANDINGS = dict.fromkeys(("wanted", "new", "checking", "processing"), "waiting") | dict.fromkeys(
    ("complete", "refused", "errored"), "closed"
)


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


def pulls_of(status: PlanStatus) -> list[Record]:
    """Each pull request as it stands, and each piece that is yet to have one."""
    latest = {one.id or one.piece: one for one in status.deliveries if one.kind == "pull_request"}
    urls = {one.id: one.url for one in status.deliveries if one.url}
    pieces = {piece.name: piece for piece in status.pieces}
    pulls = []
    for one in latest.values():
        piece = pieces.get(one.piece or "")
        state = "open" if one.whose_move and urls.get(one.id) else _STANDINGS.get(one.state, one.state)
        if piece or one.id in urls:
            about: Record = {"state": state, "url": urls.get(one.id), "paths": [], "checks": []}
            pulls.append(to_json(one) | about | {"files": len(one.paths), "owners": piece.owners if piece else []})
    return pulls


def overview(plan: PlanState, live: bool = False, root: Path | None = None) -> Record:
    """A plan's status without what grows with its size. With no `root`, it is a moment of the past."""
    status = plan_status(plan, live, root, with_subplans=False)
    words = plain_state(status, past=root is None)
    more = {"words": words, "passed": plan.has_passed, "tree": plan.tree}
    more["pulls"] = pulls_of(status)
    status.changed = []
    status.pieces = []
    for delivery in status.deliveries:
        delivery.paths = []
    return status.to_json() | more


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
    if plan.is_published and not plan.collected:
        actions.append("sync")
    return actions


def view(store: Store, plan: PlanState, live: bool, latest: bool) -> Record:
    opened = store.last_event(plan.id, ev.CandidateOpened.type, plan.version)
    status = overview(plan, live, store.root if latest else None)
    home = plan.created.repository
    return {
        "status": status,
        "pulls": status.pop("pulls"),
        "rows": list(map(row, plan.in_plan_order())),
        "event": moment(store.event(plan.id, plan.version)),
        "last": store.last_version(plan.id),
        "base": plan.base,
        "critical": critical_path(plan),
        "actions": _actions(plan, live) if latest else [],
        "revised": opened
        and {"why": opened.data["why"], "subplan": opened.data["subplan"], "before": opened.version - 1},
        "home": home and {"campaign": home.campaign, "name": home.name},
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
