"""Commands that show plans."""

import sys
from typing import Annotated, Any

from eventplan.domain.chain import Event
from eventplan.domain.steps import NO_KNOWN_WAIT
from eventplan.frontends.cli.app import At, Follow, Json, Piece, PlanId, Subplan, as_typed, project
from eventplan.frontends.cli.render import show_conflicts, show_next, show_status, waiting_words
from eventplan.frontends.cli.signatures import flag, option
from eventplan.frontends.cli.terminal import columns, one_line, pour, say, say_json
from eventplan.store.store import PlanSummary
from eventplan.views.status import to_json
from eventplan.views.words import plain_stage


def _standing(plan: PlanSummary) -> str:
    if plan.waiting and not plan.live:
        first = plan.waiting[0]
        more = f" (and {len(plan.waiting) - 1} more)" if plan.waiting[1:] else ""
        return one_line(waiting_words(first["subplan"], first["kind"], first["text"]), 100) + more
    if plan.whose_move is None or plan.live:
        return plain_stage(plan.phase, plan.state, plan.live)
    return one_line(f"waits for {plan.whose_move}: {'; '.join(plan.waiting_for) or NO_KNOWN_WAIT}", 100)


def list_(
    limit: Annotated[int, option("N", "How many to show; 0 for all.", within=(0, None))] = 50,
    waiting: Annotated[bool, flag("Only those that wait for an answer or a cap.")] = False,
    as_json: Json = False,
) -> None:
    """List the plans, newest first, and the checkout or the colleague that each is from."""
    found = project().list(limit=limit and limit + 1, waiting=waiting)
    plans = found[: limit or None]
    if as_json:
        say_json(plans)
    elif plans:
        rows = [
            [
                p.id,
                p.created_at[:19] + "Z",
                _standing(p),
                one_line(p.name, 60),
                one_line((p.user if p.shared else p.checkout) or "", 500),
            ]
            for p in plans
        ]
        say("\n".join(columns(rows)))
    elif waiting:
        say("No plan is waiting.", err=True)
    else:
        say(f"No plans yet. Next: {as_typed('eventplan run')}", err=True)
    if len(found) > len(plans):
        say("There are older plans; --limit 0 shows all.", err=True)


def status(plan_id: PlanId = None, at: At = None, as_json: Json = False) -> None:
    """Show where a plan stands, and what to type next."""
    found = project().status(plan_id, at=at)
    if as_json:
        return say_json(found)
    show_status(found, past=at is not None)
    if at is None:
        show_next(found)


def show_event(event: Event, as_json: bool, lead: str = "") -> None:
    if as_json:
        return say_json(event.to_json())
    from eventplan.views.timeline import narrate

    say(f"{lead}{event.version:>5}  {event.at[11:23]}  {event.type:<20}  {one_line(narrate(event), 600)}")


def events(
    plan_id: PlanId = None,
    follow: Follow = False,
    after: Annotated[int, option("POSITION", "Only events past this position.", within=(0, 2**62))] = 0,
    everything: Annotated[bool, flag("Those of every plan and campaign. --follow then never ends.", "--all")] = False,
    as_json: Json = False,
) -> None:
    """Print a plan's events, one a line."""
    for event in project().events(plan_id, after=after, follow=follow, all=everything):
        show_event(event, as_json, f"{event.plan_id}  " if everything else "")


def logs(
    plan_id: PlanId = None,
    subplan: Subplan = None,
    follow: Follow = False,
    prompt: Annotated[bool, flag("Print what the agents were sent instead.")] = False,
    as_json: Json = False,
) -> None:
    """Print what the subplans and checks printed."""
    chunks = project().logs(plan_id, subplan=subplan, follow=follow, prompt=prompt)
    if not as_json:
        return pour(chunks)
    import codecs

    for text in codecs.iterdecode(chunks, "utf-8", "surrogateescape"):
        say_json({"text": text})


def diff(
    plan_id: PlanId = None,
    subplan: Subplan = None,
    piece: Piece = None,
    at: At = None,
    resource: Annotated[str | None, option("NAME", "Another resource than the project.")] = None,
    attempt: Annotated[int | None, option("N", "What that attempt of the subplan left, even if it failed.")] = None,
    rival: Annotated[str | None, option("NAME", "What that rival of the subplan left, even if it lost.")] = None,
    path: Annotated[list[str] | None, option("GLOB", "Only these paths, as in a .gitignore. Repeat it.")] = None,
    stat: Annotated[bool, flag("Only how many lines each file gains and loses.")] = False,
    name_only: Annotated[bool, flag("Only the names of the files.")] = False,
    as_json: Json = False,
) -> None:
    """Print the changes as a patch that `git apply` takes. A terminal gets colour, and git's pager."""
    from eventplan.frontends.cli.pager import page_diff

    here = project()
    found = here.status(plan_id, at=at)
    scope: dict[str, Any] = {"subplan": subplan, "at": at, "resource": resource, "attempt": attempt, "rival": rival}
    scope["piece"] = piece
    patch = here.diff(found.id, path=path or (), stat=stat, name_only=name_only, **scope)
    if as_json:
        changes = to_json(here.changes(found.id, path=path or (), **scope))
        return say_json(
            {**changes, "patch": patch.decode(errors="surrogateescape"), "conflicts": to_json(found.conflicts)}
        )
    page_diff(patch, here.root) if sys.stdout.isatty() else pour([patch])
    show_conflicts("Conflicts, left out of the merged result", found.conflicts, err=True)
    if resource is None and len(found.sandbox_refs) > 1:
        say("The plan has other resources; --resource NAME prints their patches.", err=True)
