"""The process of an `agent` subplan: an Agent Client Protocol client. Run as a script, with a request file.

It runs inside the sandbox, so it sees the same paths as the agent, and a fault of the agent's cannot
reach the runner. What the agent says goes to stdout; what it does goes to descriptor 3.
"""

import asyncio
import json
import math
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

HANDSHAKE_SECONDS = 60
CANCEL_SECONDS = 3
_AUTH_REQUIRED = -32000
_MAX_LINE_BYTES = 64 << 20
# Claude and Codex start in modes where a model grants permissions. In these others they ask, and `allow` decides.
_ASKING_MODES = {"auto": "default", "agent": "workspace-write"}
_CLIENTS_UPDATES = ("agent_message_chunk", "tool_call", "tool_call_update")
_CONTEXT_COUNTS = {"used": "used", "size": "size"}
_TOKEN_COUNTS = {
    "totalTokens": "total_tokens",
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "thoughtTokens": "thought_tokens",
    "cachedReadTokens": "cached_read_tokens",
    "cachedWriteTokens": "cached_write_tokens",
}


class AgentError(Exception):
    pass


class ConfigurationError(Exception):
    pass


def note(kind: str, **detail: object) -> None:
    line = json.dumps({"kind": kind, **{key: value for key, value in detail.items() if value is not None}})
    with open(3, "w", closefd=False) as notes:
        notes.write(line + "\n")


def _field(value: object, *path: str) -> Any:
    """What lies at `path` in JSON of any shape, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _counts(source: object, names: dict[str, str]) -> dict[str, int]:
    """The sound counts in `source`, under the names that the log gives them."""
    found = {ours: _field(source, theirs) for theirs, ours in names.items()}
    return {name: count for name, count in found.items() if type(count) is int and 0 <= count < 2**63}


def _cost(update: object) -> dict[str, object] | None:
    amount = _field(update, "cost", "amount")
    currency = _field(update, "cost", "currency")
    if type(amount) not in (int, float) or not isinstance(currency, str):
        return None
    if not 0 <= amount < math.inf:
        return None
    return {"amount": amount, "currency": currency}


class Meter:
    """What the agent has spent, read off the wire: the SDK's fields for tokens are unstable, and come and go."""

    def __init__(self) -> None:
        self.tokens: dict[str, int] = {}

    def read(self, message: object) -> None:
        update = _field(message, "params", "update")
        if _field(update, "sessionUpdate") == "usage_update":
            context = _counts(update, _CONTEXT_COUNTS)
            cost = _cost(update)
            if context or cost:
                note("usage", **context, cost=cost)
            # A session has one turn, so its running total is the turn's.
            self._replace_tokens(_field(update, "cumulativeUsage"))
        elif _field(message, "result", "stopReason"):
            self._replace_tokens(_field(message, "result", "usage"))

    def _replace_tokens(self, usage: object) -> None:
        self.tokens = _counts(usage, _TOKEN_COUNTS) or self.tokens


class Client:
    def __init__(self, roots: list[str], allow: list[str]) -> None:
        self._roots = [Path(root).resolve() for root in roots]
        self._allow = allow
        self._kinds: dict[str, str] = {}
        self.cancelled = False
        self.agent = ""

    def _inside(self, path: str) -> bool:
        return any(Path(path).resolve().is_relative_to(root) for root in self._roots)

    def _permit(self, tool: str, title: str | None, paths: list[str]) -> str | None:
        """Apply the plan's policy, and log the decision. Returns the reason for a refusal."""
        refusal = None if tool in self._allow else f"the plan does not allow `{tool}`"
        if outside := [path for path in paths if not self._inside(path)]:
            refusal = f"{outside[0]} is outside the sandbox"
        note("permission", tool=tool, title=title, allowed=refusal is None, reason=refusal)
        return refusal

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        tool = tool_call.kind or self._kinds.get(tool_call.tool_call_id, "other")
        refused = self._permit(tool, tool_call.title, [place.path for place in tool_call.locations or ()])
        # "Always" is the last resort: the agent may remember it beyond this plan.
        wanted = ("reject_once", "reject_always") if refused else ("allow_once", "allow_always")
        chosen = [option for kind in wanted for option in options if option.kind == kind]
        if self.cancelled or not chosen:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def _file(self, tool: str, path: str) -> Path:
        if refusal := self._permit(tool, path, [path]):
            raise acp.RequestError(-32602, refusal)
        return Path(path)

    async def read_text_file(
        self, session_id: str, path: str, line: int | None = None, limit: int | None = None, **_: Any
    ) -> schema.ReadTextFileResponse:
        try:
            lines = self._file("read", path).read_bytes().splitlines(keepends=True)
        except FileNotFoundError:
            # It reads a file before it writes it, and takes any error for fatal, so it could never make a new one.
            if self.agent == "gemini-cli":
                return schema.ReadTextFileResponse(content="")
            raise acp.RequestError.resource_not_found(path) from None
        return schema.ReadTextFileResponse(content=b"".join(lines[max(line or 1, 1) - 1 :][:limit]).decode())

    async def write_text_file(self, session_id: str, path: str, content: str, **_: Any) -> None:
        file = self._file("edit", path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode())

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            print(update.content.text, end="", flush=True)
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            if update.kind:
                self._kinds[update.tool_call_id] = update.kind
            paths = [place.path for place in update.locations or ()] or None
            note(
                "tool_call",
                id=update.tool_call_id,
                tool=update.kind,
                title=update.title,
                status=update.status,
                paths=paths,
            )
            if isinstance(update, schema.ToolCallStart):
                print(f"\n[{update.kind or 'tool'}] {update.title}", flush=True)


