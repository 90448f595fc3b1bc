"""Opening an agent's session, or carrying an old one on, in the asking mode and with the wanted model."""

import os
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from eventplan.actors.agents.sdk import PROTOCOL_VERSION, Connection, RequestError
from eventplan.actors.agents.wire import field, misconfigured, tables, text

# The modes in which Claude and Gemini, and Codex, ask before they edit. In any other, `allow` would not be applied.
_ASKING_MODES = "default", "read-only"


@dataclass
class Session:
    id: str
    name: str | None
    version: str | None
    place: str
    resumed: bool
    mode: str | None = None
    model: str | None = None


def _place() -> str:
    """A session remembers absolute paths. In another sandbox, it would edit the one that it had before."""
    return sha256(os.fsencode(f"{os.uname().nodename} {os.getcwd()}")).hexdigest()[:16]


def _option(opened: object, category: str) -> dict[str, Any] | None:
    options = tables(opened, "configOptions")
    return next((one for one in options if category in (one.get("category"), one.get("id"))), None)


def _values(option: object) -> list[str]:
    groups = [option, *tables(option, "options")]
    return [value for group in groups for one in tables(group, "options") if (value := text(one, "value"))]


async def _greet(connection: Connection, request: dict[str, Any]) -> Any:
    able: dict[str, object] = {"fs": {"readTextFile": True, "writeTextFile": True}}
    if request["may_ask"]:
        able["elicitation"] = {"form": {}}
    ours = PROTOCOL_VERSION
    hello = await connection.send_request("initialize", {"protocolVersion": ours, "clientCapabilities": able})
    if (theirs := field(hello, "protocolVersion")) != ours:
        why = f"the agent speaks version {theirs} of the protocol, and eventplan speaks version {ours}"
        raise misconfigured(why, "upgrade whichever is the older.")
    return hello


def _parameters(hello: object, request: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = {"cwd": os.getcwd(), "mcpServers": []}
    further = [root for root in request["roots"] if os.path.isdir(root) and root != os.getcwd()]
    if further and field(hello, "agentCapabilities", "sessionCapabilities", "additionalDirectories") is not None:
        parameters["additionalDirectories"] = further
    if request["budget"] is not None:
        parameters["_meta"] = {"claudeCode": {"options": {"maxBudgetUsd": request["budget"]}}}
    return parameters


async def open_session(connection: Connection, request: dict[str, Any]) -> Session:
    hello = await _greet(connection, request)
    parameters = _parameters(hello, request)
    session = Session("", text(hello, "agentInfo", "name"), text(hello, "agentInfo", "version"), _place(), False)
    able = field(hello, "agentCapabilities")
    method = "session/load" if field(able, "loadSession") else None
    if field(able, "sessionCapabilities", "resume") is not None:
        method = "session/resume"
    earlier = request["earlier"]
    opened = None
    if method and earlier and earlier["place"] == session.place:
        with suppress(RequestError):  # the agent has forgotten it
            opened = await connection.send_request(method, parameters | {"sessionId": earlier["session"]})
            session.id = earlier["session"]
            session.resumed = True
    if not session.resumed:
        opened = await connection.send_request("session/new", parameters)
        session.id = text(opened, "sessionId") or ""
    # Setting a model may change the mode, so that comes last.
    session.model = await _choose_the_model(connection, session.id, opened, request)
    session.mode = await _make_it_ask(connection, session.id, opened)
    return session


async def _choose_the_model(
    connection: Connection, session: str, opened: object, request: dict[str, Any]
) -> str | None:
    option = _option(opened, "model")
    if (wanted := request["model"]) is None:
        return text(option, "currentValue") or text(opened, "models", "currentModelId")
    try:
        if option:
            change = {"sessionId": session, "configId": option.get("id"), "value": wanted}
            await connection.send_request("session/set_config_option", change)
        elif field(opened, "models"):
            await connection.send_request("session/set_model", {"sessionId": session, "modelId": wanted})
        else:
            raise misconfigured("the agent offers no choice of model", "leave `model` out, and set it in its own way.")
    except RequestError as error:
        offered = _values(option) or [str(one.get("modelId")) for one in tables(opened, "models", "availableModels")]
        why = f'the agent does not take the model "{wanted}": {error}'
        raise misconfigured(why, f"it offers {', '.join(offered[:20])}.") from None
    return str(wanted)


async def _make_it_ask(connection: Connection, session: str, opened: object) -> str | None:
    option = _option(opened, "mode")
    modes = [str(one.get("id")) for one in tables(opened, "modes", "availableModes")]
    offered = modes or _values(option)
    if (asking := next((mode for mode in _ASKING_MODES if mode in offered), None)) is None:
        return text(opened, "modes", "currentModeId") or text(option, "currentValue")
    if modes:
        await connection.send_request("session/set_mode", {"sessionId": session, "modeId": asking})
    else:
        change = {"sessionId": session, "configId": field(option, "id"), "value": asking}
        await connection.send_request("session/set_config_option", change)
    return asking
