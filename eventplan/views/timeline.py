"""A run as a timeline: walking it, and each event in words."""

from pathlib import Path

from eventplan.domain.chain import Event
from eventplan.domain.state import PlanState
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent
from eventplan.views.status import display_path

_RETRY_REASONS = {
    "failure": "will be retried",
    "conflict": "will run again on top of what has merged",
    "stale": "will run again, as a dependency does",
    "user": "queued again on request",
}


def replay(store: Store, plan_id: str, at: int | None, checkout: Path | None, on_event: OnEvent | None) -> PlanState:
    if checkout:
        from eventplan.vcs.disk import require_empty, write_tree

        require_empty(checkout)
    if checkout or at is not None:  # refuse before anything is shown
        (store.load_with_files if checkout else store.load)(plan_id, at)
    plan = PlanState()
    for event in store.replay(plan_id, plan, at):
        if on_event:
            on_event(event)
    if checkout:
        checkout.mkdir(parents=True, exist_ok=True)
        write_tree(store.trees, store.trees.write(plan.tree, plan.pending), checkout)
    return plan


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _paths(records: list[dict[str, str]]) -> str:
    more = f" and {len(records) - 3} more" if len(records) > 3 else ""
    return ", ".join(display_path(record["path"]) for record in records[:3]) + more


def narrate(event: Event) -> str:
    return f"{event.subplan}: {_words(event)}" if event.subplan else _words(event)


def _words(event: Event) -> str:
    data = event.data
    match event.type:
        case "plan_created":
            return f'plan "{data["name"]}" created by {data["user"]}'
        case "strategize_complete":
            return f"strategized: {count(len(data['decisions']), 'decision')}"
        case "sandbox_chosen":
            return f"{data['boundary']} uses {data['strategy']}, {'in a' if data['namespace'] else 'with no'} namespace"
        case "warning_raised" | "plan_file_edited":
            return f"warning: {data['message']}"
        case "merge_complete" if data.get("warning"):
            return f"warning: {data['warning']}"
        case "subplan_started" | "attempt_raced":
            return f"attempt {data['attempt']} started"
        case "subplan_completed":
            return f"attempt {data['attempt']} completed"
        case "subplan_errored" | "attempt_ended":
            return f"attempt {data['attempt']} " + (f"failed: {data['error']}" if data["error"] else "stopped")
        case "subplan_interrupted":
            return f"cut short ({data['reason']})"
        case "subplan_cancelled":
            return str(data["error"])
        case "subplan_retried":
            return _RETRY_REASONS[data["reason"]]
        case "subplan_reused":
            return f"reused the result from plan {data['source']['plan']}"
        case "subplan_merged":
            discarded = f", discarding edits in {_paths(data['discarded'])}" if data["discarded"] else ""
            return f"merged {count(len(data['changes']), 'file')}{discarded}"
        case "subplan_conflicted":
            return f"conflicts in {_paths(data['conflicts'])}"
        case "agent_reported":
            return f"{data['kind']} " + " ".join(f"{key}={value}" for key, value in data["detail"].items())
        case "check_complete":
            warnings = "".join(f" (warning: {text})" for text in data.get("warnings") or ())
            return f"check {'failed' if data['error'] else 'passed'}: {data['command']}{warnings}"
        case "culprits_found":
            return "it fails on the base too" if data["failed_on_base"] else f"culprits: {', '.join(data['culprits'])}"
        case "conflict_resolved":
            return f"{data['user']} resolved the conflicts: {data['how']} {data['take'] or ''}".strip()
    words = event.type.removeprefix("subplan_").replace("_", " ")
    return f"{words}: {data['error']}" if data.get("error") else words
