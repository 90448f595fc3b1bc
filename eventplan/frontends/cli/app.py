"""The options that commands share, and the project that they work in."""

import atexit
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from eventplan.domain.errors import ValidationError
from eventplan.frontends.cli.signatures import argument, flag, option
from eventplan.frontends.project import Project
from eventplan.project import plans_of

if TYPE_CHECKING:
    from eventplan.plan.planfile import Plan

PlanId = Annotated[str | None, argument("ID", "A plan's id or a unique prefix. Default: this checkout's latest.")]
PlanFile = Annotated[Path | None, argument("PLAN", "The plan file. Default: eventplan.toml.")]
Piece = Annotated[str | None, option("NAME", "One piece of a split: its name, branch or owner.")]
Json = Annotated[bool, flag("Print JSON.", "--json")]
Subplan = Annotated[str | None, option("NAME", "Only this subplan.")]
At = Annotated[int | None, option("VERSION", "As it was just after this event.")]
Follow = Annotated[bool, flag("Keep going until the plan's runner stops.", "--follow", "-f")]
Apply = Annotated[bool, flag("Apply the result if the plan passes.")]
Forge = Annotated[str | None, option("KIND", "github, gitlab or gitea. Also EVENTPLAN_FORGE.")]
ForgeUrl = Annotated[str | None, option("URL", "The forge's address. Also EVENTPLAN_FORGE_URL.")]
Params = Annotated[list[str] | None, option("NAME=VALUE", "A parameter's value. Repeat it.")]
MaxCost = Annotated[float | None, option("N", "The most that agents may spend in all, in US dollars. inf lifts it.")]
MaxTokens = Annotated[float | None, option("N", "The same, in tokens.")]
Private = Annotated[
    bool,
    flag("Also what only your checkout has: untracked files, uncommitted edits, unpushed commits."),
]
Workers = Annotated[str | None, option("WHERE", "dask://HOST:PORT, or dask for a local cluster. Default: here.")]


# The global options as they were typed, so that a suggested command works from the same place.
_chosen: dict[str, str] = {}


def choose(
    folder: Annotated[str | None, option("DIR", "Run as if started in DIR.", "-C")] = None,
    store: Annotated[str | None, option("DIR", "The store. Also EVENTPLAN_STORE.")] = None,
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
    if not _chosen:
        return text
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
