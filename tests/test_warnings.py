"""What a user should know about a result is said first."""


def test_a_result_that_deletes_most_of_the_project_says_so_first(repo):
    repo.commit({f"d/{number}": str(number) for number in range(8)})
    assert repo.run({"a": "mv d e"}).warnings == repo.run({"a": "rm d/[0-4]"}).warnings == []
    for command in (["run", "-c", "rm -r d"], ["apply"]):
        first = repo.cli(*command).stdout.splitlines()[0]
        assert first == "Warning: This result deletes most of the project: 8 of its 10 files."


def test_status_says_whether_it_passed_and_what_changed(repo):
    subplans = {"a": "touch new passing; rm b.txt", "b": {"run": "rm passing", "needs": ["a"]}}
    status = repo.json("run", repo.plan_file(subplans))
    assert (status["ok"], status["changed"], status["warnings"]) == (True, ["b.txt", "new"], [])
    assert repo.json("run", "-c", "touch new", "--check", "false", code=1)["ok"] is False
    assert repo.json("apply", "--partial")["ok"] is False
