"""An Agent Client Protocol agent that follows a script, written on the wire so that it can also misbehave."""

import json
import os
import sys
import time
from pathlib import Path

MODE, OUT = sys.argv[1], Path(os.environ["OUT"])
# Updates to send before the turn, and fields of its answer.
USUAL = {"answer": {"usage": {"totalTokens": 3, "inputTokens": 2, "outputTokens": 1}}}
SCRIPT = json.loads(sys.argv[2]) if sys.argv[2:] else USUAL


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(method, **params):
    send(id="ask", method=method, params={"sessionId": "s", **params})
    return json.loads(sys.stdin.readline())


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def write(path, content):
    return ask("fs/write_text_file", path=os.path.abspath(path), content=content)


def work():
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    update("tool_call", toolCallId="t1", title="Write made.txt", kind="edit")
    answers = [
        ask("session/request_permission", toolCall={"toolCallId": kind, "kind": kind}, options=options)
        for kind in ("edit", "fetch")
    ]
    second = ask("fs/read_text_file", path=os.path.abspath("a.txt"), line=2, limit=1)["result"]["content"]
    os.symlink(OUT, "way-out")
    refused = ["error" in write(path, "x") for path in (OUT / "escaped", "way-out/escaped", "../escaped")]
    os.unlink("way-out")
    write("made.txt", json.dumps([[answer["result"]["outcome"]["optionId"] for answer in answers], second, refused]))
    update("tool_call_update", toolCallId="t1", status="completed")
    update("agent_message_chunk", content={"type": "text", "text": "All done."})


def turn(prompt):
    attempt = os.environ["EVENTPLAN_ATTEMPT"]
    (OUT / f"prompt-{os.environ['EVENTPLAN_SUBPLAN']}-{attempt}").write_text(prompt)
    (OUT / "pid").write_text(str(os.getpid()))
    if MODE == "work":
        work()
    elif MODE == "resolve":
        write("a.txt", "".join(line for line in Path("a.txt").read_text().splitlines(True) if line[0] not in "<=>"))
    elif MODE == "append":
        write("b.txt", Path("b.txt").read_text() + f"attempt {attempt}\n")
    elif MODE == "garbage":
        print("Welcome to the agent!", flush=True)
    elif MODE == "exit":
        sys.exit(7)
    elif MODE == "polite":
        (OUT / "heard").write_text(json.loads(sys.stdin.readline())["method"])
        return "cancelled"
    if MODE in ("garbage", "hang"):
        time.sleep(100)
    return "refusal" if MODE == "refuse" else "end_turn"


while line := sys.stdin.readline():
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": 99 if MODE == "newer" else 1})
    elif request["method"] == "session/new" and MODE == "logged-out":
        send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": "s"})
    elif request["method"] == "session/prompt":
        for fields in SCRIPT.get("updates", []):
            update(fields["sessionUpdate"], **fields)
        reason = turn(request["params"]["prompt"][0]["text"])
        send(id=request["id"], result={"stopReason": reason, **SCRIPT.get("answer", {})})
