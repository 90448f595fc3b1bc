"""Commands that hand the store to a browser or an agent."""

from pathlib import Path
from typing import Annotated

import typer

from eventplan.frontends.cli.app import PlanId, app, project
from eventplan.frontends.cli.terminal import say


@app.command()
def serve(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port on loopback; 0 for any that is free.")
    ] = 0,
) -> None:
    """Serve a live page of the store, and print its address."""
    project().serve(port=port, on_ready=say)


@app.command()
def report(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write; - for stdout.")],
    plan_id: PlanId = None,
    format: Annotated[str, typer.Option(metavar="NAME", help="html or markdown.")] = "html",
) -> None:
    """Write a plan as one HTML file, or as a Markdown summary."""
    text = project().report(plan_id, format=format)
    if str(output) == "-":
        return say(text.removesuffix("\n"))
    output.write_text(text, encoding="utf-8", errors="backslashreplace")
    say(f"Wrote {output}", err=True)


@app.command()
def mcp(
    allow_apply: Annotated[bool, typer.Option("--allow-apply", help="Also offer the apply tool.")] = False,
    allow_publish: Annotated[bool, typer.Option("--allow-publish", help="Also offer the tools that push.")] = False,
) -> None:
    """Serve the Model Context Protocol on stdin and stdout."""
    project().mcp(allow_apply=allow_apply, allow_publish=allow_publish)
