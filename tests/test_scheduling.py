import asyncio
import threading
import time

import pytest

from eventplan import EventLog, SubplanOutput, ValidationError
from tests.support import after, edit, execute, states, subplan, wait_for


def test_max_retries_allows_one_attempt_more(repo, out):
    status = repo.run({"a": 'echo $EVENTPLAN_ATTEMPT >> "$OUT/tries"; exit 1'}, max_retries=2)
    assert (out / "tries").read_text().split() == ["1", "2", "3"]
    assert [attempt.number for attempt in status.subplans[0].previous_attempts] == [1, 2, 3]


def test_an_unknown_error_is_retried():
    class UnheardOfError(Exception):
        pass

    def executor(status):
        if not status.previous_attempts:
            raise UnheardOfError("what?")
        return SubplanOutput()

    (status,) = execute(executor, ["a"], max_retries=1).statuses
    assert (status.state, status.previous_attempts[0].error) == ("merged", "UnheardOfError: what?")


@pytest.mark.parametrize(
    "entry",
    [
        "no-such-program",
        "./b.txt",
        {"run": ["no-such-program"]},
        {"call": "no.such:module"},
        {"run": "true", "cwd": "missing"},
    ],
)
def test_what_cannot_run_is_not_retried(repo, entry):
    (status,) = repo.run({"a": entry}, max_retries=2).subplans
    assert status.attempt == 1
    assert status.error.startswith("ConfigurationError")


def test_a_retry_starts_clean(repo):
    repo.applied(
        {"a": "if [ $EVENTPLAN_ATTEMPT = 1 ]; then touch half.txt; exit 1; fi; test ! -e half.txt"}, max_retries=1
    )
    assert not (repo / "half.txt").exists()


def test_fail_fast_drops_what_a_running_subplan_wrote(repo):
    b = f'trap "exit 0" TERM; echo new > new.txt; touch "$OUT/writing"; {after("never")}'
    status = repo.run({"a": f"{after('writing')}; exit 1", "b": b}, fail_fast=True)
    assert states(status) == {"a": "errored", "b": "cancelled"}
    assert repo.project.diff() == b""


def test_fifty_failures_at_one_instant_are_all_reported():
    barrier, names = threading.Barrier(50), [f"s{number}" for number in range(50)]

    def executor(status):
        barrier.wait(30)
        raise RuntimeError

    assert sorted(execute(executor, names, max_parallel=50).failed_subplan_ids) == sorted(names)


def test_waiting_does_not_count_toward_a_timeout():
    def executor(status):
        time.sleep(0.2)
        return SubplanOutput()

    assert execute(executor, map(str, range(30)), max_parallel=2, timeout_seconds=1).all_succeeded


def test_there_is_no_barrier_between_waves(repo):
    status = repo.run(
        {
            "slow": after("b"),
            "a": "true",
            "b": {"run": "true", "needs": ["a"]},
            "c": {"run": 'touch "$OUT/b"', "needs": ["b"]},
        },
        timeout_seconds=60,
    )
    order = [sub.name for sub in status.subplans]
    assert status.state == "complete"
    assert order.index("b") < order.index("slow")


def test_a_diamond_sees_each_result_once(repo):
    repo.applied(
        {
            "a": "echo from-a >> a.txt",
            "b": {"run": edit(2, "from-b"), "needs": ["a"]},
            "c": {"run": edit(9, "from-c"), "needs": ["a"]},
            "d": {"run": "grep from- a.txt > seen.txt", "needs": ["b", "c"]},
        }
    )
    assert repo.read("seen.txt").split() == ["from-b", "from-c", "from-a"]
    assert repo.read("a.txt").count("from-a") == 1


def test_a_dependent_may_rewrite_its_dependencys_line(repo):
    repo.applied({"b": {"run": edit(3, "second"), "needs": ["a"]}, "a": edit(3, "first")})
    assert repo.line(3) == "second"


def test_a_failure_cancels_only_its_dependents(repo):
    before = repo.files()
    plan = repo.plan_file({"a": "exit 1", "b": {"run": "true", "needs": ["a"]}, "c": "touch c.txt"})
    found = {sub["name"]: sub for sub in repo.json("run", plan, "--apply", code=1)["subplans"]}
    assert [found[name]["state"] for name in "abc"] == ["errored", "cancelled", "merged"]
    assert '"a"' in found["b"]["error"]
    assert repo.files() == before


