"""Commands that look after a pull request."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from eventplan.domain.errors import ValidationError
from eventplan.frontends.cli.app import Json, Piece, PlanId, Workers, as_typed, project
from eventplan.frontends.cli.render import (
    WAITING,
    exit_code,
    show_conflicts,
    show_failures,
    show_next,
    show_pieces,
    show_waiting,
    show_waits,
)
from eventplan.frontends.cli.signatures import flag, option
from eventplan.frontends.cli.terminal import complain, one_line, say, say_json
from eventplan.frontends.project import Project
from eventplan.project import piece_named, plans_of
from eventplan.views.status import Delivery, PlanStatus
from eventplan.views.words import plain_state

if TYPE_CHECKING:
    from eventplan.campaign.rounds import Round

DryRun = Annotated[bool, flag("Say what would be done; change nothing.")]
WATCH_SECONDS = 60


def _pull_request(status: PlanStatus) -> Delivery | None:
    """Its last update may have failed, and then has no address."""
    pulls = [one for one in reversed(status.deliveries) if one.kind == "pull_request"]
    own = [one for one in pulls if one.id == pulls[0].id]
    return next((one for one in own if one.url), next(iter(own), None))


def _state(status: PlanStatus) -> str:
    pull = _pull_request(status)
    if pull is None or pull.url is None:
        return "never opened"
    return "open" if pull.state == "complete" else pull.state


def _is_stuck(status: PlanStatus) -> bool:
    is_open = any(one.whose_move for one in status.pieces) if status.pieces else _state(status) == "open"
    return is_open and status.phase == "execute" and not status.ok


def _show(here: Project, status: PlanStatus) -> None:
    pull = _pull_request(status)
    say(f"{one_line(status.name)} ({status.id})", "bold")
    if pull and not status.pieces:
        say(f"  {pull.url or pull.branch}: {_state(status)}")
    if status.note:
        say(f"    {one_line(status.note[0].upper() + status.note[1:], 600)}")
    if status.pieces:
        show_pieces(status)
    else:
        for one in status.deliveries:
            show_waits(one)
    if _is_stuck(status):
        say(f"  Its plan is {plain_state(status)}" + (f": {status.error}" if status.error else ""), "red")
        show_waiting(status)
        show_conflicts("Conflicts", status.conflicts)
        show_failures(here, status)


def _conclude(here: Project, status: PlanStatus, as_json: bool, code: int) -> None:
    if as_json:
        say_json(status)
    else:
        _show(here, status)
        show_next(status)
    raise SystemExit(code)


def _show_round(here: Project, as_json: bool, done: "Round") -> None:
    from eventplan.frontends.cli.campaign_render import show_campaign

    if as_json:
        return say_json(done)
    for status in done.plans:
        _show(here, status)
    for campaign in done.campaigns:
        show_campaign(campaign)
    for one in done.skipped:
        say(f"Passed over {one['id']}: {one['reason']}.")
    for one in done.errors:
        complain(f"{one['id']}: {one['message']}", one["hint"] and as_typed(one["hint"]))
    if not (done.open or done.errors):
        say("Nothing is open.")


def sync(
    plan_id: PlanId = None,
    everything: Annotated[bool, flag("Every plan and campaign with something open.", "--all")] = False,
    watch: Annotated[bool, flag("Repeat until nothing is open.")] = False,
    every: Annotated[float | None, option("SECONDS", f"The pause for --watch. Default: {WATCH_SECONDS}.")] = None,
    dry_run: DryRun = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Look at a pull request, and take every step that is due."""
    here = project()
    if everything and plan_id is not None:
        raise ValidationError("--all and an id do not go together", "choose one.")
    if every is not None and not watch:
        raise ValidationError("--every is for --watch", "add --watch.")
    campaign_id = None if everything else plans_of(here).campaign_named(plan_id)
    if not (everything or watch or campaign_id):
        status = here.sync(plan_id, dry_run=dry_run, workers=workers)
        has_failed = _is_stuck(status) and status.state != "waiting" and not dry_run
        return _conclude(here, status, as_json, exit_code(status) if has_failed else 0)
    one = None if everything else campaign_id or here.status(plan_id).id
    show = partial(_show_round, here, as_json)
    every = WATCH_SECONDS if every is None else every
    seconds = every if watch else None
    done = here.sync_all(one, watch=seconds, dry_run=dry_run, on_round=show, workers=workers)
    if not watch:
        show(done)
    raise SystemExit(0 if done.ok else 1)


def _code_for_pieces(status: PlanStatus, name: str | None) -> int:
    states = {one.state for one in status.pieces if name in (None, one.name)}
    if ": not merged" in (status.note or ""):
        return WAITING
    return 0 if states & {"merged", "open"} else 1


def merge(plan_id: PlanId = None, piece: Piece = None, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Merge a pull request, or exit with 4 and say what it waits for."""
    here = project()
    status = here.merge(plan_id, piece=piece, dry_run=dry_run)
    state = _state(status)
    note = status.note or ""
    if status.pieces:
        code = _code_for_pieces(status, piece and piece_named(here, status.id, piece))
    elif state == "merged" or note.startswith(("would merge", "its pull request is merged")):
        code = 0
    else:
        code = WAITING if note.startswith("not merged") else 1
    _conclude(here, status, as_json, code)


def close(plan_id: PlanId = None, piece: Piece = None, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Close a pull request. Its branch stays."""
    here = project()
    _conclude(here, here.close_pull_request(plan_id, piece=piece, dry_run=dry_run), as_json, 0)
