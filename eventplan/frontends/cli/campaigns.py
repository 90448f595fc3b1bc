"""`eventplan campaign`: one plan on many repositories."""

import atexit
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from eventplan.domain.wording import count, some
from eventplan.frontends.cli.app import (
    Forge,
    ForgeUrl,
    Json,
    MaxCost,
    MaxTokens,
    Params,
    PlanFile,
    Workers,
    load_plan,
    project,
    read_params,
)
from eventplan.frontends.cli.asking import Approve, Asker, Reject, Text, id_and_text
from eventplan.frontends.cli.driving import cap_flags
from eventplan.frontends.cli.render import WAITING
from eventplan.frontends.cli.signatures import Commands, argument, flag, option
from eventplan.frontends.cli.tending import DryRun
from eventplan.frontends.cli.terminal import one_line, pour, say, say_json
from eventplan.project import plans_of

if TYPE_CHECKING:
    from eventplan.campaign.calls import Campaign
    from eventplan.views.campaigns import CampaignStatus

_NAMES = "run status diff resume answer retry fork drop cancel publish sync merge close"
campaign = Commands(
    "campaign",
    [f"campaigns:{name}" for name in _NAMES.split()],
    help="Run one plan on many repositories, through to merged pull requests.",
)

Id = Annotated[str | None, argument("ID", "A campaign's id or a unique prefix. Default: the latest.")]
Repo = Annotated[list[str] | None, option("NAME", "Only this repository. Repeat it.")]
Yes = Annotated[bool, flag("Do not ask first.", "--yes", "-y")]
_RUNNING = "run", "resume", "retry", "fork", "answer"


def _campaigns() -> "Campaign":
    from eventplan.campaign.calls import Campaign

    here = Campaign(".", store=project().store)
    atexit.register(here.__exit__)
    return here


def work(command: str, as_json: bool, *arguments: object, **options: object) -> None:
    from eventplan.frontends.cli.campaign_render import campaign_progress, show_campaign

    here = _campaigns()
    method: Callable[..., CampaignStatus] = getattr(here, command)
    with campaign_progress(here, command) as on_event:
        status = method(*arguments, on_event=on_event, **options)
    say_json(status) if as_json else show_campaign(status)
    if status.waiting and status.ok and command in _RUNNING:
        raise SystemExit(WAITING)
    raise SystemExit(0 if status.ok else 1)