def test_a_foreach_item_is_never_shell_text(repo):
    repo.write({"items/a b; touch x": "", "items/.hidden": ""})
    status = repo.applied({"each": {"foreach": "items/*", "run": 'printf %s "$EVENTPLAN_ITEM" > got'}})
    assert list(states(status)) == ["each[items/a b; touch x]"]
    assert repo.read("got") == "items/a b; touch x"
    assert not (repo / "x").exists()


def test_to_need_a_foreach_is_to_need_all_of_it(repo):
    repo.applied(
        {
            "each": {"foreach": ["p", "q"], "run": 'touch "$EVENTPLAN_ITEM.done"'},
            "last": {"run": "ls *.done > all", "needs": ["each"]},
        }
    )
    assert repo.read("all").split() == ["p.done", "q.done"]


def test_a_callback_that_raises_or_sleeps_delays_nothing():
    last_ran, seen = threading.Event(), []

    def on_event(event):
        # It blocks from the first event until the last subplan has run.
        seen.append((event.version, last_ran.wait(30)))
        raise RuntimeError

    def executor(status):
        if status.subplan_id == "c":
            last_ran.set()
        return SubplanOutput()

    log = EventLog()
    assert execute(executor, "abc", mode="sequential", on_event=on_event, log=log).all_succeeded
    assert seen == [(event.version, True) for event in log.events()]


def test_sequential_subplans_start_from_the_result_so_far(repo):
    repo.applied({name: f"echo {name} >> b.txt" for name in "xyz"}, mode="sequential")
    assert repo.read("b.txt").split() == ["b", "x", "y", "z"]


def test_a_rerun_also_settles_conflicting_dependencies(repo):
    status = repo.applied(
        {"x": "echo x >> b.txt", "y": "echo y >> b.txt", "z": {"run": "cp b.txt seen", "needs": ["x", "y"]}},
        on_conflict="rerun",
    )
    assert repo.read("b.txt") == repo.read("seen") == "b\nx\ny\n"
    assert (subplan(status, "y").attempt, subplan(status, "y").previous_attempts) == (2, [])
    assert repo.project.verify().ok


def test_a_rerun_that_can_never_merge_ends():
    first = {}

    def executor(status):
        return SubplanOutput({"f": status.subplan_id}, base=first.setdefault("tree", status.tree))

    result = execute(executor, "ab", on_conflict="rerun")
    assert {s.subplan_id: (s.state, s.attempt) for s in result.statuses} == {"a": ("merged", 1), "b": ("conflicted", 2)}


def test_an_executor_can_build_on_the_files_it_is_given():
    def executor(status):
        return SubplanOutput({"f": status.files["f"] + status.subplan_id.encode(), "gone": None}, base=status.tree)

    result = execute(executor, "abc", {"b": ["a"], "c": ["b"]}, {"f": "", "gone": "x"})
    assert result.merge_result.files == {"f": b"abc"}


def test_a_dependent_sees_the_bare_files_of_all_before_it():
    def executor(status):
        return SubplanOutput({status.subplan_id: ",".join(sorted(status.files))})

    assert execute(executor, "abc", {"b": ["a"], "c": ["b"]}).merge_result.files["c"] == b"a,b"


def test_async_executors_share_a_loop_and_are_cancelled():
    meeting, cancelled = asyncio.Barrier(2), []

    async def executor(status):
        await meeting.wait()
        try:
            await asyncio.sleep(60 if status.subplan_id == "slow" else 0)
        except asyncio.CancelledError:
            cancelled.append(status.subplan_id)
            raise
        return SubplanOutput({status.subplan_id: "done"})

    result = execute(executor, ["slow", "quick"], timeout_seconds=1)
    assert (result.failed_subplan_ids, result.merge_result.files) == (["slow"], {"quick": b"done"})
    assert wait_for(lambda: cancelled) == ["slow"]


