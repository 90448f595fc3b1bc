"""Answering what a plan waits for."""

import shlex

from eventplan.domain import events as ev
from eventplan.domain.decide.run import Run
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.moves import require, way_on
from eventplan.domain.requests import Respond
from eventplan.domain.state import Stage
from eventplan.domain.subplans import is_within
from eventplan.domain.wording import some

MAX_ANSWER_CHARS = 30_000


def response(subplan: str | None, text: str | None, approve: bool, reject: str | None) -> Respond:
    if [text is not None, approve, reject is not None].count(True) != 1:
        raise ValidationError("choose one way to answer", "give TEXT, --approve or --reject TEXT.")
    words = reject if text is None else text
    if words is not None and (not words.strip() or "\0" in words or len(words) > MAX_ANSWER_CHARS):
        why = f"the answer is empty, holds a NUL character, or is past the limit of {MAX_ANSWER_CHARS:,} characters"
        raise ValidationError(why, "say it in a few words.")
    return Respond(subplan, words, rejects=reject is not None)


def _kind_of(request: Respond) -> ev.WaitKind | None:
    if request.rejects:
        return None
    return ev.WaitKind.APPROVAL if request.text is None else ev.WaitKind.QUESTION


def addressed(waiting: list[ev.Waiting], request: Respond) -> list[ev.Waiting]:
    """What an answer is for. It is refused if that is nothing, or is not plain."""
    asked = [one for one in waiting if one.subplan and request.question in (None, one.text)]
    named = [one for one in asked if request.subplan is None or is_within(one.subplan or "", request.subplan)]
    if not named:
        names = list(dict.fromkeys(one.subplan or "" for one in asked))
        hint = f"those that wait are {some(names)}." if names else "`eventplan list --waiting` shows what waits."
        raise ValidationError(f"{f'subplan {request.subplan!r}' if request.subplan else 'it'} has asked nothing", hint)
    if not (fitting := [one for one in named if _kind_of(request) in (None, one.kind)]):
        if named[0].kind is ev.WaitKind.APPROVAL:
            raise ValidationError(f'"{named[0].subplan}" waits for an approval', "use --approve, or --reject TEXT.")
        raise ValidationError(f'"{named[0].subplan}" has asked a question', "answer it in words, or --reject TEXT.")
    is_for_all = request.subplan is not None and _kind_of(request) is not ev.WaitKind.QUESTION
    distinct = {(one.text, one.subplan if one.kind is ev.WaitKind.APPROVAL else None) for one in fitting}
    if len(distinct) > 1 and not is_for_all:
        names = list(dict.fromkeys(shlex.quote(one.subplan or "") for one in fitting))
        hint = f"add --subplan with one of {some(names)}." if len(names) > 1 else "add --repo NAME."
        raise ValidationError(f"{len(distinct):,} different things wait for an answer", hint)
    return fitting


def respond(run: Run, request: Respond) -> None:
    plan = run.plan
    if not any(one.subplan for one in plan.waiting()):
        raise PlanError(f"plan {plan.id} waits for no answer", f"run `{way_on(plan)}`.")
    require(plan, ev.WaitEnded, "answer")
    for one in addressed(plan.waiting(), request):
        run.emit(ev.SubplanAnswered(user=run.user, text=request.text, rejected=request.rejects), one.subplan)
    run.emit(ev.WaitEnded())


def go_on_within_the_cap(run: Run) -> None:
    """A campaign's cap is raised in another stream, so each command looks whether it has been."""
    plan = run.plan
    is_held = plan.stage is Stage.WAITING and plan.dialogue.budget and not (plan.amending or plan.collected)
    if is_held and run.purse.objection() != plan.dialogue.budget:
        run.emit(ev.WaitEnded())
