"""The tool that does what `next` says."""

import math
import shlex
from collections.abc import Collection

from eventplan.domain.ids import Record
from eventplan.frontends.cli.dispatch import app
from eventplan.frontends.cli.signatures import Commands

_NAMES = {"plan_id": "id", "campaign_id": "id"}
_TO_FILL_IN = {"edit": "command", "text": "text"}
_CAMPAIGNS_TOOLS = dict.fromkeys(("retry", "resume"), "control") | dict.fromkeys(("publish", "sync", "merge"), "land")


def tool_for(line: str | None, offered: Collection[str]) -> Record | None:
    """None if only the user can do it. `fill_in` names the arguments that the client must add."""
    program, *words = shlex.split(line or "none")
    if program != "eventplan":
        return None
    name = words.pop(0)
    command = app.get_command(None, name)
    arguments: Record = {}
    if isinstance(command, Commands):
        action = words.pop(0)
        command = command.get_command(None, action)
        name = f"campaign_{_CAMPAIGNS_TOOLS.get(action, action)}"
        arguments |= {"action": action} if action in _CAMPAIGNS_TOOLS else {}
    assert command is not None
    fill_in = []
    for key, value in command.make_context(name, words).params.items():
        if key == "param" and value:
            arguments["params"] = dict(pair.split("=", 1) for pair in value)
        elif value and key in _TO_FILL_IN:
            fill_in.append(_TO_FILL_IN[key])
        elif value and key == "plan":
            arguments["path"] = str(value)
        elif value and key not in ("follow", "depth"):
            arguments[_NAMES.get(key, key)] = "inf" if value == math.inf else value
    name = "status" if name == "events" else name
    return {"name": name, "arguments": arguments, "fill_in": fill_in} if name in offered else None
