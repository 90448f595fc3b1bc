"""What a runner does when a colleague's push came before its own."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Revision
from eventplan.domain.errors import EventplanError
from eventplan.domain.requests import Amend, Request
from eventplan.domain.upgrades import fact_of
from eventplan.store.shares import OvertakenRunnerError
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
            edit = _typed_in(lost) or edit
            if edit:
                requests = [replace(one, edit=edit) if isinstance(one, Amend) else one for one in requests]
            if not tries_left or not (edit or lost.is_the_first):
                raise _keeping(store, plan_id, edit, lost) from None
        except EventplanError as error:
            raise _keeping(store, plan_id, edit, error) from error.__cause__
    raise AssertionError


def _typed_in(lost: OvertakenRunnerError) -> Revision | None:
    for fact in (fact_of(event) for event, _ in lost.batch):
        if isinstance(fact, ev.AmendmentStarted) and fact.how is Amending.EDIT:
            return Revision(fact.before, fact.start)
    return None


def _keeping(store: Store, plan_id: str, edit: Revision | None, error: EventplanError) -> EventplanError:
    if edit:
        file = store.path("edits", f"{plan_id}-{edit.tree[:12]}.patch")
        file.write_bytes(patch(store.trees, *edit))
        error.hint = f"your edit is kept in {file}. Bring it in with `amend -c`, and `git apply`."
    return error
