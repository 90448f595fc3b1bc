"""Landing a result, and taking it back. What lands as checked has passed on exactly that tree."""

import re
import shlex
from typing import NoReturn

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.decide.checks import judge_all
from eventplan.domain.decide.control import ON_REQUEST
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.deliveries import Progress
from eventplan.domain.effects import Landing, OpenWorkers, OvertakenError, PrepareDelivery, PrepareUndo, Write
from eventplan.domain.errors import EventplanError, MergeConflictError, PlanError, ValidationError
from eventplan.domain.machines import PLAN
from eventplan.domain.moves import command, require, way_on
from eventplan.domain.requests import Deliver, Publish
from eventplan.domain.splits import seen_by
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.domain.wording import some

# The user's files may change while they are checked, and are then checked again.
MAX_ROUNDS = 3


def deliver(run: Run, request: Deliver) -> Flow[None]:
    request = deliverable(run.plan, request)
    piece = request.piece if isinstance(request, Publish) else None
    try:
        journal = yield from _checked_journal(run, request, piece)
        if run.cancelled:
            raise CancelledError
    except HaltError:
        _give_up(run, "interrupted", KeyboardInterrupt())
    except CancelledError:
        _give_up(run, ON_REQUEST, PlanError(f"landing plan {run.plan.id} was cancelled", "nothing was changed."))
    except OvertakenError as change:
        if run.plan.shipment:
            run.emit(ev.DeliveryRefused(error=str(change)))
        raise
    except EventplanError as error:
        _give_up(run, str(error), error)
    if isinstance(journal, ev.ApplyStarted):
        run.log_goal()
        run.emit(replace(journal, piece=piece))
        return (yield from _write(run, after_crash=False))
    if run.plan.shipment:
        run.emit(ev.DeliveryRefused(error=f"it was {journal.state if journal else 'delivered'} meanwhile"))
    if journal:
        note_ending(run, replace(journal, piece=piece))


def note_ending(run: Run, ended: ev.PullRequestEnded) -> None:
    known = [one.state.value for one in run.plan.shipments if one.url == ended.url]
    # One whose change was brought in by hand counts as merged, and the forge has it as closed.
    if known[-1:] not in ([ended.state.value], [Progress.MERGED.value]):
        run.emit(ended)


def deliverable(plan: PlanState, request: Deliver) -> Deliver:
    if isinstance(request, Publish):
        return publishable(plan, request)
    _require_deliverable(plan, request)
    return request


def publishable(plan: PlanState, request: Publish) -> Publish:
    """The request with its defaults written out, or a refusal."""
    if request.piece and plan.is_split:
        return replace(publishable(seen_by(plan, request.piece), request), named=request.named)
    home = plan.created.repository
    if home and not (request.forge or request.forge_url):
        request = replace(request, forge=home.forge, forge_url=home.forge_url)
    if not plan.has_passed and not plan.collected:
        refusal = MergeConflictError if plan.stage is Stage.CONFLICTED else PlanError
        raise refusal(f"cannot publish plan {plan.id}: {plan.error or 'it has not passed'}", f"run `{way_on(plan)}`.")
    require(plan, ev.ApplyStarted, "publish")
    made = [one.started for one in plan.shipments if one.journal and one.branch]
    names = [one.branch for one in plan.landed() if one.branch]
    if plan.is_split:  # those are its pieces'
        made = []
        names = []
    pushed = next((one.branch for one in reversed(made) if one.pull_request), None)
    slug = re.sub(r"\W+", "-", plan.created.name.lower(), flags=re.ASCII).strip("-")[:50]
    unnamed = f"eventplan/{slug if slug not in ('', 'plan') else (home.campaign if home else plan.id).lower()}"
    request = replace(request, signoff=request.signoff or plan.settings.pull_request.signoff)
    chosen = request.branch or pushed or plan.settings.pull_request.branch or next(reversed(names), None)
    branch = chosen or unnamed
    request = replace(
        request, named=bool(request.branch or plan.settings.pull_request.branch) or not branch.startswith(unnamed)
    )
    if (last := next((one for one in reversed(made) if one.branch == branch), None)) is None:
        return replace(request, branch=branch)
    request = replace(request, branch=branch, squash=last.squash, signoff=last.signoff or request.signoff)
    target = last.pull_request
    if target and request.remote in (None, last.remote):
        forge = request.forge or target.forge
        url = request.forge_url or (None if request.forge else target.forge_url)
        return replace(request, remote=last.remote, forge=forge, forge_url=url)
    return request


def _again(plan: PlanState, request: Deliver, flag: str) -> str:
    flags = {"--squash": request.squash, "--signoff": request.signoff, "--update": request.update}
    branch = ["--branch", request.branch, *(name for name, given in flags.items() if given)] if request.branch else []
    return command("apply", plan, flag, *branch)


