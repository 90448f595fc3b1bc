"""The one loop: decide, commit, perform the effects, wait for what comes of them."""

import os
import pwd
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache, lru_cache, partial
from typing import TypeVar

from eventplan.domain.candidates import Revision
from eventplan.domain.commands import Command, Interrupt
from eventplan.domain.decide import goals
from eventplan.domain.decide.control import require_cancellable, to_cancel
from eventplan.domain.decide.decider import decide
from eventplan.domain.decide.run import Flow, Run
from eventplan.domain.effects import Effect, Write
from eventplan.domain.errors import EventplanError
from eventplan.domain.events import Aim
from eventplan.domain.forge_questions import ClosePull, MergePull, Relate, Say
from eventplan.domain.recorder import Batch
from eventplan.domain.requests import Amend, Cancel, Collect, Deliver, Pursue, Rebase, Recover, Request, Respond
from eventplan.domain.secrets import AN_ANSWER
from eventplan.domain.state import PlanState
from eventplan.engine.inbox import Inbox
from eventplan.engine.losing import doing_again
from eventplan.engine.performing.performers import Means, Performers
from eventplan.store.database import store_error
from eventplan.store.secrets import in_the_environment, note_typed
from eventplan.store.spending import spent_elsewhere
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent, subscribed
from eventplan.vcs.disk import remove
from eventplan.vcs.trees import hash_of
from eventplan.workers.sandboxed import LocalWorkers

T = TypeVar("T")
_WRITES = Write, MergePull, ClosePull, Say, Relate


def current_user() -> str:
    return os.environ.get("EVENTPLAN_USER", "").strip() or _login()


@cache
def _login() -> str:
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
    means = means or Means()
    try:
        with subscribed(store.log.committed, plan_id, on_event):
            run = doing_again(store, plan_id, requests, partial(_drive_once, store, plan_id, means))
        if run.outcome:
            raise run.outcome
    except OSError as error:
        raise store_error(error.filename or store.folder, error).about(plan_id) from error
    except EventplanError as error:
        error.about(plan_id)
        raise
    return run.plan


def _drive_once(store: Store, plan_id: str, means: Means, requests: Sequence[Request]) -> Run:
    only_looks = all(isinstance(one, Pursue) and one.goal.aim is Aim.SYNC for one in requests)
    only_ends = all(isinstance(one, Collect | Cancel) for one in requests)
    inbox = Inbox(store, plan_id)
    with (
        store.runs.joined(lambda: inbox.put(Interrupt())),
        store.driving(plan_id, lazily=only_looks, files=not only_ends),
    ):
        run = _run_of(store, plan_id, store.load_to_drive(plan_id), means)
        _refuse_secrets(store, run.plan, requests)
        run.elsewhere = partial(spent_elsewhere, store, run.plan)
        # A colleague's runner died in the middle of it.
        if run.plan.shipment and store.shares.get(plan_id):
            requests = [Recover(), *requests]
        performers = Performers(store, run.plan, means, inbox, run.user)
        fence = partial(store.team.fence, plan_id) if store.team else bool
        with closing(performers), inbox.hearing_signals(), means.stopper.telling(lambda: inbox.put(Interrupt())):
            _loop(store.commit, fence, run, requests, performers, inbox)
        if folder := store.live_folder(plan_id):
            remove(folder)
    return run


def _run_of(store: Store, plan_id: str, plan: PlanState, means: Means) -> Run:
    run = Run(plan_id, plan, current_user(), os.getpid())
    run.notes = means.notes
    run.places = means.places
    run.foreign_until = store.foreign_until(plan_id)
    has_files = not (plan.collected or store.shares.lacks_files(plan_id))
    if run.foreign_until and has_files and lacks_its_base(store, plan):
        run.incomplete_base = plan.base
    if run.foreign_until and has_files and store.trees.objects.withheld:
        run.is_incomplete = partial(_is_incomplete, store)
    return run


def _is_incomplete(store: Store, change: Revision) -> bool:
    entries = (entry for pair in store.trees.diff(*change).values() for entry in pair if entry)
    return any(store.trees.objects.is_withheld(hash_of(entry)) for entry in entries)


def lacks_its_base(store: Store, plan: PlanState) -> bool:
    """Some files of it stayed with its author."""
    objects = store.trees.objects
    entries = (entry for _, entry in store.trees.files(plan.base)) if objects.withheld else ()
    return any(objects.is_withheld(hash_of(entry)) for entry in entries)


def try_out(store: Store, plan_id: str, flow: Callable[[Run], Flow[T]], means: Means) -> T:
    """Carry out a flow on a copy of a plan, and log nothing. The plan's own runner may be at work meanwhile."""
    run = _run_of(store, plan_id, store.load(plan_id), means)
    results = []

    def whole() -> Flow[None]:
        yield
        results.append((yield from flow(run)))

    run.flow = whole()
    next(run.flow)
    means.workers = lambda boundaries: LocalWorkers(boundaries(), aside=True)
    inbox = Inbox(store, None)
    performers = Performers(store, run.plan, means, inbox, run.user)
    with store.using_objects(), closing(performers), means.stopper.telling(lambda: inbox.put(Interrupt())):
        _loop(len, bool, run, [], performers, inbox)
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
    commit: Callable[[Batch], object],
    fence: Callable[[], object],
    run: Run,
    commands: Sequence[Command],
    performers: Performers,
    inbox: Inbox,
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
        # A commit is itself the proof that no colleague has taken the plan over.
        if not batch and any(isinstance(effect, _WRITES) for effect in later):
            fence()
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
