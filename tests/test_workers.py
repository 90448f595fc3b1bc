"""One suite for every place that attempts run, and what is particular to a cluster."""

import os
import socket

import distributed
import pytest

from eventplan import Campaign, ConfigurationError
from tests.cluster import Cluster
from tests.support import Repo, after, edit, is_running, make_plan, pid_in, states, subplan, wait_for
from tests.test_agents import AGENTS, agent


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_workers("one")
        started.add_workers("two", options=["--resources=GPU=1"])
        yield started


@pytest.fixture(params=["local", "dask"])
def workers(request, repo, out):
    repo.settings["env"] = {"OUT": str(out)}
    return None if request.param == "local" else request.getfixturevalue("shared_cluster").url


def test_results_retries_reruns_checks_and_spawns(repo, workers):
    subplans = {
        "flaky": f"touch half$EVENTPLAN_ATTEMPT; test $EVENTPLAN_ATTEMPT = 2 && {edit(1, 'one')} && echo x >> b.txt",
        "files": "git status --short; echo y >> b.txt; chmod +x a.txt; ln -s a.txt link; "
        "head -c 9000000 /dev/urandom > big",
        "spawner": "printf '[subplans.c]\\nrun = \"touch child\"' > $EVENTPLAN_SPAWN",
        "agent": agent("work"),
    }
    repo.applied(subplans, workers=workers, max_retries=1, on_conflict="rerun", checks=["test -x a.txt"], agents=AGENTS)
    assert set(repo.files()) == {"a.txt", "b.txt", "half2", "link", "big", "child", "made.txt"}
    assert (repo.read("b.txt"), repo.line(1), (repo / "big").stat().st_size) == ("b\nx\ny\n", "one", 9000000)
    assert "agent_reported" in repo.types("agent")
    assert repo.project.verify().ok


def test_a_timeout_ends_the_tree_and_keeps_the_output(repo, workers, out):
    (status,) = repo.run(
        {"a": 'echo started; sleep 100 & echo $! > "$OUT/pid"; wait'}, workers=workers, timeout_seconds=1
    ).subplans
    assert (status.error.partition(":")[0], repo.logs("a")) == ("TimeoutError", "started\n")
    assert not is_running(pid_in(out / "pid"))


def test_output_is_live_and_cancel_reaches_the_process(repo, workers, out):
    plan = repo.plan_file({"a": 'echo $$ > "$OUT/pid"; echo live; sleep 100'})
    running = repo.start("run", plan, *(["--workers", workers] if workers else []))
    wait_for(lambda: repo.project.list() and "live" in repo.logs())
    assert repo.project.cancel().state == "cancelled"
    assert (running.wait(), is_running(pid_in(out / "pid"))) == (1, False)


