"""A Dask scheduler and workers as separate processes on loopback, each in its own folder."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import distributed

from tests.support import wait_for


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        file = folder / "scheduler.json"
        self._start("scheduler", "scheduler", "--port=0", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}")

        def address():
            with suppress(OSError, ValueError):
                return json.loads(file.read_text())["address"]

        self.address = wait_for(address)
        self.url = self.address.replace("tcp://", "dask://")
        self.client = distributed.Client(self.address, set_as_default=False)

    def _start(self, name, *arguments, env=None):
        (self.folder / name).mkdir(parents=True)
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        # A worker inherits nothing of the runner's but what it needs in order to start.
        env = {"PATH": os.environ["PATH"], "OUT": os.environ.get("OUT", ""), **(env or {})}
        env["EVENTPLAN_CACHE"] = str(self.folder / "cache")
        with (self.folder / name / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, cwd=self.folder / name, env=env, stdout=log, stderr=log)

    def add_workers(self, *names, slots=2, options=(), env=None):
        count = len(self.client.nthreads())
        for name in names:
            own = [f"--name={name}", f"--local-directory={self.folder / name}", f"--nthreads={slots}", "--no-nanny"]
            own.append("--dashboard-address=127.0.0.1:0")
            self._start(name, "worker", self.address, *own, *options, env={"WORKER": name, **(env or {})})
        self.client.wait_for_workers(count + len(names), timeout=120)

    def object_bytes(self):
        """The size of the workers' caches of trees."""
        return sum(path.stat().st_size for path in self.folder.glob("*/**/eventplan/trees/objects/*/*"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self.processes.values():
            process.kill()
            process.wait()
