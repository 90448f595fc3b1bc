"""Parameters, assets, arguments, variables and exit codes."""

import json

import pytest

from eventplan import Plan, ValidationError
from tests.support import Repo, after, edit, make_plan, subplan

RELEASE = """
name = "Bump to {{version}}"
message = "chore: {{version}} on {{channel}}, {{undeclared}}"
[params]
version = { help = "The new version" }
channel = { default = "stable" }
[pull_request]
labels = ["v{{version}}"]
[subplans.write]
run = 'printf "%s %s {{version}}" "$EVENTPLAN_PARAM_VERSION" "$EVENTPLAN_PARAM_CHANNEL" > version; echo >> "$OUT/runs"'
cache = true
inputs = ["a.txt"]
"""


def test_a_parameter_is_text_wherever_it_goes(repo):
    repo.commit({"eventplan.toml": RELEASE})
    repo.sh("git config user.name T; git config user.email t@example.com")
    value = "1.0=$(touch hacked) {{channel}}"
    status = repo.json("run", "--param", f"version={value}")
    assert status["name"] == f"Bump to {value}" and status["params"] == {"version": value, "channel": "stable"}
    repo.cli("apply", "--branch", "b", "--squash")
    assert repo.git("show", "b:version") == value + " stable {{version}}"
    assert repo.git("log", "-1", "--format=%s", "b") == f"chore: {value} on stable, {{{{undeclared}}}}"
    assert repo.git("diff", "--name-only", "main", "b") == "version"
    assert next(iter(repo.project.events())).data["settings"]["pull_request"]["labels"] == [f"v{value}"]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ([], '"version" is missing (The new version)'),
        (["version="], '"version" is empty'),
        (["version=1", "chanel=x"], 'did you mean "channel"'),
        (["version"], "NAME=VALUE"),
        (["version=1", "version=2"], "twice"),
        (["version=" + "x" * 40_000], "limit"),
    ],
    ids=range(6),
)
def test_a_bad_parameter_starts_nothing(repo, given, complaint):
    repo.write({"eventplan.toml": RELEASE})
    assert complaint in repo.cli("run", *(f"--param={pair}" for pair in given), code=2).stderr
    assert repo.project.list() == [] and repo.project.validate("eventplan.toml")


def test_parameters_are_part_of_reuse_and_last_through_a_fork(repo, out):
    repo.write({"eventplan.toml": RELEASE})
    runs = [repo.project.run("eventplan.toml", params={"version": v}).subplans[0].cached for v in ("1", "2", "1")]
    assert runs == [False, False, True]
    repo.write({"eventplan.toml": RELEASE.replace("stable", "beta")})
    assert repo.project.fork(plan="eventplan.toml").params == {"version": "1", "channel": "beta"}


def test_assets_travel_with_the_plan(repo, tmp_path, out):
    beside = Repo.create(
        tmp_path / "plans", {"mods/fix.py": "def go(to, n):\n  open(to, 'w').write(repr(n))"}, git=False
    )
    beside.write({"mods/.text": "first", "mods/__pycache__/x.pyc": "", "other": ""})
    repo.commit({"mods/__init__.py.txt": ""})
    copy = 'test -e "$OUT/go" && cd "$EVENTPLAN_ASSETS" && find . -type f | sort && cat mods/.text && rm -r mods'
    subplans = {"call": {"call": "mods.fix:go", "args": {"to": "made", "n": [1, {"a": None}]}}, "b": copy, "c": copy}
    beside.write({"p.json": make_plan(subplans, assets=["mods"]).model_dump_json(exclude_unset=True)})
    assert not repo.project.run(beside / "p.json").ok
    repo.project.export(output=tmp_path / "plan.zip")
    beside.write({"mods/.text": "second"})
    (out / "go").touch()
    with Repo.create(tmp_path / "other", {"a.txt": ""}) as other:
        other.project.import_(tmp_path / "plan.zip")
        status = other.project.retry()
        assert status.ok and "mods/.text differs" in status.warnings[0]
        assert other.logs("c").endswith("./mods/.text\n./mods/fix.py\nfirst")
        assert b"+[1, {'a': None}]" in other.project.diff() and other.project.verify().ok
    assert repo.project.fork(plan=beside / "p.json").ok and repo.logs("c").endswith("second")
    assert not any(sub.cached for sub in repo.project.status().subplans)


