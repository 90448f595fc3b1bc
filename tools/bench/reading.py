"""Reading a store: replay, status, list and following."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil

from tools.bench.harness import EVENTPLAN, Samples, probe, seconds

# Enough for a million events.
PLANS = 1002


def replay(bench):
    large, small = bench.folder(), bench.folder()
    probe("fill", large, PLANS)
    probe("fill", small, 1)
    results = []

    def rate():
        results.append(probe("replay", large, PLANS))
        return results[-1]["rate"]

    samples = bench.take_turns(
        {"eventplan": rate, "bare loop": lambda: probe("bare_replay", large)["rate"]}, min(bench.repeats, 3)
    )
    ratio, tenth = samples["eventplan"].median / samples["bare loop"].median, probe("replay", large, 100)["megabytes"]
    whole = results[-1]["megabytes"]
    result = f"{ratio:.2f}x; {tenth:.0f} MB for 100 plans, {whole:.0f} MB for all"
    work = f"Replaying {results[-1]['events']:,} events of {PLANS:,} plans, chain checked"
    bench.row(work, samples, "/s", result)
    for command in ("status", "list"):
        stores = {"one plan": small, f"{PLANS:,} plans": large}
        timed = {
            name: partial(_millis, [*EVENTPLAN, "--store", store, command], store) for name, store in stores.items()
        }
        bench.compare(f"`{command}` on that store", bench.take_turns(timed, 4 * bench.repeats), "ms")


def _millis(command, cwd):
    return 1000 * seconds(command, cwd)


def startup(bench):
    folder = bench.folder()
    seconds([*EVENTPLAN, "demo", folder])
    commands = {
        "the imports": [sys.executable, "-c", "import sqlite3, subprocess, json, argparse"],
        "status": [*EVENTPLAN, "status"],
    }
    samples = bench.take_turns(
        {name: partial(_millis, command, folder) for name, command in commands.items()}, 4 * bench.repeats
    )
    bench.compare("`eventplan status`, beside Python importing sqlite3, subprocess, json and argparse", samples, "ms")


def follow(bench):
    folder = bench.folder()

    def start(name):
        command = [sys.executable, Path(__file__).with_name("probes.py"), name, folder]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    writer, reader = start("followed"), start("follower")
    time.sleep(0.5)
    before = sum(psutil.Process(reader.pid).cpu_times()[:2])
    time.sleep(20)
    percent = 100 * (sum(psutil.Process(reader.pid).cpu_times()[:2]) - before) / 20
    sent, heard = json.loads(writer.communicate(b"\n")[0]), json.loads(reader.communicate()[0])
    delays = Samples(1000 * max(heard[version] - at, 0) for version, at in sent.items() if version in heard)
    result = f"an idle follower takes {percent:.2f}% of a core"
    bench.row("From a commit to a follower in another process", {"delay": delays}, "ms", result)
