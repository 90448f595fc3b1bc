"""Seeing to what holds up a question, a merge driver that must run or a forge's rate limit, and then asking it again.

Any flow may ask such a question, and none knows of this. An errand runs beside it, one at a time.
"""

from collections.abc import Sequence

from eventplan.domain.commands import Answer, Command
from eventplan.domain.decide.run import CancelledError, Flow, HaltError, Run
from eventplan.domain.decide.single import run_logged
from eventplan.domain.effects import DriverOrder, NeedsDriverError, OpenWorkers, PauseError, ReadOutcome, RunJob
from eventplan.domain.errors import EventplanError
from eventplan.domain.forge_questions import MergePull
from eventplan.domain.ids import JobKind


def see_to_errands(run: Run, commands: Sequence[Command]) -> list[Command]:
    """Returns what the request's own flow is to hear."""
    passed_on = []
    for command in commands:
        if isinstance(command, Answer) and _is_held_up(command):
            run.held_up.append(command)
        else:
            passed_on.append(command)
    try:
        if run.errand:
            run.errand.send(passed_on)
        elif run.held_up:
            run.errand = _errands(run)
            next(run.errand)
    except StopIteration:
        run.errand = None
    except (HaltError, CancelledError, EventplanError) as error:
        run.errand = None
        passed_on += [Answer(held.question, error=error) for held in run.held_up]
        run.held_up.clear()
    return passed_on


def _is_held_up(answer: Answer) -> bool:
    """After a pause, a merge is not simply asked for again: the rule may no longer allow it."""
    return isinstance(answer.error, (NeedsDriverError, PauseError)) and not isinstance(answer.question, MergePull)


def _errands(run: Run) -> Flow[None]:
    done = set()
    while run.held_up:
        question, _, need = run.held_up[0]
        if isinstance(need, PauseError):
            run.pauses += 1
            yield from run.sleep(need.seconds)
        elif isinstance(need, NeedsDriverError) and need.order.blank.key not in done:
            done.add(need.order.blank.key)
            yield from _run_driver(run, need.order)
        run.held_up.popleft()
        run.effects.append(question)


def _wait_for_a_slot(run: Run) -> Flow[None]:
    run.awaits_a_slot = True
    try:
        while not run.has_a_free_slot:
            run.stop_if_asked()
            yield
    finally:
        run.awaits_a_slot = False


def _run_driver(run: Run, order: DriverOrder) -> Flow[None]:
    yield from run.ask(OpenWorkers(None))
    yield from _wait_for_a_slot(run)
    job = RunJob(run.jobs.new_key(JobKind.DRIVER), order.tree, order.spec, prepare=order.prepare)
    ended = yield from run_logged(run, job, order.blank.version, seconds=order.seconds)
    yield from run.ask(ReadOutcome(order, ended))
