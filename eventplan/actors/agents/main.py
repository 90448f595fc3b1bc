"""One turn of an agent. Run as a script, with a request file.

It runs inside the sandbox, so it sees the same paths as the agent, and a fault of the agent's cannot
reach the runner. What the agent says goes to stdout; what it does goes to the runner as notes.
"""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from eventplan.actors.agents.client import Client
from eventplan.actors.agents.meter import Meter
from eventplan.actors.agents.sdk import Connection, RequestError
from eventplan.actors.agents.session import open_session
from eventplan.actors.agents.wire import NOTES, AgentError, field, misconfigured, note, text
from eventplan.domain.failure import FailureKind

HANDSHAKE_SECONDS = 60
CANCEL_SECONDS = 3
_AUTH_REQUIRED = -32000
_QUOTA_EXCEEDED = -32003
_MAX_LINE_BYTES = 64 << 20
# The protocol has a code only for a spent quota, and each agent words a rate limit in its own way.
_RATE_LIMIT = re.compile(r"\b(429|529)\b|rate.?limit|too many requests|overloaded|usageLimitExceeded", re.IGNORECASE)
_STOPS = {
    "refusal": FailureKind.REFUSED,
    "max_tokens": FailureKind.UNFINISHED,
    "max_turn_requests": FailureKind.UNFINISHED,
}
# opencode has no mode in which it asks. These are its tools, by the kinds that `allow` names.
_OPENCODES_TOOLS = {"read": ["read"], "edit": ["edit"], "execute": ["bash"], "fetch": ["webfetch", "websearch"]}


async def _relay(source: asyncio.StreamReader, target: asyncio.StreamReader, client: Client) -> None:
    """Pass on the agent's messages. The SDK would skip a line that is not one, and then wait for ever."""
    while line := await source.readline():
        try:
            message = json.loads(line) if line.strip() else []
        except ValueError:
            message = None
        if not isinstance(message, dict | list):
            raise AgentError(f"the agent broke the protocol: it wrote {line.strip()[:200]!r}, not JSON-RPC, to stdout")
        if isinstance(message, list) or "id" in message:
            target.feed_data(line)
        elif message.get("method") == "session/update":
            client.hear(field(message, "params", "update"))


async def _turn(connection: Connection, client: Client, meter: Meter, request: dict[str, Any]) -> None:
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            session = await open_session(connection, request)
    except TimeoutError:
        raise AgentError(f"the agent did not start a session within {HANDSHAKE_SECONDS} s") from None
    if client.stop.is_set():
        raise AgentError("the agent was stopped before it began")
    client.agent = session.name or ""
    meter.model = session.model
    if session.resumed:
        meter.earlier_cost = request["earlier"]["cost"]
        meter.earlier_tokens = request["earlier"]["tokens"]
    described = vars(session).copy()
    note("session", agent=request["name"], session=described.pop("id"), prompt=request["prompt"], **described)
    client.is_listening = True
    said = {"sessionId": session.id, "prompt": [{"type": "text", "text": request["prompt"]}]}
    prompt = asyncio.ensure_future(connection.send_request("session/prompt", said))
    await asyncio.wait([prompt, asyncio.ensure_future(client.stop.wait())], return_when=asyncio.FIRST_COMPLETED)
    if not prompt.done():
        await connection.send_notification("session/cancel", {"sessionId": session.id})
    answer = await prompt
    meter.read_answer(answer)
    note("stop", reason=(reason := text(answer, "stopReason")))
    if reason != "end_turn":
        raise AgentError(f"the agent stopped before it had finished: {reason}", _STOPS.get(reason or "", "AgentError"))


def _environment(request: dict[str, Any]) -> dict[str, str]:
    denied = {
        tool: "deny" for kind, tools in _OPENCODES_TOOLS.items() if kind not in request["allow"] for tool in tools
    }
    return {"OPENCODE_PERMISSION": json.dumps(denied), **os.environ}


def _explained(error: RequestError, name: str) -> AgentError:
    said = f"{error} {error.data or ''}".strip()
    # Claude keeps to the budget that it was told in this way.
    if "Reached maximum budget" in said:
        return AgentError(f"the agent stopped before it had finished: {said}", FailureKind.UNFINISHED)
    if error.code == _QUOTA_EXCEEDED or _RATE_LIMIT.search(f"{error.code} {said}"):
        return AgentError(f"the agent met a rate limit: {said}", FailureKind.RATE_LIMITED)
    if error.code == _AUTH_REQUIRED:
        hint = f"log in with {name}'s own command, or set its API key, then run `eventplan retry`."
        return misconfigured(f"the agent is not logged in: {error}", hint)
    return AgentError(f"the agent reported an error: {said}")


async def _run(request: dict[str, Any], client: Client, meter: Meter) -> None:
    loop = asyncio.get_running_loop()
    pipe = asyncio.subprocess.PIPE
    name = request["name"]
    hint = f"install it, or set `command` under [agents.{name}]."
    missing = misconfigured(f"cannot start the agent `{request['command'][0]}`", hint)
    try:
        process = await asyncio.create_subprocess_exec(
            *request["command"], stdin=pipe, stdout=pipe, limit=_MAX_LINE_BYTES, env=_environment(request)
        )
    except OSError:
        raise missing from None
    assert process.stdin is not None
    assert process.stdout is not None
    messages = asyncio.StreamReader(limit=_MAX_LINE_BYTES)
    connection = Connection(client.serve, process.stdin, messages)
    turn = asyncio.ensure_future(_turn(connection, client, meter, request))
    relay = asyncio.ensure_future(_relay(process.stdout, messages, client))
    stopped = asyncio.ensure_future(client.stop.wait())
    stopped.add_done_callback(lambda _: loop.call_later(CANCEL_SECONDS, turn.cancel))
    loop.add_signal_handler(signal.SIGTERM, client.stop.set)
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
    except RequestError as error:
        raise _explained(error, name) from None
    finally:
        await _let_it_save(process)
    if process.returncode in (126, 127):
        raise missing
    raise AgentError(f"the agent exited in the middle of its turn, with code {process.returncode}")


async def _let_it_save(process: asyncio.subprocess.Process) -> None:
    """An agent may write its session down only as it leaves."""
    assert process.stdin is not None
    process.stdin.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 1)


async def _main(request: dict[str, Any]) -> None:
    meter = Meter()
    client = Client(request, meter)
    failure = None
    try:
        await _run(request, client, meter)
    except AgentError as error:
        failure = error
    except Exception as error:
        failure = AgentError(str(error))
    kind = failure.kind if failure and not client.stop.is_set() else None
    if kind == FailureKind.UNFINISHED or (kind and kind != FailureKind.RATE_LIMITED and client.has_worked):
        meter.broke_off(at_its_budget=kind == FailureKind.UNFINISHED)
    meter.finish()
    note("said", words=client.words, question=client.question)
    if client.question:
        failure = AgentError(f"the agent asks: {client.question}", FailureKind.ASKED)
    if failure:
        note("error", types=[failure.kind], message=str(failure))
    # The supervisor ends the agent, as it ends whatever any command leaves behind.
    os._exit(1 if failure else 0)


if __name__ == "__main__":
    os.set_inheritable(NOTES, False)
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    asyncio.run(_main(json.loads(Path(sys.argv[1]).read_bytes())))
