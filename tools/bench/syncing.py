"""An idle `sync` of a campaign on a real Gitea, beside the same requests from a bare loop."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from tests.forges.gitea import Gitea, Server, fetch
from tools.bench.harness import EVENTPLAN, measured
from tools.bench.real import plan_file
from tools.bench.sandboxes import generated, git

COUNT = 200
PARALLEL = 4
# A campaign has as many again at the forge as it has attempts running.
LOOP = f"""
import json, os, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
headers = {{"Authorization": "token " + os.environ["GITEA_TOKEN"]}}
def ask(url):
    try:
        urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read()
    except urllib.error.HTTPError:
        pass
with ThreadPoolExecutor({2 * PARALLEL}) as threads:
    list(threads.map(ask, json.load(open(sys.argv[1]))))
"""


def sync(bench):
    sample, folder = generated(bench, 10, flat=True), bench.folder()
    with ExitStack() as stack:
        stack.callback((server := Server(fetch(), bench.folder())).stop)
        # Both go through this front, which notes the requests.
        stack.callback((forge := Gitea(server)).stop)
        os.environ.update(forge.env)

        def host(name):
            forge.create(name)
            git(sample, "push", "-q", forge.side_door(name), "main")

        with ThreadPoolExecutor(3) as threads:
            list(threads.map(host, [f"r{number}" for number in range(COUNT)]))
        plan = plan_file(bench, {"edit": "sed -i s/VALUE/WORTH/ f1.py"}, max_parallel=PARALLEL)
        for words in (["run", plan, "--org", forge.owner], ["publish"], ["sync"], ["sync"]):
            forge.requests.clear()
            command = [*EVENTPLAN, "campaign", *words, "--json"]
            done = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
        assert json.loads(done)["counts"] == {"published": COUNT}
        assert forge.writes() == []
        (folder / "requests").write_text(json.dumps([forge.url + path for _, path in forge.requests]))
        commands = {
            f"a bare loop of its {len(forge.requests)} requests": [sys.executable, "-c", LOOP, "requests"],
            "eventplan": [*EVENTPLAN, "campaign", "sync"],
        }
        samples = bench.take_turns({name: partial(measured, command, folder) for name, command in commands.items()})
    for name in forge.env:
        del os.environ[name]
    bench.compare(f"`sync` of {COUNT} open pull requests on Gitea, with nothing new", samples, "s")
