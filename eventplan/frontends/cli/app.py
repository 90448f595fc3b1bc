"""The command group, and the options that commands share."""

import atexit
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from eventplan.domain.errors import ValidationError
from eventplan.frontends.cli.arguments import require_clear
from eventplan.frontends.cli.terminal import say
from eventplan.frontends.project import Project
from eventplan.project import plans_of

if TYPE_CHECKING:
    from eventplan.plan.planfile import Plan

_TASKS = {
    "Write a plan": "demo init validate schema",
    "Run it": "run resume answer retry resolve cancel fork",
    "See how it went": "list status logs events diff serve report shell",
    "Correct the result": "drop amend rebase",
    "Land it": "apply publish undo",
    "Look after its pull request": "sync merge close",
    "Many repositories": "campaign",
    "Work as a team": "share",
    "Audit": "why verify replay export import",
    "Set up and tidy": "doctor gc mcp",
}


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # the shell is completing a line that is half typed
            require_clear(self, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, names in _TASKS.items():
            with formatter.section(task):
                room = formatter.width - 14
                formatter.write_dl(
                    [(f"{name:8}", self.commands[name].get_short_help_str(room)) for name in names.split()]
                )


app = typer.Typer(
    help="Split one change among sandboxed workers; merge, check, apply and audit the result.",
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

PlanId = Annotated[
    str | None, typer.Argument(metavar="ID", help="A plan's id or a unique prefix. Default: this checkout's latest.")
]
PlanFile = Annotated[Path | None, typer.Argument(metavar="PLAN", help="The plan file. Default: eventplan.toml.")]
Piece = Annotated[str | None, typer.Option(metavar="NAME", help="One piece of a split: its name, branch or owner.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Subplan = Annotated[str | None, typer.Option(metavar="NAME", help="Only this subplan.")]
At = Annotated[int | None, typer.Option(metavar="VERSION", help="As it was just after this event.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep going until the plan's runner stops.")]
Apply = Annotated[bool, typer.Option("--apply", help="Apply the result if the plan passes.")]
Forge = Annotated[str | None, typer.Option(metavar="KIND", help="github, gitlab or gitea. Also EVENTPLAN_FORGE.")]
ForgeUrl = Annotated[str | None, typer.Option(metavar="URL", help="The forge's address. Also EVENTPLAN_FORGE_URL.")]
Params = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A parameter's value. Repeat it.")]
MaxCost = Annotated[
    float | None, typer.Option(metavar="N", help="The most that agents may spend in all, in US dollars. inf lifts it.")
]
MaxTokens = Annotated[float | None, typer.Option(metavar="N", help="The same, in tokens.")]
Private = Annotated[
    bool,
    typer.Option(
        "--private", help="Also what only your checkout has: untracked files, uncommitted edits, unpushed commits."
    ),
]
Workers = Annotated[
    str | None, typer.Option(metavar="WHERE", help="dask://HOST:PORT, or dask for a local cluster. Default: here.")
]


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


# The global options as they were typed, so that a suggested command works from the same place.
_chosen: dict[str, str] = {}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"eventplan {version('eventplan')}")
        raise typer.Exit


@app.callback()
def _options(
    folder: Annotated[str | None, typer.Option("-C", metavar="DIR", help="Run as if started in DIR.")] = None,
    store: Annotated[str | None, typer.Option(metavar="DIR", help="The store. Also EVENTPLAN_STORE.")] = None,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    _chosen.clear()
    if folder is not None:
        work_in(folder)
    if store is not None:
        _chosen["--store"] = store


def work_in(folder: str, store: str | None = None) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise ValidationError(f"cannot work in {folder}: {error.strerror}", "check the path after -C.") from None
    _chosen.clear()
    _chosen.update({"-C": folder, **({"--store": store} if store else {})})


def has_chosen_store() -> bool:
    return "--store" in _chosen


def project() -> Project:
    here = Project(".", store=_chosen.get("--store"))
    # Closing folds the WAL into log.db, so that the file is whole by itself.
    atexit.register(here.close)
    # One command names its plan many times.
    plans_of(here).fresh_seconds = 5
    return here


def as_typed(text: str) -> str:
    """Add the global options to a command, or to each command that a hint quotes."""
    program = shlex.join(["eventplan", *(word for pair in _chosen.items() for word in pair)])
    if "-C" in _chosen:
        text = re.sub(r"(^|`)git (?=push |branch |add -f )", lambda m: f"{m[0]}-C {shlex.quote(_chosen['-C'])} ", text)
    return re.sub(r"(^|`)eventplan (?!-C |--store )", lambda match: f"{match[1]}{program} ", text)


def load_plan(path: Path | None) -> "Plan":
    from eventplan.plan.planfile import Plan

    default = Path("eventplan.toml")
    return Plan.load(path or (default if default.exists() else os.path.relpath(project().root / default)))


def read_params(pairs: list[str] | None) -> dict[str, str]:
    params: dict[str, str] = {}
    for name, sign, value in (pair.partition("=") for pair in pairs or ()):
        if not sign:
            raise ValidationError(f"--param {name} has no value", "write it as NAME=VALUE.")
        if params.setdefault(name, value) != value:
            raise ValidationError(f"--param {name} is given twice", "give it one value.")
    return params
