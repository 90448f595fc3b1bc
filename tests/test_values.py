"""Values that subplans hand on, and the texts that they are written into."""

import json

import pytest

from eventplan import Plan, ValidationError
from tests.agents import WRITE, agents, prompts, task
from tests.support import make_plan, states, subplan

FIND = {"run": 'sed "s/^/files=/" list >> "$EVENTPLAN_OUTPUT"', "outputs": ["files"]}
BUMP = {"run": 'echo "version=$(cat VERSION)" >> "$EVENTPLAN_OUTPUT"', "outputs": ["version"]}
EACH = {"needs": ["find"], "foreach": {"from": "find.files"}}


def test_a_value_reaches_variables_and_texts_and_stays_text(repo):
    odd = "2.0 $(touch pwned) {{channel}} @all"
    repo.commit({"VERSION": odd})
    use = {"needs": ["bump"], "run": 'echo "$EVENTPLAN_OUTPUT_BUMP_VERSION" > used'}
    texts = {"name": "To {{bump.version}}", "message": "Release {{bump.version}} on {{channel}}"}
    status = repo.run({"bump": BUMP, "use": use}, params={"channel": {"default": "{{bump.version}}"}}, **texts)
    repo.project.apply(branch="b")
    assert repo.git("show", "b:used") == odd
    assert (
        repo.git("log", "-1", "--format=%s", "b") == "Release " + odd.replace("@", "@\u200b") + " on {{bump.version}}"
    )
    assert (status.changed, subplan(status, "bump").outputs) == (["used"], {"version": [odd]})
    assert repo.project.list()[0].name == status.name != texts["name"]
    assert not repo.project.verify().projections_rebuilt


def test_a_call_returns_its_values(repo):
    repo.commit({"calls.py": "def find():\n    return {'files': ['x', 'y'], 'count': 2, 'other': object()}\n"})
    find = {"call": "calls:find", "outputs": ["files", "count"]}
    last = {"needs": ["each"], "run": 'printf "$EVENTPLAN_OUTPUT_FIND_FILES $EVENTPLAN_OUTPUT_EACH_DONE" > all'}
    each = EACH | {"run": 'echo "done=$EVENTPLAN_ITEM$EVENTPLAN_OUTPUT_FIND_COUNT" > "$EVENTPLAN_OUTPUT"'}
    status = repo.applied({"find": find, "each": each | {"outputs": ["done"]}, "last": last})
    assert repo.read("all") == "x\ny x2\ny2"
    assert set(states(status)) == {"find", "each[x]", "each[y]", "last"}


def test_an_item_is_a_literal_path(repo):
    repo.commit({"list": "./[ab].txt\n*\n*\n\nb.txt\n"})
    line = 'if [ "$EVENTPLAN_ITEM" = b.txt ]; then mkdir in; touch in/b.txt; else echo >> "$EVENTPLAN_ITEM"; fi'
    line += '; if [ "$EVENTPLAN_ITEM" = "*" ]; then touch a.txt.orig; fi'
    status = repo.run({"find": FIND, "fix": EACH | {"run": line, "writes": ["{{item}}"]}})
    assert states(status) == {
        "find": "merged",
        "fix[./[ab].txt]": "merged",
        "fix[*]": "errored",
        "fix[b.txt]": "errored",
    }


@pytest.mark.parametrize(
    "spawned",
    ["", "name = 'x'", "[subplans.a]\nforeach = []\nrun = 'false'", "[subplans.a]\nforeach = '*.no'\nrun = 'false'"],
)
def test_nothing_to_do_is_a_success(repo, spawned):
    repo.commit({"list": "", "spawned": spawned})
    subplans = {"find": FIND, "fix": EACH | {"run": "false"}, "spawn": 'cp spawned "$EVENTPLAN_SPAWN"'}
    assert repo.run(subplans | {"last": {"needs": ["fix", "spawn"], "run": "touch last"}}).changed == ["last"]


def test_what_used_a_changed_value_runs_again_and_nothing_else(repo):
    repo.commit({"list": "x\ny\n", "VERSION": "1"})
    subplans = {
        "find": FIND,
        "bump": BUMP,
        "fix": task(prompt="Fix {{item}}.", **EACH),
        "notes": task(prompt="Describe {{bump.version}}.", needs=["bump"]),
        "stamp": {"needs": ["bump"], "run": 'echo "$EVENTPLAN_OUTPUT_BUMP_VERSION" > stamp'},
    }
    repo.run(subplans, agents=agents(worker={"sh": WRITE}))
    repo.project.amend(subplan="find", command='printf "files=y\\nfiles=z\\n" > "$EVENTPLAN_OUTPUT"')
    status = repo.project.amend(subplan="bump", command='echo version=2 > "$EVENTPLAN_OUTPUT"')
    assert status.changed == ["notes", "stamp", "y", "z"]
    sent = [one.partition("\n")[0] for one in prompts()]
    assert (sorted(sent[:3]), sent[3:]) == (["Describe 1.", "Fix x.", "Fix y."], ["Fix z.", "Describe 2."])
    repo.project.apply()
    assert repo.read("stamp") == "2\n"
    assert repo.project.verify().ok


