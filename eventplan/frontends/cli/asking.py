"""Getting a person's answer: from the words of `answer`, or on the spot."""

import sys
from contextlib import suppress
from typing import Annotated, Any

from eventplan.domain.errors import EventplanError, ValidationError
from eventplan.engine.opening import ProjectStore
from eventplan.frontends.cli.app import as_typed
from eventplan.frontends.cli.render import waiting_words
from eventplan.frontends.cli.signatures import argument, flag, option
from eventplan.frontends.cli.terminal import say
from eventplan.project import Project, plans_of
from eventplan.views.status import PlanStatus

Text = Annotated[str | None, argument("TEXT", "The answer to an agent's question.")]
Asker = Annotated[str | None, option("NAME", "The subplan that waits, if several do.")]
Approve = Annotated[bool, flag("Let it go on.")]
Reject = Annotated[str | None, option("TEXT", "Fail it, for this reason.")]
# A shorter start of an id, such as "0", may well be an answer.
_LEAST_ID_CHARS = 6


def id_and_text(
    plans: ProjectStore, first: str | None, second: str | None, takes_text: bool
) -> tuple[str | None, str | None]:
    """One word alone is the text."""
    if second is not None or first is None or not takes_text:
        return first, second
    named = None
    with suppress(EventplanError):
        named = len(first) >= _LEAST_ID_CHARS and plans.open().resolve(first)
    if named:
        raise ValidationError(f"{first} is an id, and there is no answer", "add TEXT, --approve or --reject TEXT.")
    return None, first


def ask_on_the_spot(project: Project, status: PlanStatus) -> dict[str, Any] | None:
    """The arguments of `answer`. None leaves the plan waiting. No lock is held meanwhile."""
    if (asked := next((one for one in status.waiting if one.subplan), None)) is None:
        return None
    say(waiting_words(asked.subplan, asked.kind, asked.text), "bold", err=True)
    if asked.kind == "approval":
        say(as_typed(f"`eventplan diff {status.id}` shows the change so far. Approve? [y/N]"), err=True)
    else:
        say("Type the answer, or nothing to leave it for later.", err=True)
    typed = sys.stdin.readline().strip()
    if not typed or (asked.kind == "approval" and typed.lower() not in ("y", "yes")):
        return None
    # The answer is to what was shown, and not to what another process has made of the plan since.
    plans_of(project).open().act_only_on({status.id: status.version})
    return {"subplan": asked.subplan, **({"approve": True} if asked.kind == "approval" else {"text": typed})}
