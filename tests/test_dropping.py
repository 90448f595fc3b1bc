"""`on_failure = "drop"` leaves out what is proven guilty, and nothing else."""

from tests.support import states

THREE = {name: f"touch {name}" for name in "abc"}


def run(repo, subplans, check, **settings):
    return repo.run(subplans, checks=[check], on_failure="drop", **settings)


def test_what_breaks_a_check_is_left_out_and_the_rest_lands(repo):
    plan = repo.plan_file(
        THREE | {"d": {"run": "touch d", "needs": ["b"]}}, checks=["! ls | grep -x -e b -e c"], on_failure="drop"
    )
    shown = repo.cli("run", plan, "--apply")
    assert [name for name in "abcd" if (repo / name).exists()] == ["a"]
    assert '"b" is left out, as it breaks the check' in shown.stdout + shown.stderr
    assert "`b`: dropped, ``" in repo.project.report(format="markdown")
    assert repo.project.verify().ok


def test_of_two_that_break_it_only_together_the_later_goes(repo):
    assert run(repo, THREE, "! (test -e a && test -e b)").changed == ["a", "c"]


def test_what_fails_is_left_out(repo):
    status = run(repo, THREE | {"b": "false"}, "true")
    assert (status.ok, status.changed) == (True, ["a", "c"])
    repo.project.drop(subplan="b", restore=True)
    assert states(repo.project.status())["b"] == "dropped"


def test_nothing_goes_when_the_base_fails_too(repo):
    assert set(states(run(repo, THREE, "false")).values()) == {"merged"}
    assert states(run(repo, THREE | {"b": "false"}, "false"))["b"] == "errored"


def test_a_timeout_proves_nothing(repo):
    status = run(repo, THREE | {"b": {"run": "sleep 60", "timeout_seconds": 0.2}}, "true")
    assert (status.ok, states(status)["b"]) == (False, "errored")


def test_to_drop_everything_is_to_fail(repo):
    assert not run(repo, THREE, "! ls | grep -x .").ok


def test_a_repair_has_its_turn_first(repo):
    assert run(repo, THREE, "test ! -e b || test -e mended", repair={"run": "touch mended"}).changed == [
        *"abc",
        "mended",
    ]
    for useless in ("touch useless", "false"):
        status = run(repo, THREE, "test ! -e b", repair={"run": useless})
        assert (status.ok, status.changed) == (True, ["a", "c"])


def test_what_a_person_amended_is_not_dropped(repo):
    run(repo, THREE, "test ! -e bad")
    status = repo.project.amend(subplan="b", command="touch bad")
    assert (status.ok, states(status)["b"]) == (False, "merged")
