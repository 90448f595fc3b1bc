"""What any plan's log must look like."""

# Written from the manual, and not from the machines' tables: each event, the states that it may follow, and the next.
SUBPLAN_MOVES = {
    "subplan_queued": ("new withdrawn", "queued"),
    "subplan_deferred": ("queued", "queued"),
    "subplan_started": ("queued", "processing"),
    "attempt_raced": ("processing", "processing"),
    "attempt_passed": ("processing", "processing"),
    "subplan_cancel_requested": ("processing", "processing"),
    "subplan_reused": ("queued", "complete"),
    "subplan_completed": ("processing", "complete"),
    "subplan_errored": ("queued processing complete", "errored"),
    "attempt_worked": ("processing", "processing"),
    "subplan_answered": ("queued", "queued"),
    "subplan_carried": ("merged conflicted cancelled dropped errored", "complete"),
    "subplan_amended": ("complete errored cancelled", "complete"),
    "amendment_passed": ("complete", "complete"),
    "amendment_carried": ("complete conflicted", "complete"),
    "subplan_dropped": ("queued complete errored cancelled dropped", "dropped"),
    "subplan_interrupted": ("processing", "queued"),
    "subplan_cancelled": ("queued processing complete conflicted", "cancelled"),
    "subplan_retried": ("errored cancelled complete conflicted dropped", "queued"),
    "subplan_conflicted": ("complete", "conflicted"),
    "subplan_merged": ("complete conflicted", "merged"),
    "subplan_withdrawn": ("queued processing complete conflicted errored cancelled dropped", "withdrawn"),
}


PLAN_MOVES = {
    "plan_created": ("new", "planning"),
    "strategize_errored": ("planning", "failed"),
    "execute_queued": ("planning", "queued"),
    "execute_started": ("queued", "running"),
    "execute_complete": ("running", "passed"),
    "execute_errored": ("running", "failed"),
    "execute_conflicted": ("running", "conflicted"),
    "conflict_resolved": ("conflicted", "queued"),
    "plan_cancelled": ("planning queued running conflicted waiting", "failed"),
    "plan_retried": ("failed waiting", "queued"),
    "execute_waiting": ("running", "waiting"),
    "wait_ended": ("waiting", "queued"),
    "candidate_opened": ("passed failed conflicted waiting queued", "queued"),
}


def check_history(log):
    stage, states, needs, attempts, planned = "new", {}, {}, set(), False
    for event in log:
        name, kind = event.subplan, event.type
        assert (event.cause or 0) < event.version
        planned |= kind == "execute_queued"
        if kind in PLAN_MOVES:
            assert stage in PLAN_MOVES[kind][0].split(), (stage, kind)
            stage = "planning" if kind == "plan_retried" and not planned else PLAN_MOVES[kind][1]
            assert "processing" not in states.values()
        if kind == "execute_complete":
            assert set(states.values()) <= {"merged", "withdrawn", "dropped"}
        if kind == "apply_started":
            assert stage == "passed" or (stage == "failed" and not event.data.get("checked"))
        if kind in SUBPLAN_MOVES:
            assert states.get(name, "new") in SUBPLAN_MOVES[kind][0].split(), (states.get(name), kind)
            states[name] = SUBPLAN_MOVES[kind][1]
        if kind == "subplan_queued":
            needs[name] = event.data["needs"]
        if kind == "plan_expanded":
            needs |= event.data["needs"]
        if kind in ("subplan_started", "attempt_raced"):
            assert stage == "running" and (name, event.data["attempt"]) not in attempts
            attempts.add((name, event.data["attempt"]))
        if kind in ("subplan_started", "subplan_merged"):
            # To need a subplan is to need all that it spawned, unless one is among those.
            for need in needs[name]:
                within = f"{need}/", f"{need}["
                spawned = [other for other in states if other.startswith(within) and not name.startswith(within)]
                allowed = {"merged", "withdrawn"} | ({"complete"} if kind == "subplan_started" else set())
                assert {states[other] for other in (need, *spawned)} <= allowed