def _is_for_the_sdk(message: dict[str, Any] | list[Any]) -> bool:
    """The SDK prints a traceback for a notification that it does not know, so it gets only those that we read."""
    if isinstance(message, list) or "id" in message:
        return True
    kind = _field(message, "params", "update", "sessionUpdate")
    return message.get("method") == "session/update" and kind in _CLIENTS_UPDATES


async def _relay(source: asyncio.StreamReader, target: asyncio.StreamReader, meter: Meter) -> None:
    """Pass on the agent's messages. The SDK would skip a line that is not one, and then wait for ever."""
    while line := await source.readline():
        try:
            message = json.loads(line) if line.strip() else []
        except ValueError:
            message = None
        if not isinstance(message, dict | list):
            raise AgentError(f"the agent broke the protocol: it wrote {line.strip()[:200]!r}, not JSON-RPC, to stdout")
        meter.read(message)
        if _is_for_the_sdk(message):
            target.feed_data(line)


async def _turn(connection: Any, client: Client, request: dict[str, Any], stop: asyncio.Event) -> None:
    files = schema.FileSystemCapabilities(read_text_file=True, write_text_file=True)
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            hello = await connection.initialize(
                protocol_version=acp.PROTOCOL_VERSION, client_capabilities=schema.ClientCapabilities(fs=files)
            )
            if hello.protocol_version != acp.PROTOCOL_VERSION:
                raise ConfigurationError(
                    f"the agent speaks version {hello.protocol_version} of the protocol, and eventplan speaks version "
                    f"{acp.PROTOCOL_VERSION}\nHint: upgrade whichever is the older."
                )
            client.agent = hello.agent_info.name if hello.agent_info else ""
            opened = await connection.new_session(cwd=os.getcwd(), mcp_servers=[])
            session = opened.session_id
            asking = _ASKING_MODES.get(opened.modes.current_mode_id) if opened.modes else None
            if asking and asking in [mode.id for mode in opened.modes.available_modes]:
                await connection.set_session_mode(session_id=session, mode_id=asking)
    except TimeoutError:
        raise AgentError(f"the agent did not start a session within {HANDSHAKE_SECONDS} s") from None
    text = schema.TextContentBlock(type="text", text=request["prompt"])
    prompt = asyncio.ensure_future(connection.prompt(session_id=session, prompt=[text]))
    await asyncio.wait([prompt, asyncio.ensure_future(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
    if not prompt.done():
        client.cancelled = True
        await connection.cancel(session_id=session)
    response = await prompt
    await asyncio.sleep(0)  # the SDK handles the last updates in tasks of their own
    note("stop", reason=response.stop_reason)
    if response.stop_reason != "end_turn":
        raise AgentError(f"the agent stopped before it had finished: {response.stop_reason}")


async def _run(request: dict[str, Any], meter: Meter) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    pipe = asyncio.subprocess.PIPE
    name = request["name"]
    program = request["command"][0]
    missing = f"cannot start the agent `{program}`\nHint: install it, or set `command` under [agents.{name}]."
    try:
        process = await asyncio.create_subprocess_exec(
            *request["command"], stdin=pipe, stdout=pipe, limit=_MAX_LINE_BYTES
        )
    except OSError:
        raise ConfigurationError(missing) from None
    assert process.stdout is not None
    client = Client(request["roots"], request["allow"])
    messages = asyncio.StreamReader(limit=_MAX_LINE_BYTES)
    connection = acp.connect_to_agent(cast(acp.Client, client), process.stdin, messages)
    turn = asyncio.ensure_future(_turn(connection, client, request, stop))
    relay = asyncio.ensure_future(_relay(process.stdout, messages, meter))

    def cancel() -> None:
        stop.set()
        loop.call_later(CANCEL_SECONDS, turn.cancel)

    loop.add_signal_handler(signal.SIGTERM, cancel)
    # A child of the agent may hold its stdout open after it has exited.
    while process.returncode is None and not turn.done() and not relay.done():
        await asyncio.wait([turn, relay], timeout=0.2, return_when=asyncio.FIRST_COMPLETED)
    if relay.done():
        relay.result()
    await asyncio.wait([turn], timeout=0.5)
    try:
        with suppress(ConnectionError, asyncio.InvalidStateError):
            return turn.result()
    except asyncio.CancelledError:
        raise AgentError("the agent did not answer a cancellation") from None
    except acp.RequestError as error:
        if error.code == _AUTH_REQUIRED:
            hint = f"Hint: log in with {name}'s own command, or set its API key, then run `eventplan retry`."
            raise ConfigurationError(f"the agent is not logged in: {error}\n{hint}") from None
        raise AgentError(f"the agent reported an error: {error} {error.data or ''}".strip()) from None
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 1)
    if process.returncode in (126, 127):
        raise ConfigurationError(missing)
    raise AgentError(f"the agent exited in the middle of its turn, with code {process.returncode}")


async def _main(request: dict[str, Any]) -> None:
    code = 0
    meter = Meter()
    try:
        await _run(request, meter)
    except Exception as error:
        kind = "ConfigurationError" if isinstance(error, ConfigurationError) else "AgentError"
        note("error", types=[kind], message=str(error))
        code = 1
    if meter.tokens:
        note("usage", **meter.tokens)
    # The supervisor ends the agent, as it ends whatever any command leaves behind.
    os._exit(code)


if __name__ == "__main__":
    os.set_inheritable(3, False)
    asyncio.run(_main(json.loads(Path(sys.argv[1]).read_bytes())))
