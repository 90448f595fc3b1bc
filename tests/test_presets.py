"""The real agents, from npm, against a scripted model on loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_model import model_server
from tests.support import has_namespaces, need, subplan


def claude(url, home):
    env = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "none"}
    return (
        env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        lambda path: ("Write", {"file_path": path, "content": "hello\n"}),
        lambda line: ("Bash", {"command": line}),
    )


def codex(url, home):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(
        'model = "gpt-5"\nmodel_provider = "local"\ncheck_for_update_on_startup = false\n'
        f'model_providers.local = {{ name = "local", base_url = "{url}", wire_api = "responses" }}\n'
        "analytics.enabled = false\n"
        "features = { plugins = false, apps = false, default_mode_request_user_input = true }\n"
    )
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {}\n+hello\n*** End Patch\nEND"
    # Under `writable` its own sandbox cannot mount, so a model has to ask for leave to run outside that.
    asking = {"sandbox_permissions": "require_escalated", "justification": "To do the task"}
    return (
        {},
        lambda path: ("exec_command", {"cmd": patch.format(path)}),
        lambda line: ("exec_command", {"cmd": line, **asking}),
    )


def gemini(url, home):
    (home / ".gemini").mkdir()
    quiet = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
    (home / ".gemini/settings.json").write_text(json.dumps(quiet | {"tools": {"useRipgrep": False}}))
    return (
        {
            "GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1"),
            "GEMINI_API_KEY": "none",
            "GEMINI_MODEL": "gemini-2.5-flash",
        },
        lambda path: ("write_file", {"file_path": path, "content": "hello\n"}),
        lambda line: ("run_shell_command", {"command": line}),
    )


def opencode(url, home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url},
        "models": {"scripted": {}, "gemini-2.5-pro": {}},
    }
    config = {"model": "local/scripted", "provider": {"local": provider}, "enabled_providers": ["local"]}
    config |= {"autoupdate": False, "share": "disabled", "permission": {"edit": "ask"}}
    off = {
        f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    }
    return (
        off | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)},
        lambda path: ("write", {"filePath": path, "content": "hello\n"}),
        lambda line: ("bash", {"command": line, "description": "Run it"}),
    )


# Each one's package, and the folders that docs/agents.md says it must be able to write.
PRESETS = {
    claude: ("@agentclientprotocol/claude-agent-acp@0.117.1", ["~/.claude"]),
    codex: ("@agentclientprotocol/codex-acp@2.13.0", ["~/.codex"]),
    gemini: ("@google/gemini-cli@0.72.0", ["~/.gemini"]),
    opencode: (
        "opencode-ai@1.19.5",
        [f"~/{folder}/opencode" for folder in (".cache", ".config", ".local/share", ".local/state")],
    ),
}


def installed(package):
    folder = Path(sys.prefix, "npm", package.rpartition("/")[2])
    if not (folder / "done").exists():
        install = ["npm", "install", "--silent", "--no-audit", "--prefix", folder, package]
        need(shutil.which("npm") and subprocess.run(install).returncode == 0, f"{package} from npm")
        (folder / "done").touch()
    return folder / "node_modules/.bin"


CHOICES = [{"label": "hello", "description": "Short"}, {"label": "good day", "description": "Long"}]
QUESTION = {"question": "Which greeting?", "header": "Greeting", "options": CHOICES}
# As the manual's table has it: a model to choose and what it is then called, and the tool by which it asks.
ABILITIES = {
    claude: ("sonnet", "claude-sonnet", ("AskUserQuestion", {"questions": [QUESTION | {"multiSelect": False}]})),
    codex: ("gpt-5", "gpt-5", ("request_user_input", {"questions": [QUESTION | {"id": "greeting"}]})),
    gemini: ("gemini-2.5-pro", "gemini-2.5-pro", None),
    opencode: ("local/gemini-2.5-pro", "gemini-2.5-pro", None),
}


@pytest.mark.download
@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.__name__)
def test_it_edits_asks_reviews_and_reports_confined_and_not(repo, tmp_path, out, monkeypatch, preset):
    monkeypatch.delenv("IS_SANDBOX", raising=False)
    package, writable = PRESETS[preset]
    model, called, asks = ABILITIES[preset]
    need(has_namespaces(repo.project, "writable") and has_namespaces(repo.project), "Landlock and namespaces")
    repo.commit({"try.sh": 'touch "$OUT/escaped$1"; cp hello.txt ran.txt'})
    programs, steps, work = installed(package), [], []
    agent = {"agent": preset.__name__, "model": model}

    def reply(request):
        if "You are reviewing" in json.dumps(request):
            return "It is fine.\nAPPROVE"
        return steps.pop(0) if steps and request.get("tools") else "Done."

    def start(number, entry, **settings):
        (home := tmp_path / f"home{number}").mkdir()
        env, write, run = preset(url, home)
        work[:] = [write(f"{repo.root}/hello.txt"), run(f"sh try.sh {number}")]
        steps.extend(work)
        if settings.get("repair"):
            steps.extend(["Done.", run("cp hello.txt mended.txt")])
        env |= {"HOME": str(home), "PATH": f"{programs}:{os.environ['PATH']}"}
        return repo.run({"a": agent | {"prompt": "Write hello.txt."} | entry}, env=env, timeout_seconds=120, **settings)

    with model_server(reply) as (url, requests):
        steps += filter(None, [asks])
        status = start(0, {"review": agent}, max_cost=5.0)
        if asks:
            assert "Which greeting? (hello / good day" in str(status.waiting), repo.logs()
            # It may have gone on for a step before it heard that its turn was over.
            steps[:] = work
            status = repo.project.answer(text="hello")
        assert status.changed == ["hello.txt", "ran.txt"], (status.subplans, repo.logs())
        assert status.ok
        _require_a_record(repo, status, package, called, is_estimated=preset is not claude)

        checks = ["test ! -e ran.txt || test -s mended.txt"]
        status = start(1, {}, checks=checks, repair=agent, writable=writable)
        assert status.changed == ["hello.txt", "mended.txt", "ran.txt"], (status.subplans, repo.logs())
        assert not (out / "escaped1").exists()
        assert subplan(status, "repair[1]").agents[0]["resumed"]
        assert any("Write hello.txt." in text and "Culprit: a" in text for text in map(json.dumps, requests))
        _require_a_record(repo, status, package, called, is_estimated=preset is not claude)


def _require_a_record(repo, status, package, model, is_estimated):
    assert "Traceback" not in repo.logs()
    asked = [event.data["detail"] for event in repo.project.events() if event.data.get("kind") == "permission"]
    assert {one["allowed"] for one in asked} == {True}
    assert "edit" in {call["tool"] for call in subplan(status, "a").tool_calls}
    last = [run for sub in status.subplans for run in sub.agents][-1]
    assert package.endswith(f"@{last['version']}")
    assert model in last["model"]
    assert last["mode"] in ("default", "read-only", "build")
    assert last["cost"] > 0
    assert last["tokens"] > 0
    assert last["estimated"] is is_estimated
