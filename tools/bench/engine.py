"""Functions that do nothing, as durable steps in one process, beside workflow engines."""

import subprocess
import sys
from functools import partial

from tools.bench.harness import probe

PEERS = {"LangGraph": "langgraph", "DBOS": "dbos"}


def peers(bench):
    python = bench.downloads / "peers/bin/python"
    if not (bench.downloads / "peers/ready").exists():
        subprocess.run([sys.executable, "-m", "venv", bench.downloads / "peers"], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "dbos", "langgraph", "langgraph-checkpoint-sqlite"], check=True
        )
        (bench.downloads / "peers/ready").touch()
    last = {}

    def rate(name, shape):
        if name == "eventplan":
            last[name] = probe("steps", shape, 1000, bench.folder())
        else:
            last[name] = probe(PEERS[name], shape, 1000, bench.folder(), python=python, script="peers.py")
        return 1000 / last[name]["seconds"]

    for shape, title in (("chain", "A chain of 1,000"), ("fanout", "A fan-out of 1,000, eight at a time")):
        samples = bench.take_turns({name: partial(rate, name, shape) for name in ("eventplan", *PEERS)})
        ratio = samples["eventplan"].median / max(samples[name].median for name in PEERS)
        result = f"{ratio:.2f}x the fastest peer; {last['eventplan']['commits'] / 1000:.2f} commits a subplan"
        bench.row(title, samples, "/s", result)
        bench.panels.append((f"{title}: subplans a second, more is better", "/s", samples))
    samples = bench.take_turns({"bare SQLite": lambda: 1000 * probe("sync", bench.folder())["seconds"]})
    bench.row("One durable commit, for scale", samples, "µs", ", ".join(f"{n} {last[n]['version']}" for n in PEERS))