def test_an_executor_past_its_timeout_is_told_and_its_result_dropped():
    told = []

    def executor(status):
        if status.attempt == 1:
            told.append(status.cancelled.wait(30))
        return SubplanOutput({f"attempt-{status.attempt}": ""})

    assert list(execute(executor, "a", timeout_seconds=0.5, max_retries=1).merge_result.files) == ["attempt-2"]
    assert told == [True]


@pytest.mark.parametrize(
    "output", [None, SubplanOutput({"../x": ""}), SubplanOutput({".git/config": ""}), SubplanOutput({"x": 1})]
)
def test_a_bad_output_fails_its_subplan(output):
    (status,) = execute(lambda _: output, "a", max_retries=3).statuses
    assert (status.attempt, status.error.partition(":")[0]) == (1, "ValidationError")


def test_a_finished_plan_returns_its_first_outcome(tmp_path):
    calls = []

    def executor(status):
        calls.append(status.subplan_id)
        return SubplanOutput({"f": "done"})

    results = [execute(executor, "a", log=EventLog(tmp_path / "runs"), plan_id="nightly") for _ in range(2)]
    assert (calls, results[0]) == (["a"], results[1])
    with pytest.raises(ValidationError, match="other subplans"):
        execute(executor, "ab", log=EventLog(tmp_path / "runs"), plan_id="nightly")


def test_the_clock_jumping_back_changes_nothing(monkeypatch):
    real, jumps = time.time_ns, iter(range(10**6))
    monkeypatch.setattr(time, "time_ns", lambda: real() - next(jumps) * 3600 * 10**9)

    def executor(status):
        status.cancelled.wait(30 if status.subplan_id == "b" else 0)
        return SubplanOutput()

    result = execute(executor, "abc", mode="sequential", timeout_seconds=0.5, plan_id="p")
    assert [(s.subplan_id, s.state) for s in result.statuses] == [("a", "merged"), ("b", "errored"), ("c", "merged")]


def test_checks_run_side_by_side_and_one_that_fails_there_runs_again_alone(repo, out):
    meets = 'touch "$OUT/{0}"; until test -e "$OUT/{1}"; do sleep 0.01; done'
    port = (
        'mkdir "$OUT/port" || {{ touch "$OUT/taken"; exit 1; }}; '
        + meets.format("{0}", "taken")
        + '; rmdir "$OUT/port"'
    )
    checks = [meets.format("a", "b"), meets.format("b", "a"), port.format("c"), port.format("d")]
    status = repo.run({"a": "touch a"}, checks=checks, max_parallel=4, timeout_seconds=30)
    assert [(one.command, one.passed) for one in status.checks] == [(check, True) for check in checks]
    assert repo.types().count("job_started") == 5
    assert sum("passed alone" in text for one in status.checks for text in one.warnings) == 1


@pytest.mark.parametrize("guilty", [0, 6, 15])
def test_one_culprit_among_sixteen_is_found_in_three_rounds(repo, guilty):
    status = repo.run({f"s{n}": f"touch {n}" for n in range(16)}, checks=[f"test ! -e {guilty}"], max_parallel=4)
    assert status.checks[0].culprits == [f"s{guilty}"]
    starts = [event.data["beside"] for event in repo.project.events() if event.type == "job_started"]
    assert starts[1:].count(False) == 3


def test_checks_that_fail_only_beside_each_other_blame_no_one_else(repo):
    check = 'mkdir "$OUT/port" || exit 1; sleep 0.1; rmdir "$OUT/port"; test ! -e 5'
    status = repo.run({f"s{n}": f"touch {n}" for n in range(8)}, checks=[check], max_parallel=4)
    assert (status.checks[0].culprits, status.checks[0].failed_on_base) == (["s5"], False)


def test_a_tree_that_passes_against_anothers_server_clears_no_one(repo):
    # Beside others, each tree answers as if s5 were the culprit.
    crowd = 'touch "$OUT/crowd/$$"; sleep 0.3; n=$(ls "$OUT/crowd" | wc -l); sleep 0.2; rm "$OUT/crowd/$$"'
    check = f'mkdir -p "$OUT/crowd"; {crowd}; if test $n -gt 1; then test ! -e 5; else test ! -e 1; fi'
    status = repo.run({f"s{n}": f"touch {n}" for n in range(8)}, checks=[check], max_parallel=4)
    assert status.checks[0].culprits == ["s1"]
