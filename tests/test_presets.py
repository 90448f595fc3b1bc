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
        'model = "scripted"\nmodel_provider = "local"\ncheck_for_update_on_startup = false\n'
        f'model_providers.local = {{ name = "local", base_url = "{url}", wire_api = "responses" }}\n'
        "analytics.enabled = false\nfeatures = { plugins = false, apps = false }\n"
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
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"scripted": {}}}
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
    claude: ("@agentclientprotocol/claude-agent-acp@0.101.0", ["~/.claude"]),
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


@pytest.mark.download
@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.__name__)
def test_it_edits_runs_and_repairs_confined_and_not(repo, tmp_path, out, monkeypatch, preset):
    monkeypatch.delenv("IS_SANDBOX", raising=False)
    package, writable = PRESETS[preset]
    need(has_namespaces(repo.project, "writable") and has_namespaces(repo.project), "Landlock and namespaces")
    repo.commit({"try.sh": 'touch "$OUT/escaped$1"; cp hello.txt ran.txt'})
    programs, script = installed(package), {}

    def reply(request):
        steps = script["repair" if "Culprit: a" in json.dumps(request) else "task"]
        return steps.pop(0) if steps and request.get("tools") else "Done."

    for number, confined in enumerate([{}, {"writable": writable}]):
        (home := tmp_path / f"home{number}").mkdir()
        with model_server(reply) as (url, requests):
            env, write, run = preset(url, home)
            script["task"] = [
                write(f"{repo.root}/hello.txt"),
                run(f"sh try.sh {number}"),
            ]
            script["repair"] = [run("cp hello.txt mended.txt")]
            env |= {"HOME": str(home), "PATH": f"{programs}:{os.environ['PATH']}"}
            status = repo.run(
                {"a": {"agent": preset.__name__, "prompt": "Write hello.txt."}},
                checks=["test ! -e ran.txt || test -s mended.txt"],
                repair={"agent": preset.__name__},
                env=env,
                timeout_seconds=120,
                **confined,
            )
        assert status.ok and status.changed == ["hello.txt", "mended.txt", "ran.txt"], (status.subplans, repo.logs())
        assert "Write hello.txt." in json.dumps(requests) and not (out / "escaped1").exists()
        assert "Traceback" not in repo.logs()
        asked = [event.data["detail"] for event in repo.project.events() if event.data.get("kind") == "permission"]
        assert asked and all(one["allowed"] for one in asked)
        spent = [event for event in repo.project.events() if event.data.get("kind") == "usage"]
        assert any(event.data["detail"].get("total_tokens") for event in spent)
        assert {"edit", "execute"} <= {call["tool"] for call in subplan(status, "a").tool_calls}
