"""What a person sees, on a real terminal."""

import os
import pty
import re
import subprocess
import sys

import pytest

from tests.support import EVENTPLAN, after

ESCAPES = r"printf 'before \033]0;title\007 \033[2J [bold]after\n'"


def on_terminal(repo, *arguments, watch=lambda text: None):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    process = subprocess.Popen([*EVENTPLAN, *map(str, arguments)], cwd=repo.root, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    seen = b""
    try:
        while piece := os.read(ours, 65536):
            seen += piece
            watch(re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", seen.decode(errors="replace")))
    except OSError:  # how Linux says that the other end has closed
        pass
    os.close(ours)
    return process.wait(), seen.decode()


def test_a_run_draws_a_live_table(repo, out):
    plan = repo.plan_file({"quick": "touch made", "slow": f"echo the last line; {after('seen')}"}, timeout_seconds=30)

    def watch(text):
        if re.search(r"slow +▸ processing +1 +\d+\.\d s +the last line", text) and re.search("━.* 1/2", text):
            (out / "seen").touch()

    code, shown = on_terminal(repo, "run", plan, watch=watch)
    assert code == 0
    assert re.search(r"added +made", shown) and "Next: eventplan apply" in shown


def test_a_pipe_gets_plain_lines(repo):
    done = repo.cli("run", "-c", "touch made")
    assert done.stderr.splitlines()[1:] == ["1: attempt 1 started", "1: attempt 1 completed", "1: merged 1 file"]
    assert "\x1b" not in done.stdout


def test_output_and_names_cannot_drive_the_terminal(repo):
    plan = repo.plan_file({"a": f"{ESCAPES} | tee file; sleep 0.4", "b": f"{ESCAPES}; exit 1"}, name="\x1b]0;name\x07")
    for arguments in (("run", plan), ("logs",), ("diff",), ("status",), ("list",), ("events",)):
        _, shown = on_terminal(repo, *arguments)
        assert r"\x1b]0;" in shown, arguments
        assert "\x1b]0;" not in shown and "\x1b[2J" not in shown and "\x07" not in shown, arguments
    assert "\x1b]0;title" in repo.cli("logs", "--subplan", "a").stdout


@pytest.mark.parametrize(
    ("arguments", "code", "kind"),
    [
        (["status"], 1, "PlanError"),
        (["run", "missing.toml"], 2, "ValidationError"),
        (["run", "--no-such-flag"], 2, "ValidationError"),
        (["-C", "nowhere", "list"], 2, "ValidationError"),
        (["import", "a.txt"], 1, "StoreError"),
    ],
)
def test_a_refusal_is_json_on_request(repo, arguments, code, kind):
    error = repo.json(*arguments, code=code)["error"]
    assert (error["type"], bool(error["message"]), bool(error["hint"])) == (kind, True, True)


@pytest.mark.parametrize("module", ["click", "sqlite3", "pydantic", "eventplan.project"])
def test_ctrl_c_while_modules_load_prints_no_traceback(repo, module):
    script = f"""if True:
        import os, runpy, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and os.kill(os.getpid(), 2))
        runpy.run_module("eventplan", run_name="__main__")
    """
    command = [sys.executable, "-c", script, "run", "-c", "true"]
    done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False)


def test_a_diff_is_coloured_and_paged_on_a_terminal_alone(repo, out, monkeypatch):
    repo.run({"a": r"printf 'new \033[31m\n-- x\n' > b.txt"})
    repo.git("config", "core.pager", 'tee "$OUT/paged"')
    for name in ("GIT_PAGER", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    assert "\x1b[32m" not in repo.cli("diff").stdout and not (out / "paged").exists()
    shown = on_terminal(repo, "diff")[1]
    assert "\x1b[31m-b\x1b[0m" in shown and "\x1b[32m+new \\x1b[31m\x1b[0m" in (out / "paged").read_text()
    monkeypatch.setenv("GIT_PAGER", "no-such-pager")
    assert "\x1b[32m++\x1b[0m\x1b[31m-" in on_terminal(repo, "diff", "--stat")[1]


def test_help_groups_every_command_by_task(repo):
    from eventplan.frontends.cli.dispatch import app

    text = repo.cli("--help").stdout
    listed = re.findall(r"(?m)^  ([a-z]+)  ", text[text.index("Write a plan:") :])
    assert sorted(listed) == sorted(app.all())


def test_bash_completes_commands_and_options_once_that_is_installed(repo, tmp_path):
    env = {"SHELL": "/bin/bash", "HOME": str(tmp_path), "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
    for _ in range(2):
        repo.cli("--install-completion", env=env)
    assert (tmp_path / ".bashrc").read_text().count("source") == 1
    for typed, wanted in ("pub", "publish"), ("apply --sq", "--squash"), ("campaign me", "merge"):
        ask = f"COMP_WORDS=(eventplan {typed}); COMP_CWORD={len(typed.split())}; _eventplan_completion eventplan"
        done = subprocess.run(["bash", "-c", f". ~/.bashrc; {ask}; echo $COMPREPLY"], env=env, capture_output=True)
        assert done.stdout.decode().strip() == wanted


def test_each_shell_has_a_script_or_is_refused_by_name(repo):
    assert "#compdef eventplan" in repo.cli("--show-completion", env={"SHELL": "/bin/zsh"}).stdout
    assert '"csh"' in repo.cli("--show-completion", env={"SHELL": "/bin/csh"}, code=2).stderr


def test_a_mistyped_command_gets_a_suggestion(repo):
    assert "status" in repo.cli("statsu", code=2).stderr


def test_reading_a_plan_loads_neither_pydantic_nor_the_engine(repo):
    repo.run({"a": "true"})
    command = [sys.executable, "-X", "importtime", "-m", "eventplan", "status"]
    loaded = subprocess.run(command, cwd=repo.root, capture_output=True, text=True, check=True).stderr
    assert "eventplan.views.status" in loaded
    assert not re.search(r"pydantic|eventplan.engine.loop", loaded)
