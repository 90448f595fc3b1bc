"""Commands that run a plan."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from eventplan.domain.errors import ValidationError
from eventplan.frontends.cli.app import (
    Apply,
    Json,
    MaxCost,
    MaxTokens,
    Params,
    PlanFile,
    PlanId,
    Subplan,
    Workers,
    load_plan,
    project,
    read_params,
)
from eventplan.frontends.cli.asking import Approve, Asker, Reject, Text, ask_on_the_spot, id_and_text
from eventplan.frontends.cli.render import (
    conclude,
    show_next,
    show_status,
)
from eventplan.frontends.cli.signatures import flag, option
from eventplan.frontends.cli.terminal import say, say_json
from eventplan.frontends.project import Project
from eventplan.project import plans_of
from eventplan.views.status import PlanStatus

if TYPE_CHECKING:
    from eventplan.plan.planfile import Plan


def drive(method: Callable[..., PlanStatus], as_json: bool, *arguments: object, **options: object) -> None:
    from eventplan.frontends.cli.progress import progress

    here = project()
    with progress(here) as on_event:
        status = method(here, *arguments, on_event=on_event, **options)
    is_watched = sys.stdin.isatty() and sys.stderr.isatty() and sys.stdout.isatty() and not as_json
    while is_watched and status.state == "waiting":
        reply = ask_on_the_spot(here, status)
        if not reply:
            break
        with progress(here) as on_event:
            status = here.answer(status.id, on_event=on_event, workers=options.get("workers"), **reply)
    conclude(here, status, as_json)


def cap_flags(max_cost: float | None, max_tokens: float | None) -> dict[str, float | None]:
    """As a plan's keys."""
    given = {"max_cost": max_cost, "max_tokens": int(max_tokens) if max_tokens and max_tokens % 1 == 0 else max_tokens}
    return {key: None if value == math.inf else value for key, value in given.items() if value is not None}


def _with_flags(plan: "Plan", flags: dict[str, Any], checks: list[str], *caps: float | None) -> "Plan":
    from eventplan.plan import planfile

    flags = {key: value for key, value in flags.items() if value is not None}
    return planfile.with_overrides(plan, {**flags, **cap_flags(*caps), "checks": checks})


