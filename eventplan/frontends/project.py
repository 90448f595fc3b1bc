"""`Project` as programs get it: with the calls that start a front end, or a thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from eventplan.domain.errors import missing_extra
from eventplan.project import Project as Calls
from eventplan.project import StrPath, refusing_empty_text

if TYPE_CHECKING:
    from eventplan.plan.planfile import Plan
    from eventplan.store.subscribers import OnEvent


@refusing_empty_text
class Project(Calls):
    __doc__ = Calls.__doc__

    def start(
        self,
        plan: Plan | StrPath,
        *,
        apply: bool = False,
        params: Mapping[str, object] | None = None,
        base: str | None = None,
        branch: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> str:
        """As `run`, on a thread. Returns the plan's id once the plan is logged, and raises if it is refused."""
        from eventplan.frontends.background import in_background

        run = partial(self.run, plan, apply=apply, params=params, base=base, branch=branch, workers=workers)
        return in_background(run, on_event=on_event)[0]

    def serve(self, *, port: int = 0, on_ready: Callable[[str], object] = print) -> None:
        """Serve the web page on loopback until interrupted. `on_ready` gets its address, with the token."""
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise missing_extra("web", "The web page")
        from eventplan.frontends.web.server import serve

        serve(self, port, on_ready)

    def mcp(self, *, allow_apply: bool = False, allow_publish: bool = False, allow_approve: bool = False) -> None:
        """Serve the Model Context Protocol on stdin and stdout."""
        if not find_spec("mcp"):
            raise missing_extra("agents", "The MCP server")
        from eventplan.frontends.mcp.server import serve

        serve(self, allow_apply, allow_publish, allow_approve)
