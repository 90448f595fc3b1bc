"""Single measurements of eventplan, each run in a fresh process. Prints one JSON object."""

import hashlib
import json
import os
import random
import sqlite3
import sys
import time

import psutil

import eventplan


def peak_megabytes():
    # Not ru_maxrss, which on Linux starts from the parent's size at the fork.
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    return psutil.Process().memory_info().rss / 2**20


def _run(shape, count, log, executor=lambda _: eventplan.SubplanOutput()):
    names, draw = [f"s{number}" for number in range(count)], random.Random(1).randrange
    graph = {}
    if shape == "chain":
        graph = {name: [names[number]] for number, name in enumerate(names[1:])}
    elif shape == "random":
        graph = {name: [names[draw(number + 1)] for _ in range(draw(4))] for number, name in enumerate(names[1:])}
    statuses = [eventplan.SubplanStatus(subplan_id=name) for name in names]
    service = eventplan.SubplanExecutionService(eventplan.SubplanConfig(max_parallel=8), executor, log=log)
    started = time.perf_counter()
    assert service.execute_all(statuses, {}, graph).all_succeeded
    return time.perf_counter() - started


def steps(shape, count, folder):
    log, commits = eventplan.EventLog(folder), []
    _run(shape, 10, log)
    log._log.committed.connect(lambda _, events: commits.append(None), weak=False)
    return {"seconds": _run(shape, int(count), log), "commits": len(commits), "megabytes": peak_megabytes()}


def sync(folder):
    db = sqlite3.connect(f"{folder}/bare.db", isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
    started = time.perf_counter()
    for _ in range(1000):
        db.execute("INSERT INTO t VALUES (?)", ("x" * 1000,))
    return {"seconds": time.perf_counter() - started}


def fill(folder, plans):
    with eventplan.EventLog(folder) as log:
        for _ in range(int(plans)):
            _run("random", 248, log)
    return {}


def replay(folder, limit):
    with eventplan.Project(folder, store=folder) as project:
        plans = project.list(limit=int(limit))
        project.replay(plans[0].id)
        started = time.perf_counter()
        events = sum(project.replay(plan.id).version for plan in plans)
    return {"rate": events / (time.perf_counter() - started), "events": events, "megabytes": peak_megabytes()}


def bare_replay(folder):
    started, previous, count = time.perf_counter(), "", 0
    sql = "SELECT plan_id, version, type, subplan, at, cause, data, hash FROM events"
    for plan, version, kind, subplan, at, cause, data, stored in sqlite3.connect(f"{folder}/log.db").execute(sql):
        previous = previous if version > 1 else ""
        text = f"{previous}\0{plan}\0{version}\0{kind}\0{subplan or ''}\0{at}\0{cause or ''}\0{data}"
        previous = hashlib.sha256(text.encode()).hexdigest()
        assert previous == stored
        json.loads(data)
        count += 1
    return {"rate": count / (time.perf_counter() - started)}


def followed(folder):
    """Wait for a line on stdin, then commit at uneven intervals, printing when each commit returned."""
    times, pause = {}, random.Random(1).uniform

    def executor(status):
        if status.subplan_id == "s0":
            print(flush=True)
            sys.stdin.readline()
        time.sleep(pause(0.02, 0.05))
        return eventplan.SubplanOutput()

    log = eventplan.EventLog(folder)
    log._log.committed.connect(lambda _, events: times.update({events[0].version: time.monotonic()}), weak=False)
    _run("chain", 100, log, executor)
    return times


def follower(folder):
    with eventplan.Project(folder, store=folder) as project:
        after = list(project.events())[-1].position
        print(os.getpid(), flush=True)
        return {event.version: time.monotonic() for event in project.events(after=after, follow=True)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
