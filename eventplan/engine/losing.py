"""What a runner does when a colleague's push came before its own."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Revision, Side
from eventplan.domain.errors import EventplanError
from eventplan.domain.ids import EMPTY
from eventplan.domain.requests import Amend, Request
from eventplan.domain.upgrades import fact_of
from eventplan.store.shares import OvertakenRunnerError, UnsharedError
from eventplan.store.store import Store
from eventplan.vcs.patches import patch

T = TypeVar("T")
MAX_TRIES = 5


def doing_again(store: Store, plan_id: str, requests: Sequence[Request], drive: Callable[[Sequence[Request]], T]) -> T:
    """Requests of which nothing was recorded are carried out on top. Once something is, whoever took over goes on."""
    edit = None
    for tries_left in reversed(range(MAX_TRIES)):
        try:
            return drive(requests)
        except OvertakenRunnerError as lost:
            edit = _typed_in(store, lost) or edit
            amends = any(isinstance(one, Amend) for one in requests)
            if edit:
                requests = [replace(one, edit=edit) if isinstance(one, Amend) else one for one in requests]
            if not tries_left or not (amends if edit else lost.is_the_first):
                raise _keeping(store, plan_id, edit, lost) from None
        except UnsharedError as error:
            raise _keeping(store, plan_id, _typed_in(store, error) or edit, error) from None
        except EventplanError as error:
            _keeping(store, plan_id, edit, error)
            raise
    raise AssertionError


def _typed_in(store: Store, error: UnsharedError) -> Revision | None:
    for fact in (fact_of(event) for event, _ in error.batch):
        match fact:
            case ev.AmendmentStarted(how=Amending.EDIT):
                return Revision(fact.before, fact.start)
            case ev.CollisionsTaken() if fact.marked and fact.edited:
                return Revision(fact.marked, fact.edited)
            case ev.SubplanMerged() | ev.AmendmentCarried() if fact.settled and fact.settled.side is Side.EDIT:
                return Revision(*(store.trees.write(EMPTY, side) for side in (fact.settled.before, fact.settled.after)))
    return None


def _keeping(store: Store, plan_id: str, edit: Revision | None, error: EventplanError) -> EventplanError:
    if edit:
        file = store.path("edits", f"{plan_id}-{edit.tree[:12]}.patch")
        file.write_bytes(patch(store.trees, *edit))
        error.hint = f"what you typed is kept in {file}, which `git apply` takes."
    return error