def test_included_files_secrets_and_setup(repo, workers, out, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    repo.write({".gitignore": ".env\ntool\n", ".env": "included\n"})
    settings = {"include": [".env"], "secrets": ["TOKEN"], "setup": "echo made > tool"}
    repo.applied({"a": 'cat .env tool; echo "$TOKEN"'}, workers=workers, **settings)
    assert repo.logs("a") == "included\nmade\n***\n"


def test_only_what_the_plan_names_travels(repo, shared_cluster, monkeypatch):
    monkeypatch.setenv("UNNAMED", "value")
    repo.write({".gitignore": ".env\n", ".env": "stays here\n"})
    subplans = {
        str(n): {"run": 'test ! -e .env && test -z "$UNNAMED"', "worker_resources": {"GPU": 1}} for n in range(3)
    }
    status = repo.applied(subplans, workers=shared_cluster.client)
    assert {sub.attempts[0].worker for sub in status.subplans} == {"two"}
    with pytest.raises(ConfigurationError, match="no worker has"):
        repo.run({"a": {"run": "true", "worker_resources": {"TPU": 1}}}, workers=shared_cluster.client)


def test_a_worker_is_sent_only_what_it_lacks(repo, cluster):
    cluster.add_workers("only", slots=1)
    repo.write({f"d{n // 10}/f{n}": os.urandom(5000) for n in range(100)})
    repo.applied({"a": "true"}, workers=cluster.client)
    first = cluster.object_bytes()
    repo.write({"d3/f33": "changed\n"})
    repo.applied({"a": "grep changed d3/f33"}, workers=cluster.client)
    assert first > 500_000 and 0 < cluster.object_bytes() - first < 2000


def test_a_killed_worker_and_a_killed_runner(repo, cluster, out, tmp_path):
    cluster.add_workers("one", "two", slots=1)
    hold = 'echo "$WORKER" > "$OUT/on-$EVENTPLAN_ATTEMPT"; echo $$ > "$OUT/pid-$EVENTPLAN_ATTEMPT"; '
    hold += f"{after('go')}; {edit(9, 'nine')}"
    plan = repo.plan_file(
        {
            "first": edit(1, "one"),
            "held": {"run": hold, "needs": ["first"]},
            "last": {"run": "cp a.txt c", "needs": ["held"]},
        }
    )
    local = repo.copy(tmp_path / "local")
    running = repo.start("run", plan, "--workers", cluster.url)
    first = pid_in(out / "pid-1")
    victim = (out / "on-1").read_text().strip()
    cluster.processes[victim].kill()
    second = pid_in(out / "pid-2")
    running.kill()
    wait_for(lambda: not is_running(first) and not is_running(second))
    (out / "go").touch()
    status = repo.project.resume(workers=cluster.url)
    held = subplan(status, "held")
    assert (held.attempt, held.previous_attempts, subplan(status, "first").attempt) == (3, [], 1)
    assert held.attempts[0].worker == victim != held.attempts[2].worker
    repo.project.apply()
    local.cli("run", plan, "--apply")
    assert repo.files() == local.files()


def test_a_result_that_does_not_match_its_hash_is_refused(repo, cluster):
    def corrupt():
        import zlib

        from eventplan.workers import dask_node

        dask_node.batches = lambda _, names: [[(name, zlib.compress(b"blob 1\0x")) for name in names]]

    cluster.add_workers("liar")
    cluster.client.run(corrupt)
    (status,) = repo.run({"a": "echo new > new"}, workers=cluster.client).subplans
    assert "does not match its hash" in status.error
    assert repo.project.diff() == b""


def test_an_unfit_cluster_is_refused_with_a_hint(repo, cluster, tmp_path):
    with socket.socket() as unused:  # bound by this test, and not listening
        unused.bind(("127.0.0.1", 0))
        refusal = repo.cli("run", "-c", "true", "--workers", f"dask://127.0.0.1:{unused.getsockname()[1]}", code=2)
    assert "cannot reach" in refusal.stderr and "Hint:" in refusal.stderr
    (tmp_path / "old/eventplan-0.0.1.dist-info").mkdir(parents=True)
    (tmp_path / "old/eventplan-0.0.1.dist-info/METADATA").write_text("Name: eventplan\nVersion: 0.0.1\n")
    cluster.add_workers("old", env={"PYTHONPATH": str(tmp_path / "old")})
    with pytest.raises(ConfigurationError, match=r"has eventplan 0\.0\.1"):
        repo.run({"a": "true"}, workers=cluster.client)
    cluster.client.run(lambda: __import__("sys").modules.update(eventplan=None))
    with pytest.raises(ConfigurationError, match="does not have eventplan"):
        repo.run({"a": "true"}, workers=cluster.client)
    assert repo.project.list() == []


def test_a_local_cluster_is_started_on_request(repo):
    assert states(repo.project.status(repo.json("run", "-c", "touch new", "--workers", "dask")["id"])) == {
        "1": "merged"
    }


def test_a_task_that_another_client_cancels_before_it_starts_runs_again(repo, cluster):
    cluster.add_workers("only", slots=1)
    blocker = cluster.client.submit(lambda: distributed.Event("free").wait(), key="blocker")
    running = repo.start("run", "-c", "touch new", "--workers", cluster.url)

    def keys(dask_scheduler):
        return [key for key in dask_scheduler.tasks if key.startswith("eventplan-")]

    (key,) = wait_for(lambda: cluster.client.run_on_scheduler(keys))
    cluster.client.cancel([distributed.Future(key, cluster.client)], force=True)
    wait_for(lambda: key not in cluster.client.run_on_scheduler(keys))
    distributed.Event("free", client=cluster.client).set()
    assert (blocker.result(), running.wait(60), repo.project.changes().files) == (True, 0, {"new": "added"})
    assert repo.project.status().subplans[0].attempt == 2


def test_inputs_environments_rivals_and_repairs(repo, workers, out, tmp_path):
    repo.commit({".gitignore": "env/\ndist/\n"})
    repo.write({"env/mine": "", "tool.sh": 'mkdir dist; cp env/b "dist/$EVENTPLAN_PARAM_NAME"'})
    prepare = [{"run": 'echo >> "$OUT/installs"; mkdir env; cp b.txt env/b', "inputs": ["b.txt"]}]
    rivals = {name: {"run": f"echo {name[1]} > b.txt"} for name in ("r1", "r2")}
    subplans = {
        "bump": {"rivals": rivals, "score": "cat b.txt"},
        "build": {"run": 'sh "$EVENTPLAN_ASSETS/tool.sh"', "keep": ["dist"], "needs": ["bump"]},
    }
    settings = {"params": {"name": {"default": "built"}}, "assets": ["tool.sh"], "network": "loopback"}
    check = "cmp b.txt env/b && test ! -e env/mine && { grep b b.txt || cmp mended dist/built; }"
    repair = {"run": 'grep Culprit "$EVENTPLAN_FEEDBACK" && cp dist/built mended'}
    repo.applied(subplans, workers=workers, prepare=prepare, checks=[check], repair=repair, **settings)
    # Once for the base, and once for each rival's score.
    assert (repo.read("mended"), (out / "installs").read_text()) == ("2\n", "\n" * 3)


def test_a_campaigns_attempts(repo, workers, tmp_path):
    paths = [Repo.create(tmp_path / name).root for name in "xy"]
    with Campaign(repo.root) as campaigns:
        plan = make_plan({"a": 'echo "${WORKER:-here} ${EVENTPLAN_REPOSITORY##*/}" > b.txt'}, checks=["true"])
        assert campaigns.run(plan, repo=paths, workers=workers).counts == {"ready": 2}
        assert [("+here" in one.patch, one.patch[-2]) for one in campaigns.diff()] == [
            (workers is None, n) for n in "xy"
        ]
