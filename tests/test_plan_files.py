import json
import tomllib

import pytest

from eventplan import Plan, ValidationError
from tests.support import after, states, subplan, wait_for

A = '[subplans.a]\nrun = "touch $OUT/ran"\n'
BAD = {
    'name = "x\n': "line 1",
    "max_paralel = 2\n" + A: 'did you mean "max_parallel"',
    A + "need = []": 'unknown key "subplans.a.need"',
    A + "mode = 'parallel'": "above the first [table]",
    A + 'needs = ["aa"]': 'needs "aa", which is not in the plan',
    A + 'needs = ["b"]\n[subplans.b]\nrun = "x"\nneeds = ["a"]': "a -> b -> a",
    A + 'needs = "b"': "subplans.a.needs: Input should be a valid list",
    'max_parallel = "4"\n' + A: "max_parallel: Input should be a valid integer",
    "max_parallel = 0\n" + A: "max_parallel",
    "timeout_seconds = nan\n" + A: "timeout_seconds",
    'merge = "ours"\n' + A: "'git_three_way'",
    'mode = "parallel"\n' + A + '[subplans.b]\nrun = "x"\nneeds = ["a"]': "subplans.b.needs",
    A + 'foreach = "nothing/*"': '"nothing/*" matches nothing',
    A + 'foreach = ["x", "x"]': 'two subplans are named "a[x]"',
    A + 'call = "m:f"': "exactly one of",
    A + 'cwd = "../x"': "inside the project",
    A + 'env = { "A B" = "1" }': "subplans.a.env.A B",
    A + "env = { A = 1 }": "subplans.a.env.A",
    A + 'inputs = ["x"]': "cache = true",
    '[subplans.a]\nrun = "a\\u0000b"': "NUL",
    "[subplans.a]\nrun = []": "subplans.a.run",
    '[subplans.a]\ncall = "f"': "package.module:function",
    '[subplans.a]\nagent = "cluade"\nprompt = "x"': 'did you mean "claude"',
    '[subplans.a]\nplan = "eventplan.toml"': "includes itself",
    '[subplans."\\u001b[31m"]\nrun = "x"': "cannot be a subplan's name",
    'invariants = [{ text = "x", protet = ["a"] }]\n' + A: 'did you mean "protect"',
    'invariants = [{ protect = ["a"] }]\n' + A: "invariants.0",
    A + '[resources.r]\npath = "missing"': "resources.r",
    A + '[resources.r]\npath = "../out"\nstrategy = "none"': "no sandbox boundary",
    'subplans = ["x"]': "subplans",
    "": "no subplans",
    "x = " + "[" * 5000: "eventplan.toml",
}


@pytest.mark.parametrize("text", BAD, ids=BAD.values())
def test_a_bad_plan_names_its_file_and_its_fault(repo, out, monkeypatch, text):
    monkeypatch.chdir(repo.root)
    repo.write({"eventplan.toml": text})
    with pytest.raises(ValidationError) as raised:
        repo.project.run(Plan.load())
    assert str(raised.value).startswith("eventplan.toml: ")
    assert BAD[text] in f"{raised.value} {raised.value.hint}"
    assert raised.value.hint and not list(out.iterdir()) and not repo.project.store.exists()


def test_limits_are_named(repo):
    many = {"subplans": {"a": {"run": "x", "foreach": [str(number) for number in range(100_001)]}}}
    repo.write({"big.toml": "#" * (16 * 2**20 + 1), "many.json": json.dumps(many)})
    repo.write({f"{level}.toml": f'[subplans.n]\nplan = "{level + 1}.toml"' for level in range(33)} | {"33.toml": A})
    for name, limit in (("big.toml", "16 MiB"), ("many.json", "100,000 subplans"), ("0.toml", "32 levels")):
        assert limit in repo.cli("run", name, code=2).stderr
    repo.cli("validate", "1.toml")


def test_a_file_means_the_same_however_it_was_saved(repo):
    text = 'name = "café"\n[subplans.a]\nrun = """\necho one\necho two\n"""\n'
    repo.write(
        {
            "clean.toml": text,
            "windows.toml": "\ufeff" + text.replace("\n", "\r\n"),
            "p.JSON": "\ufeff" + json.dumps(tomllib.loads(text)),
        }
    )
    assert len({Plan.load(repo / name).model_dump_json() for name in ("clean.toml", "windows.toml", "p.JSON")}) == 1
    for name, content, cause in (
        ("p.toml", text.encode("utf-16"), "not UTF-8"),
        ("p.json", '{"name": "a", "name": "b"}', "twice"),
    ):
        repo.write({name: content})
        with pytest.raises(ValidationError, match=cause):
            Plan.load(repo / name)


