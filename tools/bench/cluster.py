"""A Dask cluster of separate processes on loopback."""

import time

from eventplan import Plan, Project
from tests.cluster import Cluster
from tools.bench.harness import Samples
from tools.bench.sandboxes import django, generated


def _run(folder, cluster, count, command):
    plan = Plan(subplans={str(number): {"run": command} for number in range(count)})
    with Project(folder) as project:
        started, cpu = time.perf_counter(), time.process_time()
        assert project.run(plan, workers=cluster.client).state == "complete"
        return time.perf_counter() - started, time.process_time() - cpu


def dask(bench):
    small = generated(bench, 70)
    with Cluster(bench.folder()) as cluster:
        cluster.add_workers(*(f"w{number}" for number in range(8)))
        samples = {"ideal": Samples([8.0])} | bench.take_turns(
            {"eventplan": lambda: _run(small, cluster, 64, "sleep 2")[0]}, min(bench.repeats, 3)
        )
        bench.compare("64 subplans that wait 2 s, on 8 Dask workers of 2 slots", samples, "s")
        edit = 'echo "$EVENTPLAN_SUBPLAN" > "$EVENTPLAN_SUBPLAN.txt"'
        costs = {
            "a short attempt": lambda: 1000 * _run(small, cluster, 200, edit)[1] / 200,
            "one that runs 5 s": lambda: 1000 * _run(small, cluster, 16, "sleep 5")[1] / 16,
        }
        bench.row(
            "The runner's CPU time for each attempt on a cluster",
            bench.take_turns(costs, min(bench.repeats, 3)),
            "ms",
            "",
        )
    large, sent = django(bench), {}
    with Cluster(bench.folder()) as cluster:
        cluster.add_workers("only")
        for name, count in (("first plan", 0), ("after 1 edit", 1), ("after 10 more", 10)):
            for path in sorted(large.glob("django/**/*.py"))[count::80][:count]:
                path.write_text(path.read_text() + "# edited\n")
            before = cluster.object_bytes()
            _run(large, cluster, 1, "true")
            sent[name] = Samples([(cluster.object_bytes() - before) / 1000])
    share = sent["after 1 edit"].median / sent["first plan"].median
    bench.row("Objects sent to a worker, for Django", sent, "kB", f"{share:.3%} of the first")
