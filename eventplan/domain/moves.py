"""What a user may do next. It is asked of the plan's machine, for refusals, for `next` and for the page's buttons."""

import shlex
from enum import StrEnum

from eventplan.domain import events as ev
from eventplan.domain.deliveries import Delivery, Progress, Shipment
from eventplan.domain.errors import PlanError
from eventplan.domain.machines import PLAN
from eventplan.domain.showing import Landing, stage_of
from eventplan.domain.spending import Purse
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.steps import READY_TO_MERGE, STEP_FROM, Step, next_step
from eventplan.domain.subplans import FAILED, SubplanState


class Move(StrEnum):
    RESUME = "resume"
    RESOLVE = "resolve"
    RETRY = "retry"
    APPLY = "apply"
    UNDO = "undo"
    CANCEL = "cancel"


# The events with which each can begin.
_OPENINGS: dict[Move, tuple[type[ev.Fact], ...]] = {
    Move.RESOLVE: (ev.ConflictResolved,),
    Move.RETRY: (ev.PlanRetried,),
    Move.APPLY: (ev.ApplyStarted,),
    Move.UNDO: (ev.UndoStarted,),
    Move.CANCEL: (ev.PlanCancelled,),
}


def objection(plan: PlanState, kind: type[ev.Fact], fact: ev.Fact | None = None) -> str | None:
    """Why the plan's machine would refuse such an event now; None if it would not."""
    if not PLAN.allows(plan.stage, kind):
        phase, _, state = plan.shown.partition(".")
        return "`gc` has freed its files" if plan.collected else f"it is {state} in the {phase} phase"
    return PLAN.unmet(plan.stage, kind.type, plan, None, fact)


def require(plan: PlanState, kind: type[ev.Fact], doing: str, fact: ev.Fact | None = None) -> None:
    if reason := objection(plan, kind, fact):
        raise PlanError(f"cannot {doing} plan {plan.id}: {reason}", f"run `{way_on(plan)}`.")


def may_cancel(plan: PlanState) -> bool:
    """What is running is stopped first, so no condition on that counts."""
    return (PLAN.allows(plan.stage, ev.PlanCancelled) and not plan.collected) or is_sidetracked(plan)


def is_sidetracked(plan: PlanState) -> bool:
    """Something is under way, or wanted, although its execute phase may be over."""
    is_checking = plan.shipment is not None and plan.shipment.state is Progress.CHECKING
    return bool(plan.amending or plan.goal or is_checking)


def moves(plan: PlanState, live: bool) -> list[Move]:
    found = [move for move, kinds in _OPENINGS.items() if not live and not all(objection(plan, kind) for kind in kinds)]
    if not live and isinstance(next_step(plan), Step):
        found.insert(0, Move.RESUME)
    if plan.stage is Stage.WAITING and Move.RETRY in found and not plan.having(*FAILED):
        found.remove(Move.RETRY)
    if is_applied(plan) and Move.APPLY in found:
        found.remove(Move.APPLY)
    possible: list[Move] = [move for move in found if move is not Move.CANCEL]
    if may_cancel(plan):
        possible.append(Move.CANCEL)
    return possible


def needs_runner(stage: str) -> bool:
    """From a plan's stage alone, as a list of plans has it."""
    return stage == Landing.APPLYING or stage_of(stage) in STEP_FROM


def is_applied(plan: PlanState) -> bool:
    """The user's files were given all that has merged."""
    return any(one.started.tree == plan.tree for one in plan.landed(ev.DeliveryKind.FILES)[-1:])


def command(name: str, plan: PlanState, *options: str) -> str:
    """A command on a plan, as it can be typed."""
    return shlex.join(["eventplan", name, plan.id, *options])


def fork_command(plan: PlanState) -> str:
    return command("fork", plan, "--plan", plan.created.plan_file or "")


def rebase_command(plan: PlanState) -> str:
    return command("rebase", plan, *(["--onto", plan.ref] if plan.ref else []))


def raising_command(plan: PlanState, purse: Purse) -> str:
    """What lets agents go on past a cap."""
    if home := plan.created.repository:
        return shlex.join(["eventplan", "campaign", "resume", home.campaign, *purse.way_past()])
    return command(Move.RESUME, plan, *purse.way_past())


def answer_words(waiting: ev.Waiting) -> list[str]:
    return ["--subplan", waiting.subplan or "", "--approve" if waiting.kind is ev.WaitKind.APPROVAL else "TEXT"]