def _confirm(plan: "Plan", save: Path | None, yes: bool) -> None:
    from eventplan.plan import planfile

    say(f"The model proposes:\n\n{planfile.dump(plan, Path('plan.toml'))}", err=True)
    if save:
        with save.open("x", encoding="utf-8") as file:
            file.write(planfile.dump(plan, save))
        say(f"Saved as {save}", err=True)
    if not yes:
        say("Run it? [y/N]", "bold", err=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("Nothing ran. --yes runs a plan without asking.", err=True)
            raise SystemExit(1)


def run(
    plan: PlanFile = None,
    commands: Annotated[
        list[str] | None,
        option("CMD", "A subplan, in place of a file. Repeat it.", "--command", "-c"),
    ] = None,
    check: Annotated[list[str] | None, option("CMD", "A further check on the merged result. Repeat it.")] = None,
    apply: Apply = False,
    param: Params = None,
    base: Annotated[str | None, option("REF", "Start from this git revision, not from your files.")] = None,
    branch: Annotated[str | None, option("NAME", "If the plan passes, commit its result to this new branch.")] = None,
    mode: Annotated[str | None, option("NAME", "dependency_ordered, sequential or parallel.")] = None,
    max_parallel: Annotated[int | None, option("N", "How many subplans run at once.")] = None,
    merge: Annotated[
        str | None, option("NAME", "git_three_way, structured, sequential_apply, fail_on_conflict or last_wins.")
    ] = None,
    on_conflict: Annotated[str | None, option("WHAT", "stop or rerun.")] = None,
    sandbox: Annotated[str | None, option("NAME", "auto, git_worktree, copy_on_write or overlay.")] = None,
    fail_fast: Annotated[
        bool | None, flag("Cancel the rest when one subplan fails.", "--fail-fast/--no-fail-fast")
    ] = None,
    max_retries: Annotated[int | None, option("N", "Further attempts after a failure.")] = None,
    timeout_seconds: Annotated[float | None, option("S", "The time that each attempt gets.")] = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    name: Annotated[str | None, option("TEXT", "The plan's name.")] = None,
    setup: Annotated[str | None, option("CMD", "Prepares each sandbox once.")] = None,
    goal: Annotated[str | None, option("TEXT", "Have a model write the plan for this goal.")] = None,
    model: Annotated[str | None, option("NAME", "The model for --goal, as PROVIDER:NAME.")] = None,
    save: Annotated[Path | None, option("FILE", "Save the model's plan as a plan file.")] = None,
    yes: Annotated[bool, flag("Run the model's plan without asking.", "--yes", "-y")] = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Strategize, execute, merge and check a plan. Flags override its settings."""
    from eventplan.plan import planfile

    if sum(source is not None for source in (plan, commands, goal)) > 1:
        raise ValidationError("a plan comes from one place", "give a plan file, or -c, or --goal.")
    if (goal is None) != (model is None) or (save and not goal):
        raise ValidationError("--goal and --model go together, and --save needs both", "add what is missing.")
    if yes and goal is None:
        raise ValidationError("--yes is for --goal", "leave it out: only a model's plan is asked about.")
    if save and save.exists():
        raise ValidationError(f"{save} already exists", "save to a new file.")
    if goal is not None and model is not None:
        loaded = project().propose(goal, model)
    elif commands:
        subplans = {str(number): {"run": command} for number, command in enumerate(commands, 1)}
        loaded = planfile.validate({"name": "; ".join(commands)[:60], "subplans": subplans}, "the command line")
    else:
        loaded = load_plan(plan)
    flags = {"mode": mode, "max_parallel": max_parallel, "merge": merge, "on_conflict": on_conflict, "name": name}
    flags |= {"sandbox": sandbox, "fail_fast": fail_fast, "max_retries": max_retries, "setup": setup}
    loaded = _with_flags(loaded, {**flags, "timeout_seconds": timeout_seconds}, check or [], max_cost, max_tokens)
    if goal is not None:
        _confirm(loaded, save, yes)
    drive(
        Project.run, as_json, loaded, apply=apply, params=read_params(param), base=base, branch=branch, workers=workers
    )


def resume(
    plan_id: PlanId = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Carry on with a plan whose runner stopped, or that has reached its cap."""
    drive(Project.resume, as_json, plan_id, max_cost=max_cost, max_tokens=max_tokens, workers=workers)


def answer(
    plan_id: PlanId = None,
    text: Text = None,
    subplan: Asker = None,
    approve: Approve = False,
    reject: Reject = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Answer a question, or approve or reject, and carry the plan on."""
    plans = plans_of(project())
    plan_id, text = id_and_text(plans, plan_id, text, takes_text=not approve and reject is None)
    how = {"subplan": subplan, "approve": approve, "reject": reject, "workers": workers}
    if campaign_id := plans.campaign_named(plan_id):
        from eventplan.frontends.cli.campaigns import work

        return work("answer", as_json, campaign_id, text, **how)
    drive(Project.answer, as_json, plan_id, text, **how)


def retry(plan_id: PlanId = None, subplan: Subplan = None, workers: Workers = None, as_json: Json = False) -> None:
    """Run the failed and cancelled subplans again."""
    drive(Project.retry, as_json, plan_id, subplan=subplan, workers=workers)


def resolve(
    plan_id: PlanId = None,
    rerun: Annotated[bool, flag("Run them again on top of what has merged.")] = False,
    take: Annotated[
        str | None, option("SUBPLAN", "Keep this subplan's lines where they collide; @yours, the base's.")
    ] = None,
    path: Annotated[
        list[str] | None, option("FILE", "With --take: only this file, as status shows it. Repeat it.")
    ] = None,
    edit: Annotated[bool, flag("Open the files in $VISUAL or $EDITOR, in a sandbox.")] = False,
    agent: Annotated[str | None, option("NAME", "Have this agent settle them.")] = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Resolve conflicts, and carry the plan on."""
    drive(
        Project.resolve,
        as_json,
        plan_id,
        rerun=rerun,
        take=take,
        path=path or (),
        edit=edit,
        agent=agent,
        workers=workers,
    )


def fork(
    plan_id: PlanId = None,
    plan: Annotated[Path | None, option("PLAN", "An edited plan file.")] = None,
    from_subplan: Annotated[str | None, option("SUBPLAN", "Run this one again.", "--from")] = None,
    apply: Apply = False,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Start a new plan from an old one, reusing what is unchanged."""
    loaded = load_plan(plan) if plan else None
    drive(Project.fork, as_json, plan_id, plan=loaded, from_subplan=from_subplan, apply=apply, workers=workers)


def cancel(plan_id: PlanId = None, subplan: Subplan = None, as_json: Json = False) -> None:
    """Stop a plan or a subplan, from any terminal."""
    status = project().cancel(plan_id, subplan=subplan)
    if as_json:
        return say_json(status)
    show_status(status)
    show_next(status)


def shell(
    plan_id: PlanId = None,
    subplan: Annotated[str | None, option("NAME", "What this subplan left, even if it failed.")] = None,
    command: Annotated[str | None, option("CMD", "Run this and leave.", "--command", "-c")] = None,
) -> None:
    """Open a throwaway sandbox of the merged result."""
    if command is None:
        say("This is a sandbox. Whatever you change in it is thrown away when you exit.", err=True)
    code = project().shell(plan_id, subplan=subplan, command=["/bin/sh", "-c", command] if command else ())
    raise SystemExit(code if code >= 0 else 128 - code)
