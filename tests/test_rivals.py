"""Several solutions to one subplan."""

import pytest

from eventplan import Plan, PlanError, ValidationError
from tests.support import after, edit, pid_in, subplan, wait_for

SCORE = "cat worth; echo a warning >&2"


def worth(number, first="true"):
    return {"run": f"{first}; echo {number} > worth"}


def test_the_best_score_wins_over_the_fastest_and_another_can_be_taken(repo, out):
    rivals = {
        "fast": worth(1, edit(1, "fast")) | {"env": {"SIGN": "fast"}},
        "best": worth(2.5, after("fast")),
        "broken": worth(9, "touch broken"),
    }
    fix = {
        "rivals": rivals,
        "score": f'{SCORE}; touch "$OUT/$SIGN"',
        "checks": ["test ! -e broken"],
        "env": {"SIGN": "x"},
    }
    status = repo.run({"fix": fix, "then": {"run": "touch then", "needs": ["fix"]}}, checks=["test -s worth"])
    assert status.ok and status.changed == ["then", "worth"] and subplan(status, "fix").winner == "best"
    told = [(one.state, one.score, one.files, one.added, one.removed) for one in subplan(status, "fix").rivals]
    assert told == [("complete", 1, 2, 2, 1), ("complete", 2.5, 1, 1, 0), ("errored", None, 2, 1, 0)]
    shown = " ".join(repo.cli("status").stdout.split())
    assert "fast passed score 1 2 files, +2 -1 best ★ chosen score 2.5" in shown and "broken failed" in shown
    assert "+fast" in repo.cli("diff", "--subplan", "fix", "--rival", "fast").stdout
    assert "fast, best, broken" in repo.cli("diff", "--subplan", "fix", "--rival", "slow", code=2).stderr
    repo.commit({"a.txt": repo.read("a.txt") + "more\n"})
    repo.project.rebase()
    assert not repo.project.amend(subplan="fix", take="broken").ok
    assert "fast ★ chosen" in " ".join(repo.cli("amend", "--subplan", "fix", "--take", "fast").stdout.split())
    assert repo.project.apply().changed == ["a.txt", "then", "worth"] and repo.project.verify().ok
    assert (repo.line(1), repo.line(21), repo.read("worth")) == ("fast", "more", "1\n")


def test_with_no_score_the_first_to_pass_wins(repo):
    status = repo.run({"a": {"rivals": {"slow": {"run": "sleep 300"}, "bad": {"run": "nonesuch"}, "ok": worth(1)}}})
    assert status.ok and status.subplans[0].winner == "ok"
    with pytest.raises(PlanError, match="did not finish"):
        repo.project.amend(subplan="a", take="slow")
    assert [(sub.cached, sub.winner) for sub in repo.project.fork().subplans] == [(True, "ok")]


def test_rivals_take_turns_inherit_and_tie_in_order(repo):
    rivals = {name: {"env": {"N": n}} for name, n in (("a", "nan"), ("b", "3"), ("c", "3"), ("d", "-1"))}
    rivals["late"] = {"run": "sleep 300", "timeout_seconds": 0.2}
    sub = repo.run({"x": {"run": "echo $N > worth", "rivals": rivals, "score": SCORE}}, max_parallel=1).subplans[0]
    assert sub.winner == "b" and "is not a number: 'nan'" in sub.rivals[0].error and "timeout" in sub.rivals[4].error


def test_a_score_chooses_among_plain_attempts(repo):
    entry = {"run": "echo $((EVENTPLAN_ATTEMPT % 3)) > worth", "attempts_in_parallel": 3, "score": SCORE}
    assert repo.run({"x": entry}).subplans[0].winner == 2


def test_each_rival_is_retried_on_its_own_edits(repo):
    rivals = {"a": {"run": "echo a >> n"}, "b": {"run": "echo b >> n; echo b >> n"}, "gone": {"run": "nonesuch"}}
    entry = {"rivals": rivals, "checks": ["test $(wc -l < n) = 4"], "keep_edits": True, "max_retries": 1}
    repo.applied({"x": entry}, max_parallel=1)
    assert repo.read("n") == "b\n" * 4


def test_a_rival_that_passed_is_not_paid_for_again_after_a_crash(repo, out):
    rivals = {"done": worth(5, 'echo >> "$OUT/paid"'), "slow": worth(1, f'echo $$ > "$OUT/pid"; {after("go")}')}
    runner = repo.start("run", repo.plan_file({"x": {"rivals": rivals, "score": SCORE}}))
    pid_in(out / "pid")
    wait_for(lambda: "attempt_passed" in repo.types())
    runner.kill()
    runner.wait()
    (out / "go").touch()
    assert repo.project.resume().subplans[0].winner == "done" and (out / "paid").read_text() == "\n"
    assert repo.project.verify().ok


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("run = 'x'\nscore = 'y'", "`score` chooses among"),
        ("rivals.a = {}", "rivals.a: needs exactly one"),
        ("rivals.a = { agent = 'claude' }", "go together"),
        ("prompt = 'p'\nrivals.a = { agent = 'clade' }", "subplans.x.rivals.a.agent"),
        ("rivals.a = { run = 'x', checks = [] }", "the same for all rivals"),
        ("rivals.'a b' = { run = 'x' }", "a rival's name"),
        ("attempts_in_parallel = 33\nrivals = { a = { run = 'x' }, b = { run = 'y' } }", "limit of 64"),
    ],
)
def test_misused_rivals_are_named(repo, text, complaint):
    repo.write({"p.toml": f"[subplans.x]\n{text}\n"})
    with pytest.raises(ValidationError) as caught:
        repo.project.validate(Plan.load(repo / "p.toml"))
    assert complaint in f"{caught.value} {caught.value.hint}"