def _for_the_wait(plan: PlanState) -> str:
    first = plan.waiting()[0]
    if first.kind is not ev.WaitKind.BUDGET:
        return command("answer", plan, *answer_words(first))
    if home := plan.created.repository:
        return f"eventplan campaign status {home.campaign}"
    return raising_command(plan, plan.purse)


def _for_the_culprit(plan: PlanState) -> str | None:
    found = (verdict.culprits for verdict in plan.checks.values() if verdict.culprits and verdict.culprits.minimal)
    if (name := next((name for one in found for name in one.last), None)) is None:
        return None
    culprit = plan.subplans[name]
    going = {name, *(sub.name for sub in plan.descendants([culprit]))}
    leaves_something = any(sub.changes and sub.name not in going for sub in plan.in_merge_order())
    if leaves_something and not culprit.spec.addendum:
        return command("drop", plan, "--subplan", name)
    return command("amend", plan, "--subplan", name, "--edit")


def way_on(plan: PlanState) -> str:
    """For a refusal's hint. Who asks to cancel or resolve a finished plan is not asking to change their files."""
    if plan.amending:
        return command(Move.RESUME, plan)
    return (not plan.has_passed and next_command(plan, live=False)) or command("status", plan)


def next_command(plan: PlanState, live: bool) -> str | None:
    file = plan.created.plan_file
    possible = moves(plan, live)
    if plan.collected:
        given = [f"--param={name}={value}" for name, value in plan.created.given.items()]
        return file and shlex.join(["eventplan", "run", file, *given])
    if live:
        return command("events", plan, "--follow")
    if plan.awaited_program():
        return None
    if Move.RESUME in possible:
        return command(Move.RESUME, plan)
    if plan.stage is Stage.WAITING:
        return _for_the_wait(plan)
    if Move.RESOLVE in possible:
        conflicted = plan.having(SubplanState.CONFLICTED)
        way = ["--rerun"] if any(sub.can_run_again for sub in conflicted) else ["--take", conflicted[0].name]
        return command(Move.RESOLVE, plan, *way)
    if Move.RETRY in possible:
        correction = None if plan.notices.file_edited else _for_the_culprit(plan)
        if correction:
            return correction
        # A retry cannot mend a check that fails on what was written; an edited plan can.
        broken_check = not all(verdict.passed for verdict in plan.checks.values())
        is_capped = any(purse.key for sub in plan.having(SubplanState.ERRORED) for purse in plan.purses_of(sub))
        return (
            fork_command(plan)
            if file and (broken_check or is_capped or plan.notices.file_edited)
            else command(Move.RETRY, plan)
        )
    if plan.is_split and not plan.is_published and Move.APPLY in possible and plan.tree != plan.base:
        return command("publish", plan)
    if plan.is_split and plan.is_published:
        step = next_step(plan)
        return command("merge" if step == READY_TO_MERGE else "sync", plan) if step else None
    last = plan.shipments[-1] if plan.shipments else None
    if last and last.kind is ev.DeliveryKind.PULL_REQUEST and last.state is not Progress.REFUSED:
        return _for_the_pull_request(plan, plan.delivery_numbered(last.delivery), last)
    if last and last.branch and last.state is Progress.COMPLETE:
        made = last.started
        if made.tree != plan.tree:
            style = []
            if made.squash:
                style.append("--squash")
            if made.signoff:
                style.append("--signoff")
            return command(Move.APPLY, plan, "--branch", last.branch, "--update", *style)
        force = ["--force-with-lease"] if made.replaces else []
        where = ["-C", plan.created.folder or ""] if plan.created.repository else []
        return shlex.join(["git", *where, "push", *force, "-u", made.remote or "origin", last.branch])
    home = plan.created.repository
    if home and Move.APPLY in possible:
        landing = command("publish", plan) if home.forge else command(Move.APPLY, plan, "--branch", "change")
        return landing if plan.tree != plan.base else None
    return next((command(move, plan) for move in (Move.APPLY, Move.UNDO) if move in possible), None)


def _for_the_pull_request(plan: PlanState, delivery: Delivery, last: Shipment) -> str | None:
    if last.state in (Progress.CLOSED, Progress.REPLACED):
        return None
    if last.state is Progress.ERRORED or (last.journal and last.started.tree != plan.tree):
        return command("publish", plan)
    if not delivery.is_open:
        return None
    is_ready = next_step(plan) == READY_TO_MERGE
    return command("merge" if is_ready else "sync", plan)
