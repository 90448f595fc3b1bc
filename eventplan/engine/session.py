"""A session: the right to write to one plan, and the commit that makes its events real."""

import os
import pwd
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

from eventplan.domain.errors import EventplanError, PlanError
from eventplan.domain.events import Data
from eventplan.domain.machines import PLAN
from eventplan.domain.recorder import Recorder
from eventplan.domain.state import PlanState
from eventplan.store.database import store_error
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent, subscribed
from eventplan.vcs.disk import remove
from eventplan.views.status import command, has_passed, next_command


@cache
def current_user() -> str:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user often has no entry
        name = str(os.getuid())
    return f"{name}@{os.uname().nodename}"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def new_plan_id() -> str:
    from ulid import ULID

    return str(ULID())


class Session:
    def __init__(self, store: Store, plan_id: str, state: PlanState) -> None:
        self.store, self.plan_id, self.state = store, plan_id, state
        self.recorder = Recorder(plan_id, state)
        self.stamp()

    def stamp(self) -> None:
        """Wall time is only ever recorded. Order comes from versions, and timeouts from a monotonic clock."""
        seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
        self.recorder.at = f"{_second(seconds)}.{micros:06d}Z"

    def emit(self, data: Data, subplan: str | None = None) -> None:
        if not self.recorder.uncommitted:
            self.stamp()
        self.recorder.emit(data, subplan)

    def commit(self, *events: Data) -> None:
        for data in events:
            self.emit(data)
        if batch := self.recorder.take():
            # Trees and output first: an event must never name what a crash could lose.
            self.store.trees.objects.flush()
            self.store.log.append(batch)

    def require(self, event: str, doing: str) -> None:
        plan = self.state
        if plan.collected:
            raise PlanError(f"cannot {doing} plan {plan.id}: `gc` has freed its files", "run the plan again.")
        if not PLAN.allows(plan.state, event):
            phase, _, state = plan.state.partition(".")
            # Who asks to cancel or resolve a finished plan is not asking to change their files.
            hint = f"run `{(not has_passed(plan) and next_command(plan, live=False)) or command('status', plan)}`."
            raise PlanError(f"cannot {doing} plan {plan.id}: it is {state} in the {phase} phase", hint)


@contextmanager
def open_session(store: Store, plan_id: str, on_event: OnEvent | None = None) -> Iterator[Session]:
    """Lock a plan and fold its log. For a new id, the state is empty."""
    try:
        with subscribed(store.log.committed, plan_id, on_event), store.driving(plan_id):
            session = Session(store, plan_id, store.load(plan_id))
            yield session
            session.commit()
            if folder := store.live_folder(plan_id):
                remove(folder)
    except OSError as error:
        raise store_error(error.filename or store.folder, error).about(plan_id) from error
    except EventplanError as error:
        error.about(plan_id)
        raise