def _require_deliverable(plan: PlanState, request: Deliver) -> None:
    home = plan.created.repository
    if home and request.branch is None:
        hint = f"run `{command('publish', plan)}`; or, with no forge, `{command('apply', plan, '--branch', 'change')}`."
        raise ValidationError(
            f"plan {plan.id} is for a clone of {home.name}, and has no files of yours to change", hint
        )
    if plan.stage is Stage.CONFLICTED and not plan.collected:
        raise MergeConflictError(f"cannot apply plan {plan.id}: it has conflicts", f"run `{way_on(plan)}`.")
    if plan.amending:
        require(plan, ev.ApplyStarted, "apply")
    if plan.has_passed or plan.collected or plan.shipment or not PLAN.allows(plan.stage, ev.ApplyStarted):
        require(plan, ev.ApplyStarted, "apply")
    elif gate := next((sub for sub in plan.having(SubplanState.ERRORED) if _is_a_shut_gate(sub)), None):
        hint = f"amend it or leave it as it is, then run `{command('retry', plan)}`, which asks again."
        raise PlanError(f'cannot apply plan {plan.id}: "{gate.name}" was rejected', hint)
    elif not request.partial:
        hint = f"run `{way_on(plan)}`, or take what merged, unchecked, with `{_again(plan, request, '--partial')}`."
        raise PlanError(f"cannot apply plan {plan.id}: {plan.error or 'it did not complete'}", hint)


def _is_a_shut_gate(sub: Subplan) -> bool:
    return sub.spec.approve is not None and sub.trouble.rejection is not None


def _checked_journal(
    run: Run, request: Deliver, piece: str | None
) -> Flow[ev.ApplyStarted | ev.PullRequestEnded | None]:
    plan = run.plan
    unchecked = f"to land it unchecked, run `{_again(run.plan, request, '--no-check')}`."
    verb = "publish" if isinstance(request, Publish) else "apply"
    if verb == "publish":
        unchecked = f"commit and push what the checks need, then run `{command('rebase', plan)}`."
    for rounds in range(MAX_ROUNDS + 1):
        landing = yield from run.ask(PrepareDelivery(request))
        if not isinstance(landing, Landing):
            return landing
        if landing.journal:
            return landing.journal
        if rounds < MAX_ROUNDS:
            assert landing.tree is not None
            yield from run.ask(OpenWorkers(landing.origin))
            run.log_goal()
            run.emit(
                ev.DeliveryChecking(
                    kind=request.kind, branch=request.branch, tree=landing.tree, user=run.user, piece=piece
                )
            )
            yield from judge_all(run, [(check, landing.tree) for check in plan.unproven_on(landing.tree)])
            if broken := plan.unproven_on(landing.tree):
                where = "without your uncommitted edits" if request.branch else "on your files as they are now"
                if verb == "publish":
                    where += " and unpushed commits"
                hint = f"nothing was changed. `{command('logs', plan)}` has the output; {unchecked}"
                errors = (plan.verdicts[landing.tree][check].check.error or "" for check in broken)
                hint += "".join(dict.fromkeys("".join(error.partition("\nHint: ")[1:]) for error in errors))
                raise PlanError(f"cannot {verb} plan {plan.id}: {where}, checks fail: {some(broken)}", hint)
    hint = f"nothing was changed. Have git ignore what is being written, such as a log; or {unchecked}"
    raise PlanError(
        f"cannot apply plan {plan.id}: your files changed during each of {MAX_ROUNDS} rounds of checks", hint
    )


def _give_up(run: Run, why: str, outcome: BaseException) -> NoReturn:
    if run.plan.shipment:
        run.emit(ev.DeliveryRefused(error=why))
    goal = run.plan.goal
    if goal and goal.aim is ev.Aim.LAND and not isinstance(outcome, KeyboardInterrupt):
        run.emit(ev.GoalAbandoned(error=why))
    run.halt(outcome)


def undo(run: Run) -> Flow[None]:
    plan = run.plan
    if not plan.landed(ev.DeliveryKind.FILES):
        if branches := plan.landed():
            hint = f"run `git branch -D {shlex.quote(branches[-1].branch or '')}`."
            raise PlanError(f"plan {plan.id} made a branch, and changed no files", hint)
        hint = "`eventplan list` shows the plans."
        raise PlanError(f"plan {plan.id} is not applied, so there is nothing to undo", hint)
    require(plan, ev.UndoStarted, "undo")
    run.emit((yield from run.ask(PrepareUndo())))
    yield from _write(run, after_crash=False)


def recover(run: Run) -> Flow[None]:
    delivery = run.plan.shipment
    if delivery and delivery.state is Progress.CHECKING:
        run.emit(ev.DeliveryRefused(error="interrupted"))
    elif delivery:
        yield from _write(run, after_crash=True)


def _write(run: Run, after_crash: bool) -> Flow[None]:
    assert run.plan.shipment is not None
    undoing = run.plan.shipment.state is Progress.UNDOING
    if (written := (yield from run.ask(Write(after_crash), to_the_end=True))) is None:
        return
    if written.error:
        run.emit((ev.UndoErrored if undoing else ev.ApplyErrored)(error=written.error))
    else:
        run.emit(ev.UndoComplete() if undoing else ev.ApplyComplete(url=written.url))
    if written.refusal:
        run.halt(written.refusal)
