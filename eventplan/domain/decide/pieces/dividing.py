"""Keeping the pieces in step with the result: dividing it again, and letting go of what has landed."""

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain import splits
from eventplan.domain.decide.delivering import publishable
from eventplan.domain.decide.finishing import finish_its_work
from eventplan.domain.decide.pieces.ordering import in_order, is_known_to_fail, passing
from eventplan.domain.decide.pulls.syncing import request_for
from eventplan.domain.decide.revising import drop, go_on, open_candidate
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Divide, Narrow
from eventplan.domain.errors import ValidationError
from eventplan.domain.pieces import Piece
from eventplan.domain.requests import Drop
from eventplan.domain.splits import PieceState
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import SubplanState

_CLOSED = "its piece was closed"


def way_to_publish(plan: PlanState, goal: ev.Goal | None) -> tuple[ev.Goal, bool]:
    """With what the last `publish` was told, and whether anyone chose the name that the branches begin with."""
    made = plan.split.made
    if made and goal is None:
        return made.goal, made.named
    goal = goal or ev.Goal(aim=ev.Aim.PUBLISH)
    request = publishable(plan, request_for(goal))
    if made is None or (not plan.split.deliveries and goal.branch):
        return replace(goal, branch=request.branch), request.named
    earlier = made.goal
    if goal.branch not in (None, earlier.branch):
        hint = "leave --branch out. Pieces keep their branches."
        raise ValidationError(f'the pieces of plan {plan.id} are published as "{earlier.branch}-…"', hint)
    goal = replace(goal, branch=earlier.branch, remote=goal.remote or earlier.remote)
    if not (goal.forge or goal.forge_url):
        goal = replace(goal, forge=earlier.forge, forge_url=earlier.forge_url)
    if not (goal.draft or goal.ready):
        goal = replace(goal, draft=earlier.draft, ready=earlier.ready)
    return goal, made.named


def divide(run: Run, asked: ev.Goal | None = None) -> Flow[None]:
    """Those that are new or differ are checked alone. If any fails, the order of all is worked out again."""
    plan = run.plan
    split = plan.split
    goal, named = way_to_publish(plan, asked)
    pieces = list(split.pieces.values())
    if not plan.is_divided:
        pieces = yield from run.ask(Divide(replace(request_for(goal), named=named)))
    closed = {piece.name for piece in splits.having(split, PieceState.CLOSED)}
    if len(pieces) > 1 and (yield from _is_out_of_order(run, pieces, closed)):
        ordered = yield from in_order(run, [piece for piece in pieces if piece.paths], closed)
        pieces = [*ordered, *(piece for piece in pieces if not piece.paths)]
    fact = ev.ResultSplit(pieces=pieces, goal=goal, named=named)
    if not plan.is_divided or fact != split.made:
        run.log_goal()
        run.emit(fact)


def _is_out_of_order(run: Run, pieces: list[Piece], closed: set[str]) -> Flow[bool]:
    plan = run.plan
    earlier = {piece.name: piece.change for piece in plan.split.pieces.values()}
    living = [piece for piece in pieces if piece.name not in closed]
    changed = {piece.name for piece in pieces if piece.change != earlier.get(piece.name)}
    # One that waits may have been mended, and its order is then as much out of date.
    if any(piece.needs and changed.intersection([piece.name, *piece.needs]) for piece in living):
        return True
    free = [piece for piece in living if not piece.needs]
    yield from passing(run, [piece.tree for piece in free if piece.name in changed])
    return any(is_known_to_fail(plan, piece.tree) for piece in free)


def landing(run: Run) -> Flow[list[tuple[ev.Fact, str | None]]]:
    """What is to be recorded with the next rebase, whose base holds all pieces that have merged."""
    if not (names := splits.unlanded(run.plan.split)):
        return []
    narrowed = yield from run.ask(Narrow(names))
    return [*((fact, name) for name, fact in narrowed.items()), (ev.PiecesLanded(names=names), None)]


def follow_the_closed(run: Run) -> Flow[None]:
    """A push that breaks the plan holds up no other piece once its own is closed. It is back if that is reopened."""
    plan = run.plan
    split = plan.split
    addenda = [(plan.subplans[name], piece) for name, piece in split.addenda.items() if name in plan.subplans]
    states = [(sub, splits.state_of(split, piece)) for sub, piece in addenda]
    reopened = [sub.name for sub, state in states if state is PieceState.OPEN and sub.trouble.guilt == _CLOSED]
    closed = [sub for sub, state in states if state is PieceState.CLOSED and sub.state is not SubplanState.DROPPED]
    if reopened:
        drop(run, Drop(tuple(reopened), restore=True))
        yield from finish_its_work(run)
    if closed and plan.stage in (Stage.ERRORED, Stage.CONFLICTED):
        open_candidate(run, ev.Reopening.DROP, ", ".join(sub.name for sub in closed), plan.origin, plan.ref)
        for sub in closed:
            run.emit(ev.SubplanDropped(guilt=_CLOSED), sub.name)
        go_on(run, [], rerun=False)
        yield from finish_its_work(run)
