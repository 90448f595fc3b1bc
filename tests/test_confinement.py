"""`network` and `writable`. Each server and folder that a command tries is the test's own."""

import shlex
import socket
import sys

import pytest

from tests.support import after, has_namespaces, need, states, subplan

PYTHON = f"{shlex.quote(sys.executable)} -B -c"


@pytest.fixture
def reach(repo):
    need(has_namespaces(repo.project, "network"), "network namespaces")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f'{PYTHON} "import socket; socket.create_connection({server.getsockname()})"'


def test_loopback_is_all_that_a_command_has(repo, reach):
    alone = f"""{PYTHON} 'import socket; assert [name for _, name in socket.if_nameindex()][0] == "lo"' && ! {reach}"""
    subplans = {"alone": alone, "allowed": {"run": reach, "network": "host"}}
    status = repo.run(subplans, network="loopback", checks=[alone], prepare=[{"run": reach, "inputs": []}])
    assert status.ok, repo.logs()
    assert not repo.project.amend(subplan="allowed", command=f"{reach} && touch reached").error
    assert not repo.run({"a": {"run": reach, "network": "loopback"}}).ok


def test_eight_checks_listen_on_one_port_at_once(repo, reach, out):
    waits = "; ".join(after(number) for number in range(8))
    serve = (
        "import os, socket; server = socket.create_server(('127.0.0.1', 8000)); "
        "socket.create_connection(('127.0.0.1', 8000)); os.system(os.environ['THEN'])"
    )
    entry = {"run": "true", "foreach": list("01234567"), "checks": [f'{PYTHON} "{serve}"']}
    env = {"THEN": f'touch "$OUT/$EVENTPLAN_ITEM"; {waits}'}
    assert repo.run({"a": entry}, network="loopback", max_parallel=8, env=env, timeout_seconds=60).ok


def test_what_is_spawned_gets_no_more_network(repo, reach):
    def spawning(keys):
        return {"run": 'printf %s "$PLAN" > "$EVENTPLAN_SPAWN"', "env": {"PLAN": keys}, "network": "loopback"}

    child = f"[subplans.c]\nrun = '''{reach} '''\n"
    status = repo.run({"a": spawning(child), "b": spawning(f"{child}network = 'host'")})
    assert states(status) == {"a": "merged", "a/c": "errored", "b": "errored"}
    assert "Refused" in repo.logs("a/c") and "cannot give it" in subplan(status, "b").error


@pytest.mark.parametrize("how", ["auto", "overlay", "plain"])
def test_only_what_is_named_can_be_written(repo, out, tmp_path, monkeypatch, how):
    need(has_namespaces(repo.project, "writable") and has_namespaces(repo.project), "Landlock and namespaces")
    monkeypatch.setenv("EVENTPLAN_NAMESPACES", "0" if how == "plain" else "1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    repo.commit({".gitignore": "env/\nbig/\n"})
    repo.write({f"big/{number}": "" for number in range(300)})
    (out / "mine").write_text("mine")
    works = (
        "mkdir -p d big && mv b.txt d && echo x > big/1 && touch ~/.cache/x env/x $(mktemp) && git add -A > /dev/null"
    )
    refused = ['echo > "$OUT/mine"', 'rm "$OUT/mine"', 'mv "$OUT/mine" .', 'truncate -s0 "$OUT/mine"', 'mkdir "$OUT/d"']
    refused += ['ln -s "$OUT/mine" l && echo > l', 'ln "$OUT/mine" l', "touch ~/x", 'echo > "$EVENTPLAN_CHANGED"']
    subplans = {"works": {"run": works, "keep": ["env"], "score": "echo 1", "attempts_in_parallel": 2}}
    subplans |= {str(number): line for number, line in enumerate(refused)}
    prepare = [{"run": 'mkdir env; touch env/1; ! touch "$OUT/prepared"', "inputs": []}]
    status = repo.run(subplans, writable=["~/.cache"], prepare=prepare, sandbox=how.replace("plain", "auto"))
    assert [name for name, state in states(status).items() if state == "merged"] == ["works"], repo.logs()
    assert "add that to `writable`" in subplan(status, "0").error
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("mine", "mine")]


def test_what_cannot_be_enforced_does_not_run(repo, out):
    plan, off = (
        repo.plan_file({"a": {"run": 'touch "$OUT/ran"; false', "network": "loopback"}}),
        {"EVENTPLAN_NAMESPACES": "0"},
    )
    assert "cannot be enforced" in repo.cli("run", plan, code=2, env=off).stderr and repo.project.list() == []
    need(has_namespaces(repo.project, "network"), "network namespaces")
    repo.project.run(plan)
    (out / "ran").unlink()
    repo.cli("retry", code=2, env=off)
    assert not (out / "ran").exists()