def run(
    plan: PlanFile = None,
    repo: Annotated[list[str] | None, option("URL_OR_PATH", "A repository. Repeat it.")] = None,
    repos: Annotated[Path | None, option("FILE", "A list of repositories, one a line.")] = None,
    org: Annotated[str | None, option("NAME", "Every repository of an organisation, group or user.")] = None,
    topic: Annotated[str | None, option("TOPIC", "Of those, only the ones with this topic.")] = None,
    match: Annotated[str | None, option("GLOB", "Of those, only the ones whose name matches.")] = None,
    param: Params = None,
    max_parallel: Annotated[int | None, option("N", "How many attempts run at once, in all.")] = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    depth: Annotated[int, option("N", "How many commits of history to clone; 0 for all.")] = 1,
    forge: Forge = None,
    forge_url: ForgeUrl = None,
    dry_run: Annotated[bool, flag("Only check the plan and the flags, and list the repositories.")] = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Clone each repository, and run and check the plan there. Pushes nothing."""
    from eventplan.plan.planfile import with_overrides

    loaded = load_plan(plan)
    flags = cap_flags(max_cost, max_tokens) | ({} if max_parallel is None else {"max_parallel": max_parallel})
    loaded = with_overrides(loaded, flags) if flags else loaded
    which = {"repo": repo or (), "repos": repos, "org": org, "topic": topic, "match": match}
    how = {"params": read_params(param), "depth": depth, "forge": forge, "forge_url": forge_url, "workers": workers}
    work("run", as_json, loaded, dry_run=dry_run, **which, **how)


def status(campaign_id: Id = None, repo: Repo = None, as_json: Json = False) -> None:
    """Show how each repository stands, with failures grouped by cause."""
    from eventplan.frontends.cli.campaign_render import show_campaign

    found = _campaigns().status(campaign_id, repo=repo or ())
    say_json(found) if as_json else show_campaign(found, whole=True)


def diff(campaign_id: Id = None, repo: Repo = None, as_json: Json = False) -> None:
    """Show each distinct change once, with the repositories that have it."""
    from eventplan.frontends.cli.pager import page_diff

    changes = (here := _campaigns()).diff(campaign_id, repo=repo or ())
    if as_json:
        return say_json(changes)
    text = "".join(
        f"# Change {number} of {len(changes)}, in {len(change.repositories):,}:\n"
        + "".join(f"#   {one_line(name, 500)}\n" for name in change.repositories)
        + f"{change.patch}\n"
        for number, change in enumerate(changes, 1)
    ).encode(errors="surrogateescape")
    if not changes:
        return say("No repository has a change that passed, or that waits for you.", err=True)
    page_diff(text, here.root) if sys.stdout.isatty() else pour([text])


def resume(
    campaign_id: Id = None,
    repo: Repo = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Carry on with a campaign whose runner stopped, or that has reached its cap."""
    work("resume", as_json, campaign_id, repo=repo or (), max_cost=max_cost, max_tokens=max_tokens, workers=workers)


def answer(
    campaign_id: Id = None,
    text: Text = None,
    repo: Repo = None,
    subplan: Asker = None,
    approve: Approve = False,
    reject: Reject = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Answer, approve or reject once for all the repositories that wait for the same."""
    campaign_id, text = id_and_text(plans_of(project()), campaign_id, text, takes_text=not approve and reject is None)
    how = {"subplan": subplan, "approve": approve, "reject": reject, "workers": workers}
    work("answer", as_json, campaign_id, text, repo=repo or (), **how)


def retry(campaign_id: Id = None, repo: Repo = None, workers: Workers = None, as_json: Json = False) -> None:
    """Try again in the repositories that failed."""
    work("retry", as_json, campaign_id, repo=repo or (), workers=workers)


def fork(
    campaign_id: Id = None,
    plan: Annotated[Path | None, option("FILE", "The corrected plan. Default: the campaign's own file.")] = None,
    param: Params = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Run a corrected plan in the campaign's place. The next sync updates its pull requests."""
    work("fork", as_json, campaign_id, plan=plan, params=read_params(param), workers=workers)


def drop(campaign_id: Id = None, repo: Repo = None, as_json: Json = False) -> None:
    """Take repositories out of a campaign."""
    from eventplan.frontends.cli.campaign_render import show_campaign

    found = _campaigns().drop(campaign_id, repo=repo or ())
    say_json(found) if as_json else show_campaign(found)


def cancel(campaign_id: Id = None, repo: Repo = None, as_json: Json = False) -> None:
    """Stop a campaign, or some of its repositories, from any terminal."""
    from eventplan.frontends.cli.campaign_render import show_campaign

    found = _campaigns().cancel(campaign_id, repo=repo or ())
    say_json(found) if as_json else show_campaign(found)


def publish(
    campaign_id: Id = None,
    repo: Repo = None,
    draft: Annotated[bool, flag("Open them as drafts.")] = False,
    ready: Annotated[bool, flag("Mark drafts as ready for review.")] = False,
    forge: Forge = None,
    forge_url: ForgeUrl = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Open or update a pull request for each repository that is ready."""
    how = {"draft": draft, "ready": ready, "forge": forge, "forge_url": forge_url}
    work("publish", as_json, campaign_id, repo=repo or (), dry_run=dry_run, **how)


def sync(
    campaign_id: Id = None, repo: Repo = None, dry_run: DryRun = False, workers: Workers = None, as_json: Json = False
) -> None:
    """Look at each pull request, and take every step that is due."""
    work("sync", as_json, campaign_id, repo=repo or (), dry_run=dry_run, workers=workers)


def _after_asking(
    command: str, campaign_id: str | None, repo: Sequence[str], dry_run: bool, yes: bool, as_json: bool
) -> None:
    if sys.stdin.isatty() and not (yes or dry_run):
        planned = getattr(_campaigns(), command)(campaign_id, repo=repo, dry_run=True)
        if names := [one.name for one in planned.repositories if (one.note or "").startswith(f"would {command}")]:
            say(f"{command.title()} {count(len(names), 'pull request')}, in {some(names)}? [y/N]", "bold", err=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                say("Nothing was changed.", err=True)
                raise SystemExit(1)
            # Only what was agreed to, although another's checks may have ended meanwhile.
            campaign_id = planned.id
            repo = names
    work(command, as_json, campaign_id, repo=repo, dry_run=dry_run)


def merge(
    campaign_id: Id = None, repo: Repo = None, dry_run: DryRun = False, yes: Yes = False, as_json: Json = False
) -> None:
    """Merge each pull request that was checked on its base as it is now, is green, and has no request for changes."""
    _after_asking("merge", campaign_id, repo or (), dry_run, yes, as_json)


def close(
    campaign_id: Id = None, repo: Repo = None, dry_run: DryRun = False, yes: Yes = False, as_json: Json = False
) -> None:
    """Close the open pull requests."""
    _after_asking("close", campaign_id, repo or (), dry_run, yes, as_json)