def test_values_are_part_of_the_key(repo, out):
    bump = {"run": 'echo "version=$(cat "$OUT/version")" >> "$EVENTPLAN_OUTPUT"', "outputs": ["version"]}
    stamp = {"needs": ["bump"], "cache": True, "run": "./stamp.sh"}
    repo.write({"stamp.sh": 'echo "$EVENTPLAN_OUTPUT_BUMP_VERSION" > stamp'})
    (repo / "stamp.sh").chmod(0o755)
    cached = []
    for version in "112":
        (out / "version").write_text(version)
        cached.append(subplan(repo.run({"bump": bump, "stamp": stamp}), "stamp").cached)
    assert cached == [False, True, False]
    forked = repo.project.fork(apply=True)
    assert ([sub.cached for sub in forked.subplans], repo.read("stamp")) == ([True, True], "2\n")


def test_a_nested_plan_has_its_own_values_and_those_around_it(repo):
    inner = {"bump": BUMP, "each": {"needs": ["bump"], "foreach": {"from": "find.files"}, "run": f"{WRITE}"}}
    inner["each"]["message"] = "{{item}} at {{bump.version}}"
    repo.commit({"list": "x\n", "VERSION": "7", "inner.json": json.dumps({"subplans": inner})})
    repo.run({"find": FIND, "nested": {"needs": ["find"], "plan": "inner.json"}})
    repo.project.apply(branch="b")
    assert repo.git("log", "-1", "--format=%s", "b") == "x at 7"


def test_bad_outputs_fail_with_their_cause(repo, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-secret")
    lines = {
        "echo vresion=1": 'did you mean "version"?',
        "echo 1.0": "line 1 of EVENTPLAN_OUTPUT is not NAME=VALUE",
        "printf 'version=\\377'": "not UTF-8",
        "seq -f version=%g 30000": "past the limit of 120,000 bytes",
        "echo version=$API_KEY": "holds the value of API_KEY",
    }
    subplans = {
        str(n): {"run": f'{line} > "$EVENTPLAN_OUTPUT"', "outputs": ["version"]} for n, line in enumerate(lines)
    }
    status = repo.run(subplans, secrets=["API_KEY"])
    for number, cause in enumerate(lines.values()):
        assert cause in subplan(status, str(number)).error
    assert "hunter2" not in repo.cli("events", "--json").stdout


REFUSED = {
    "did you mean {{bump.version}}?": task("claude", "{{bump.verison}}", needs=["bump"]),
    "did you mean {{item}}?": task("claude", "{{itme}}", foreach=["x"]),
    'add "bump" to `needs`': task("claude", "{{bump.version}}"),
    'has no output "date"': task("claude", "{{bump.date}}", needs=["bump"]),
    'no subplan gives "find.files"': {"run": "true", "foreach": {"from": "find.files"}},
    'must look like "subplan.output"': {"run": "true", "foreach": {"from": "bump"}},
    'did you mean "from"?': {"run": "true", "foreach": {"form": "bump.version"}},
    "only {{item}} is filled in there": {"run": "true", "needs": ["bump"], "writes": ["{{bump.version}}"]},
    "the list is empty": {"run": "true", "foreach": []},
    "takes no `run`": {"run": "true", "approve": "Go?"},
    "`model` is for an `agent`": {"run": "true", "model": "large"},
    "are for a subplan with an `agent`": {"run": "true", "max_cost": 1},
    "greater than 0": task("claude", max_tokens=0),
    "exactly one of `run` and `agent`": {"run": "true", "review": {"prompt": "Look."}},
    'did you mean "agent"?': {"run": "true", "review": {"agnet": "claude"}},
    'did you mean "claude"?': {"run": "true", "review": {"agent": "claud"}},
    "an output's name takes": {"run": "true", "outputs": ["a b"]},
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_misused_key_is_refused(repo, out, words):
    (out / "plan.json").write_text(json.dumps({"subplans": {"bump": BUMP, "a": REFUSED[words]}}))
    with pytest.raises(ValidationError) as refusal:
        repo.project.validate(Plan.load(out / "plan.json"))
    assert words in f"{refusal.value} {refusal.value.hint}"


def test_any_other_placeholder_is_warned_of(repo, caplog):
    repo.project.validate(
        make_plan({"a": task("claude", "Use {{ user.name }}."), "b": {"foreach": ["x"], "run": "rm {{item}}"}})
    )
    assert "{{user.name}} names no parameter and no value" in caplog.text
    assert 'Write "$EVENTPLAN_ITEM"' in caplog.text


def test_an_amended_value_and_a_dropped_item_outlast_a_new_run(repo):
    repo.commit({"list": "x\ny\nz\n"})
    repo.run({"find": FIND, "each": EACH | {"run": WRITE}})
    project = repo.project
    project.amend(subplan="find", command='printf "files=x\\nfiles=y" > "$EVENTPLAN_OUTPUT"')
    assert project.drop(subplan="each[y]").changed == ["x"]
    assert project.rebase(rerun=True).changed == project.fork().changed == project.fork().changed == ["x"]


def test_items_of_a_value_can_be_approvals_or_be_scored(repo):
    repo.commit({"list": "x\n"})
    scored = EACH | {"run": WRITE, "attempts_in_parallel": 2, "score": "echo 1"}
    status = repo.run({"find": FIND, "scored": scored, "gate": EACH | {"approve": "{{item}}?"}})
    assert [one.text for one in status.waiting] == ["x?"]
    assert repo.project.answer(approve=True).changed == ["x"]
