"""A result, a verdict or a driver's outcome is used again only while all that it depended on is the same."""

import pytest

from eventplan import Campaign, PlanError
from tests.support import Repo, after, edit, has_namespaces, make_plan, need, wait_for


def cached(run, **keys):
    return {"a": {"run": run, "cache": True, **keys}}


def was_reused(status):
    return status.subplans[-1].cached


def test_equal_repositories_each_get_their_own_name(repo, tmp_path):
    places = [repo.copy(tmp_path / name).root for name in ("one", "two")]
    with Repo.create(tmp_path / "home", {}, git=False) as home, Campaign(home.root) as campaigns:
        for place in places:
            campaigns.run(make_plan(cached('echo "$EVENTPLAN_REPOSITORY" > NAME')), repo=place)
            assert f"+{place}\n" in campaigns.diff()[0].patch


@pytest.mark.parametrize("keys", [{}, {"inputs": ["*.txt"]}])
def test_the_same_tree_from_another_base_runs_again(repo, keys):
    formatter = {"run": 'xargs -0r sed -i s/$/!/ < "$EVENTPLAN_CHANGED"', "needs": ["edit"], "cache": True, **keys}
    subplans = {"edit": edit(1, "one"), "format": formatter}
    assert repo.run(subplans).changed == ["a.txt"]
    repo.sh(edit(1, "one"))
    assert repo.run(subplans).changed == []


@pytest.mark.parametrize("since", ["git rm -q out", "echo other > out"])
@pytest.mark.parametrize("was", ["same\n", "old\n"])
@pytest.mark.parametrize("sandbox", ["auto", "overlay"])
def test_an_output_outside_the_inputs_is_written_again(repo, since, was, sandbox):
    need(sandbox == "auto" or has_namespaces(repo.project), "namespaces")
    repo.commit({"src": "same\n", "out": was})
    subplans = cached("cp src out", inputs=["src"])
    repo.run(subplans, sandbox=sandbox)
    repo.write({"b.txt": "unrelated\n"})
    assert was_reused(repo.run(subplans, sandbox=sandbox))
    repo.sh(since)
    repo.applied(subplans, sandbox=sandbox)
    assert repo.read("out") == "same\n"


@pytest.mark.parametrize(
    "setting",
    [
        {"env": {"A": "b"}},
        {"setup": "true"},
        {"include": [".env"]},
        {"secrets": ["A"]},
        {"network": "loopback"},
        {"writable": []},
        {"prepare": [{"run": "true"}]},
        {"invariants": [{"text": "Keep", "protect": ["b.txt"]}]},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_a_command_can_see_is_part_of_the_key(repo, setting):
    topic = next(iter(setting))
    need(topic not in ("network", "writable") or has_namespaces(repo.project, topic), topic)
    assert [was_reused(repo.run(cached("touch a"))) for _ in range(2)] == [False, True]
    assert not was_reused(repo.run(cached("touch a"), **setting))


def test_a_prepare_step_with_no_inputs_makes_every_file_one(repo):
    plan = {"subplans": cached("touch a", inputs=["a.txt"]), "prepare": [{"run": "true"}]}
    repo.run(**plan)
    repo.write({"b.txt": "other\n"})
    assert not was_reused(repo.run(**plan))


def test_prepare_runs_again_with_other_secrets(repo, out):
    for secrets in ([], [], ["GITHUB_TOKEN"]):
        repo.run({"a": "true"}, prepare=[{"run": 'echo >> "$OUT/runs"', "inputs": []}], secrets=secrets)
    assert len((out / "runs").read_text()) == 2


def test_setup_runs_again_for_other_parameters(repo):
    repo.commit({".gitignore": "made\n"})
    plan = make_plan({"a": "cp made a"}, setup="echo $EVENTPLAN_PARAM_WORD > made", params={"word": {}})
    for word in ("one", "two"):
        repo.project.run(plan, params={"word": word})
        assert f"+{word}".encode() in repo.project.diff()


def test_an_imported_result_serves_no_cache(repo, tmp_path, monkeypatch):
    other, subplans = repo.copy(tmp_path / "other"), cached("echo $WHO > who")
    monkeypatch.setenv("WHO", "them")
    other.run(subplans)
    other.project.export(output=tmp_path / "theirs.zip")
    repo.project.import_(tmp_path / "theirs.zip")
    monkeypatch.setenv("WHO", "me")
    repo.applied(subplans)
    assert repo.read("who") == "me\n"


def test_a_check_that_failed_in_an_outage_runs_again_after_a_rebase(repo, out):
    repo.run({"a": "touch a"}, checks=['test ! -e "$OUT/outage"'])
    repo.write({"b.txt": "moved on\n"})
    (out / "outage").touch()
    with pytest.raises(PlanError, match="checks fail"):
        repo.project.apply()
    (out / "outage").unlink()
    assert repo.project.rebase().ok


def test_a_check_that_passed_runs_again_on_another_base(repo):
    repo.run({"a": edit(1, "one")}, checks=['test -s "$EVENTPLAN_CHANGED"'])
    repo.sh(edit(1, "one"))
    assert not repo.project.rebase().ok


def test_a_drivers_outcome_is_not_used_once_its_command_has_changed(repo):
    repo.commit({".gitattributes": "b.txt merge=mine\n"})
    repo.git("config", "merge.mine.driver", "echo first > %A")
    repo.run({"a": "echo a > b.txt", "b": "echo bb > b.txt", "c": "touch c"})
    repo.git("config", "merge.mine.driver", "echo second > %A")
    repo.project.drop(subplan="c")
    repo.project.apply()
    assert repo.read("b.txt") == "second\n"
    assert repo.project.verify().ok


def test_a_fork_of_a_cancelled_race_runs_it_again(repo, out):
    rivals = {"quick": {"run": "echo 1 > score"}, "slow": {"run": f"{after('go')}; echo 2 > score"}}
    runner = repo.start("run", repo.plan_file({"a": {"rivals": rivals, "score": "cat score"}}))
    wait_for(lambda: repo.project.list() and "attempt_passed" in repo.types())
    repo.project.cancel()
    runner.wait()
    (out / "go").touch()
    assert repo.project.fork().subplans[0].winner == "slow"
