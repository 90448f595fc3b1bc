"""An agent whose turns are given as JSON. Each turn of a subplan takes the next one, and the last is repeated.

A turn may have: `sh`, a shell line; `cost` and `tokens`; `ask`, `choose` and `say`; `then`, a shell line after it has
reported; and `stop` or `error`. All that it is sent goes to $OUT/heard.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

NAME, SCRIPT = sys.argv[1], json.loads(sys.argv[2])
OUT = Path(os.environ["OUT"])
WHO = [NAME, os.environ.get("EVENTPLAN_REPOSITORY"), os.environ.get("EVENTPLAN_SUBPLAN")]
SESSION = {"id": None}
MODELS = [{"value": name, "name": name} for name in ("small", "large", "sonnet")]
OPENED = {
    "modes": {"currentModeId": "bypassPermissions", "availableModes": [{"id": "default"}, {"id": "bypassPermissions"}]},
    "configOptions": [{"id": "model", "category": "model", "currentValue": "small", "options": MODELS}],
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear():
    if not (line := sys.stdin.readline()):
        sys.exit()
    with (OUT / "heard").open("a") as file:
        file.write(json.dumps({"who": WHO, **json.loads(line)}) + "\n")
    return json.loads(line)


def ask(method, **params):
    send(id="ask", method=method, params={"sessionId": SESSION["id"], **params})
    while "result" not in (answer := hear()):
        pass
    return answer["result"]


def update(kind, **fields):
    send(method="session/update", params={"sessionId": SESSION["id"], "update": {"sessionUpdate": kind, **fields}})


def next_turn():
    heard = map(json.loads, (OUT / "heard").read_text().splitlines())
    number = sum(one["who"] == WHO and one.get("method") == "session/prompt" for one in heard)
    return SCRIPT[min(number, len(SCRIPT)) - 1]


def report(cost):
    """As the protocol has it, for the whole session."""
    total = OUT / f"total-{SESSION['id']}"
    total.write_text(str(cost + float(total.read_text())))
    update("usage_update", used=1, size=9, cost={"amount": float(total.read_text()), "currency": "USD"})


def take(turn, prompt):
    env = os.environ | {"PROMPT": prompt}
    subprocess.run(turn.get("sh", ":"), shell=True, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    if "cost" in turn:
        report(turn["cost"])
    if "ask" in turn:
        form = {"type": "object", "properties": {"answer": {"type": "string"}}}
        env["ANSWER"] = json.dumps(ask("elicitation/create", mode="form", message=turn["ask"], requestedSchema=form))
    if "choose" in turn:
        options = [{"optionId": name.lower(), "name": name, "kind": "allow_once"} for name in turn["choose"]]
        call = {"toolCallId": "t", "title": "Which database?"}
        env["ANSWER"] = json.dumps(ask("session/request_permission", toolCall=call, options=options))
    subprocess.run(turn.get("then", ":"), shell=True, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    if "say" in turn:
        update("agent_message_chunk", content={"type": "text", "text": turn["say"]})
    if "error" in turn:
        return {"error": {"code": -32603, "message": turn["error"]}}
    usage = {"usage": {"totalTokens": turn["tokens"]}} if "tokens" in turn else {}
    return {"result": {"stopReason": turn.get("stop", "end_turn"), **usage}}


def answer(method, params):
    if method == "initialize":
        able = {"sessionCapabilities": {"resume": {}}}
        return {
            "result": {"protocolVersion": 1, "agentInfo": {"name": NAME, "version": "1.2"}, "agentCapabilities": able}
        }
    if method == "session/new":
        SESSION["id"] = os.urandom(4).hex()
        (OUT / f"total-{SESSION['id']}").write_text("0")
        return {"result": {"sessionId": SESSION["id"], **OPENED}}
    if method == "session/resume" and (OUT / f"total-{params['sessionId']}").exists():
        SESSION["id"] = params["sessionId"]
        return {"result": OPENED}
    if method == "session/prompt":
        return take(next_turn(), params["prompt"][0]["text"])
    if method == "session/set_mode" or params.get("value") in [one["value"] for one in MODELS]:
        return {"result": {}}
    return {"error": {"code": -32602, "message": "no such thing"}}


while request := hear():
    if "id" in request:
        send(id=request["id"], **answer(request["method"], request["params"]))
