"""A server whose tools use every argument or refuse it. The `mcp` package drops those that a tool does not have."""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool

from eventplan.domain.errors import EventplanError, ValidationError, did_you_mean
from eventplan.domain.ids import Record

_NEVER_NEGATIVE = "wait_seconds", "after", "limit", "offset"


class StrictServer(MCPServer[Any]):
    async def list_tools(self) -> list[Tool]:
        return [
            tool.model_copy(update={"input_schema": tool.input_schema | {"additionalProperties": False}})
            for tool in await super().list_tools()
        ]

    async def call_tool(self, name: str, arguments: dict[str, Any], *more: Any, **named: Any) -> Any:
        for tool in await self.list_tools():
            if tool.name == name:
                _require_known(tool, arguments)
        return await super().call_tool(name, arguments, *more, **named)


def _require_known(tool: Tool, arguments: dict[str, Any]) -> None:
    known = list(tool.input_schema.get("properties", {}))
    for name in arguments:
        if name not in known:
            hint = did_you_mean(name, known) or f"it takes {', '.join(known)}."
            raise ToolError(f"{tool.name} takes no `{name}`, so nothing was done\nHint: {hint}")


def _require_usable(name: str, value: Any) -> None:
    items = value if isinstance(value, list) else [value]
    if not items or "" in items:
        raise ValidationError(f"`{name}` is empty", "give it a value, or leave it out.")
    if name in _NEVER_NEGATIVE and value is not None and value < 0:
        raise ValidationError(f"`{name}` cannot be negative", "give 0 or more, or leave it out.")


def served(tool: Callable[..., Record]) -> Callable[..., Record]:
    """Values are checked here, once the package has read them: it takes the text "[]" for a list."""

    @wraps(tool)
    def call(**arguments: Any) -> Record:
        try:
            for name, value in arguments.items():
                _require_usable(name, value)
            # The protocol is strict UTF-8, which a file's name need not be.
            answer: Record = json.loads(json.dumps(tool(**arguments), ensure_ascii=False).encode(errors="replace"))
        except EventplanError as error:
            raise ToolError(f"{error}\nHint: {error.hint}" if error.hint else str(error)) from None
        return answer

    return call