@pytest.mark.parametrize("dirty", [False, True])
def test_commands_are_told_the_base_and_what_changed_since(repo, dirty):
    repo.write({"b.txt": "mine\n"} if dirty else {})
    show = 'tr "\\0" , < "$EVENTPLAN_CHANGED"; git diff --name-status "$EVENTPLAN_BASE" | tr "\\t\\n" " ;"; echo'
    second = {"run": f"{show}; touch own", "needs": ["a"], "checks": [show]}
    assert repo.run({"a": f"{edit(1, 'x')}; rm b.txt; touch 'new one'", "b": second}, checks=[show]).ok
    diff = "M a.txt;D b.txt;A new one;"
    assert repo.logs("b") == f"a.txt,new one,{diff}\na.txt,new one,own,{diff}\n"
    assert repo.logs().endswith(f"a.txt,new one,own,{diff}A own;\n")


def test_attempts_that_run_together_have_ports_of_their_own(repo, monkeypatch):
    monkeypatch.setenv("EVENTPLAN_PARAM_OUTER", "leaked")
    listen = "import os, socket; socket.create_server(('', int(os.environ['EVENTPLAN_PORT'])))"
    line = f'touch "$OUT/$EVENTPLAN_ITEM"; {after(1)}; {after(2)}; {after(3)}; python3 -c "{listen}"'
    line += ' && echo "$EVENTPLAN_PORT$EVENTPLAN_PARAM_OUTER" > "port$EVENTPLAN_ITEM"'
    repo.applied({"a": {"run": line, "foreach": ["1", "2", "3"]}})
    assert len({int(repo.read(f"port{number}")) for number in (1, 2, 3)}) == 3


@pytest.mark.parametrize(
    ("line", "keys", "runs", "error"),
    [
        ("test -e f || { touch f; exit 1; }", {"fixer": True}, 2, None),
        ("test -e f || { touch f; exit 1; }", {}, 1, "it changed f. If its exit code"),
        ("echo >> f; exit 1", {"fixer": True}, 3, "still changing files"),
        ("touch f; exit 1", {"fixer": True}, 2, "it changed f. The rest"),
        ("exit 1", {"fixer": True}, 1, "exit code 1"),
        ("touch f; exit 1", {"ok_exit_codes": [0, 1]}, 1, None),
        ("touch f; exit 2", {"ok_exit_codes": [0, 1]}, 1, "exit code 2"),
    ],
)
def test_exit_codes(repo, line, keys, runs, error):
    status = repo.run({"a": {"run": f"echo ran; {line}", **keys}})
    assert repo.logs("a").count("ran") == runs
    assert error in subplan(status, "a").error if error else status.changed == ["f"]


def test_an_exception_is_no_exit_code_and_wrong_args_are_named(repo):
    repo.write({"m.py": "def f(a=0):\n  raise KeyError(a)"})
    status = repo.run({"a": {"call": "m:f", "ok_exit_codes": [0, 1]}, "b": {"call": "m:f", "args": {"b": 1}}})
    assert subplan(status, "a").error == "KeyError: 0" and "`args` do not fit m:f" in subplan(status, "b").error


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[params]\nv = '1'", 'params.v: must be a table, such as { default = "x" }'),
        ("[params]\nv = { default = 1.10 }", "params.v.default"),
        ("[params]\nv = { defualt = '1' }", 'did you mean "default"'),
        ("[params]\na-b = {}\nA_b = {}", "differ only"),
        ("[params]\n'a b' = {}", "a parameter's name"),
        ("assets = ['nothing/*']", "matches nothing"),
        ("assets = ['../x']", "must be a path inside"),
        ("[subplans.b]\nrun = 'true'\nargs = { a = 1 }", "`args` are for a `call`"),
        ("[subplans.b]\ncall = 'a:b'\nargs = { a = 2020-01-01 }", "put a date in quotes"),
        ("[subplans.b]\nrun = 'true'\nfixer = true\nok_exit_codes = [1]", "not both"),
        ("[subplans.b]\nagent = 'claude'\nprompt = 'x'\nfixer = true", "are for `run` and `call`"),
        ("[subplans.b]\nrun = 'true'\nok_exit_codes = [256]", "subplans.b.ok_exit_codes.0"),
    ],
)
def test_a_misused_key_is_named(repo, text, complaint):
    repo.write({"p.toml": f"{text}\n[subplans.a]\nrun = 'true'\n"})
    with pytest.raises(ValidationError) as caught:
        repo.project.validate(Plan.load(repo / "p.toml"))
    assert complaint in f"{caught.value} {caught.value.hint}"


def test_the_schema_has_the_keys(repo):
    assert {"params", "assets"} <= json.loads(repo.cli("schema").stdout)["properties"].keys()
