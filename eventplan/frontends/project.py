"""`Project` as programs get it: with the two calls that start a front end."""

from collections.abc import Callable
from importlib.util import find_spec

from eventplan.domain.errors import missing_extra
from eventplan.project import Project as Calls


class Project(Calls):
    __doc__ = Calls.__doc__

    def serve(self, *, port: int = 0, on_ready: Callable[[str], object] = print) -> None:
        """Serve the web page on loopback until interrupted. `on_ready` gets its address, with the token."""
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise missing_extra("web", "The web page")
        from eventplan.frontends.web.server import serve

        serve(self, port, on_ready)

    def mcp(self, *, allow_apply: bool = False, allow_publish: bool = False) -> None:
        """Serve the Model Context Protocol on stdin and stdout."""
        if not find_spec("mcp"):
            raise missing_extra("agents", "The MCP server")
        from eventplan.frontends.mcp.server import serve

        serve(self, allow_apply, allow_publish)