def test_invariants_and_writes_are_enforced(repo):
    invariants = ["Be brief", {"text": "Leave a", "protect": ["a.*"]}, {"text": "No c", "check": "test ! -e c"}]
    subplans = {
        "protected": "rm a.txt",
        "stray": {"run": "touch docs.md x", "writes": ["*.md"]},
        "fine": {"run": "touch y.md", "writes": ["*.md"]},
    }
    status = repo.run(subplans, invariants=invariants, max_retries=1)
    assert "changed a.txt, which an invariant protects" in subplan(status, "protected").error
    assert "changed x, which is outside `writes`" in subplan(status, "stray").error
    assert repo.project.changes().files == {"y.md": "added"}
    status = repo.run({"a": "touch c"}, invariants=invariants)
    assert (status.state, status.invariants[2]["verdict"]) == ("errored", "failed")


def test_only_a_line_that_names_a_check_is_verified(repo):
    done = "- Tests pass\n- It is there: `test -e b.txt`\n- It is gone: `test ! -e b.txt`\n- Made up: `true`"
    status = repo.run({"a": "true"}, definition_of_done=done, checks=["test -e b.txt", "test ! -e b.txt"])
    assert [item["verdict"] for item in status.decisions] == ["unverified", "verified", "failed", "unverified"]


def nest(repo, depth, leaf):
    for level in range(1, depth):
        text = (
            f'[subplans.own]\nrun = "echo {level} >> trail"\n[subplans.l{level}]\nplan = "sub/p.toml"\nneeds = ["own"]'
        )
        repo.write({"sub/" * (level - 1) + "p.toml": text})
    repo.write(
        {"sub/" * (depth - 1) + "p.toml": f"checks = ['grep -x leaf trail']\n[subplans.leaf]\nrun = '''{leaf}'''"}
    )


def test_a_plan_five_levels_deep_survives_kill(repo, out):
    nest(repo, 5, f'touch "$OUT/started"; {after("go")}; echo leaf >> trail')
    running = repo.start("run", "p.toml", "--max-parallel", 1)
    wait_for((out / "started").exists)
    running.kill()
    running.wait()
    repo.sh("rm -r sub p.toml")
    (out / "go").touch()
    assert "\n          leaf " in repo.cli("resume").stdout, "status shows the tree"
    repo.project.apply()
    assert repo.read("trail").split() == ["1", "2", "3", "4", "leaf"]
    assert repo.project.why("trail", 5).subplan == "l1/l2/l3/l4/leaf"
    assert repo.project.verify().ok


def test_cancelling_a_nested_plan_cancels_all_of_it(repo, out):
    nest(repo, 3, 'touch "$OUT/started"; sleep 100')
    running = repo.start("run", "p.toml")
    wait_for((out / "started").exists)
    repo.project.cancel(subplan="l1/l2")
    assert running.wait() == 1
    assert states(repo.project.status()) == {
        "own": "merged",
        "l1/own": "merged",
        "l1/l2/leaf": "cancelled",
        "l1/l2/checks": "cancelled",
    }


def test_a_nested_plan_keeps_its_own_settings_and_its_parents_limits(repo):
    inner = 'mode = "sequential"\nmax_retries = 1\nenv = { V = "inner" }\n'
    inner += '[subplans.a]\nrun = "test $EVENTPLAN_ATTEMPT = 2 && echo $V > v.md"\n'
    repo.write({"inner.toml": inner + '[subplans.b]\nrun = "grep inner v.md && touch stray"'})
    status = repo.run({"n": {"plan": "inner.toml", "writes": ["*.md"]}}, env={"V": "outer"})
    assert subplan(status, "n/a").state == "merged"
    assert "outside `writes`" in subplan(status, "n/b").error


def test_a_subplan_can_spawn_more(repo):
    repo.write({"more.toml": '[subplans.each]\nforeach = "*.made"\nrun = \'echo done > "$EVENTPLAN_ITEM"\''})
    parent = 'touch 1.made 2.made; cp more.toml "$EVENTPLAN_SPAWN"'
    status = repo.applied({"parent": parent, "last": {"run": "cat *.made > all", "needs": ["parent"]}}, max_parallel=1)
    assert list(states(status)) == ["parent", "parent/each[1.made]", "parent/each[2.made]", "last"]
    assert repo.read("all") == "done\ndone\n"
    assert [sub.cached for sub in repo.project.fork().subplans] == [True] * 4
    assert repo.project.verify().ok


def test_a_bad_or_endless_spawn_fails_its_subplan(repo):
    repo.write({"again.toml": "[subplans.x]\nrun = 'cp again.toml \"$EVENTPLAN_SPAWN\"'"})
    status = repo.run({"bad": 'echo "oops =" > "$EVENTPLAN_SPAWN"', "endless": 'cp again.toml "$EVENTPLAN_SPAWN"'})
    assert subplan(status, "bad").error.startswith("ValidationError: EVENTPLAN_SPAWN")
    assert "32 levels" in status.subplans[-1].error


def test_a_project_takes_a_plan_files_path(repo):
    repo.write({"plan.toml": '[subplans.a]\nrun = "touch made"\n'})
    assert [sub.name for sub in repo.project.validate(repo / "plan.toml")] == ["a"]
    repo.project.run("plan.toml", apply=True)
    assert (repo / "made").exists()
    assert repo.project.fork(plan="plan.toml").subplans[0].cached
