"""Commands that hand the store to a browser or an agent."""

from pathlib import Path
from typing import Annotated

from eventplan.domain.errors import ValidationError
from eventplan.frontends.cli.app import PlanId, Private, project
from eventplan.frontends.cli.signatures import flag, option
from eventplan.frontends.cli.terminal import say

# How a report of each format begins, and what it holds near its beginning or its end.
_REPORT_MARKS = (b"<!doctype html>", b"<title>eventplan</title>"), (b"## ", b"\nMade by eventplan, as plan ")
_MARKS_WITHIN_BYTES = 4096


def serve(
    port: Annotated[int, option("N", "The port on loopback; 0 for any that is free.", within=(0, 65535))] = 0,
) -> None:
    """Serve a live page of the store, and print its address."""
    project().serve(port=port, on_ready=say)


def _may_be_replaced(path: Path) -> bool:
    size = path.stat().st_size if path.is_file() else 0
    if size == 0:
        return True
    with path.open("rb") as file:
        beginning = file.read(_MARKS_WITHIN_BYTES)
        file.seek(max(size - _MARKS_WITHIN_BYTES, 0))
        end = file.read()
    return any(beginning.startswith(first) and mark in beginning + end for first, mark in _REPORT_MARKS)


def report(
    output: Annotated[Path, option("FILE", "The file to write; - for stdout.", "--output", "-o")],
    plan_id: PlanId = None,
    format: Annotated[str, option("NAME", "html or markdown.")] = "html",
    private: Private = False,
) -> None:
    """Write a plan as one HTML file, or as a Markdown summary."""
    from eventplan.vcs.disk import private_file

    text = project().report(plan_id, format=format, private=private)
    if str(output) == "-":
        return say(text.removesuffix("\n"))
    if not _may_be_replaced(output):
        raise ValidationError(f"{output} exists, and is no report of eventplan's", "name another file, or remove it.")
    with private_file(output) as file:
        file.write(text.encode(errors="backslashreplace"))
    say(f"Wrote {output}", err=True)


def mcp(
    allow_apply: Annotated[bool, flag("Also offer the tools apply and undo.")] = False,
    allow_publish: Annotated[bool, flag("Also offer the tools that push, merge and close.")] = False,
    allow_approve: Annotated[bool, flag("Let the agent approve, and raise a cap.")] = False,
) -> None:
    """Serve the Model Context Protocol on stdin and stdout."""
    project().mcp(allow_apply=allow_apply, allow_publish=allow_publish, allow_approve=allow_approve)
