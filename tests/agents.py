"""Plans with tests/scripted_agent.py."""

import json
import os
import sys
from pathlib import Path

from tests.support import ROOT

WRITE = 'echo "$EVENTPLAN_ATTEMPT" >> "${EVENTPLAN_ITEM:-$EVENTPLAN_SUBPLAN}"'
APPROVES = {"say": "It is fine.\nAPPROVE"}


def agents(**scripts):
    """Each takes one turn, or a list of them."""
    program = [sys.executable, "-S", str(ROOT / "tests/scripted_agent.py")]
    return {
        name: {"command": [*program, name, json.dumps(script if isinstance(script, list) else [script])]}
        for name, script in scripts.items()
    }


def task(agent="worker", prompt="Do it.", **more):
    return {"agent": agent, "prompt": prompt, **more}


def heard(method, agent=None):
    """The parameters of each such request."""
    file = Path(os.environ["OUT"], "heard")
    messages = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [one["params"] for one in messages if one.get("method") == method and agent in (None, one["who"][0])]


def prompts(agent=None):
    return [one["prompt"][0]["text"] for one in heard("session/prompt", agent)]


def sessions(agent=None):
    return [one["sessionId"] for one in heard("session/prompt", agent)]


def waits(status):
    return [(one.subplan, one.kind) for one in status.waiting]
