"""The one loop: decide, commit, perform the effects, wait for what comes of them."""

import os
import pwd
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache, lru_cache, partial
from typing import TypeVar

from eventplan.domain.commands import Command, Interrupt
from eventplan.domain.decide import goals
from eventplan.domain.decide.control import require_cancellable, to_cancel
from eventplan.domain.decide.decider import decide
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Effect
from eventplan.domain.errors import EventplanError
from eventplan.domain.recorder import Batch
from eventplan.domain.requests import Amend, Cancel, Deliver, Pursue, Rebase, Request, Respond
from eventplan.domain.secrets import AN_ANSWER
from eventplan.domain.state import PlanState
from eventplan.engine.inbox import Inbox
from eventplan.engine.performing.performers import Means, Performers
from eventplan.store.database import store_error
from eventplan.store.secrets import in_the_environment, note_typed
from eventplan.store.spending import spent_elsewhere
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent, subscribed
from eventplan.vcs.disk import remove
from eventplan.workers.sandboxed import LocalWorkers

T = TypeVar("T")


@cache
def current_user() -> str:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user often has no entry
        name = str(os.getuid())
    return f"{name}@{os.uname().nodename}"


def new_plan_id() -> str:
    from ulid import ULID

    return str(ULID())


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def wall_time() -> str:
    seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{_second(seconds)}.{micros:06d}Z"


def drive(
    store: Store, plan_id: str, requests: Sequence[Request], means: Means | None = None, on_event: OnEvent | None = None
) -> PlanState:
    """Carry out requests as the plan's only writer, and return its state then. A new id starts from an empty state."""
    try:
        with subscribed(store.log.committed, plan_id, on_event), store.driving(plan_id):
            run = Run(plan_id, store.load_to_drive(plan_id), current_user(), os.getpid())
            inbox = Inbox(store, plan_id)
            _refuse_secrets(store, run.plan, requests)
            means = means or Means()
            run.notes = means.notes
            run.places = means.places
            run.elsewhere = partial(spent_elsewhere, store, run.plan)
            performers = Performers(store, run.plan, means, inbox, run.user)
            with closing(performers), inbox.hearing_signals(), means.stopper.telling(lambda: inbox.put(Interrupt())):
                _loop(store.commit, run, requests, performers, inbox)
            if folder := store.live_folder(plan_id):
                remove(folder)
        if run.outcome:
            raise run.outcome
    except OSError as error:
        raise store_error(error.filename or store.folder, error).about(plan_id) from error
    except EventplanError as error:
        error.about(plan_id)
        raise
    return run.plan


def try_out(store: Store, plan_id: str, flow: Callable[[Run], Flow[T]], means: Means) -> T:
    """Carry out a flow on a copy of a plan, and log nothing. The plan's own runner may be at work meanwhile."""
    run = Run(plan_id, store.load(plan_id), current_user(), os.getpid())
    results = []

    def whole() -> Flow[None]:
        yield
        results.append((yield from flow(run)))

    run.notes = means.notes
    run.places = means.places
    run.flow = whole()
    next(run.flow)
    means.workers = lambda boundaries: LocalWorkers(boundaries(), aside=True)
    inbox = Inbox(store, None)
    performers = Performers(store, run.plan, means, inbox, run.user)
    with store.using_objects(), closing(performers), means.stopper.telling(lambda: inbox.put(Interrupt())):
        _loop(len, run, [], performers, inbox)
    if run.outcome:
        raise run.outcome
    return results[0]


def pursue(store: Store, plan_id: str, request: Pursue, means: Means, on_event: OnEvent | None = None) -> PlanState:
    if not request.dry_run:
        return drive(store, plan_id, [request], means, on_event)
    try_out(store, plan_id, lambda run: goals.pursue(run, request), means)
    return store.load(plan_id)


def _refuse_secrets(store: Store, plan: PlanState, requests: Sequence[Request]) -> None:
    """A new plan's own text was looked at when it was drafted."""
    typed = [request for request in requests if isinstance(request, Amend | Rebase | Deliver | Pursue | Respond)]
    if typed:
        in_the_environment(plan).keep_out_of_the_log(
            typed, AN_ANSWER if isinstance(typed[0], Respond) else "the command line"
        )
    for request in typed:
        if isinstance(request, Amend) and request.edit:
            note_typed(store, plan, request.edit)


def _loop(
    commit: Callable[[Batch], object], run: Run, commands: Sequence[Command], performers: Performers, inbox: Inbox
) -> None:
    while True:
        batch: Batch = []
        later: list[Effect] = []
        while True:
            events, effects = decide(run, commands, time.monotonic(), wall_time())
            batch += events
            # What changes nothing and is known at once needs no commit, so a merge shares one with the next start.
            if not (commands := performers.answer_at_once(effects, later)):
                break
        # Record first: recovery can find a logged start that never ran, but not a run that was never logged.
        commit(batch)
        if run.finished:
            return
        for effect in later:
            performers.start(effect)
        commands = performers.with_outcomes(inbox.wait(run.wake_at))


def cancel(store: Store, plan_id: str, group: str | None) -> None:
    """Ask the plan's runner, and wait until it has acted. With no runner, act in its place."""
    plan = store.load(plan_id)
    # A live runner may be about to start a job, of which the log says nothing yet.
    if group or not store.is_live(plan_id):
        require_cancellable(plan, group)
    had_a_job = bool(plan.runner.jobs)
    is_live = store.is_live(plan_id)
    if is_live:
        store.request_cancel(plan_id, group)
    while store.is_live(plan_id):
        time.sleep(0.02)
        store.advance(plan_id, plan)
        if group and not to_cancel(plan, group):
            return
    drive(store, plan_id, [Cancel(group, runner_heard=is_live and had_a_job)])
