"""Taking turns at measuring, and reporting."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from html import escape
from pathlib import Path

EVENTPLAN = [str(Path(sys.executable).with_name("eventplan"))]


class Cost(float):
    """A time, with the peak memory of the largest process."""

    megabytes = 0

    def scaled(self, factor):
        cost = Cost(self * factor)
        cost.megabytes = self.megabytes
        return cost


class Samples(list):
    @property
    def median(self):
        return statistics.median(self)

    def text(self, unit):
        digits = 0 if self.median >= 100 else 1 if self.median >= 10 else 2
        peak = max(getattr(value, "megabytes", 0) for value in self)
        spread = [f"{min(self):,.{digits}f} to {max(self):,.{digits}f}"] * (len(self) > 1) + [f"{peak:.0f} MB"] * bool(
            peak
        )
        return f"{self.median:,.{digits}f} {unit}" + f" ({', '.join(spread)})" * bool(spread)


# A process of its own, as a child's peak starts from the size of the one that forked it.
_MEASURE = """import os, sys, time
started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(status, time.perf_counter() - started, usage.ru_maxrss)"""


def measured(command, cwd, code=0):
    done = subprocess.run([sys.executable, "-S", "-c", _MEASURE, *command], cwd=cwd, capture_output=True, text=True)
    status, elapsed, peak = done.stdout.split()
    assert os.waitstatus_to_exitcode(int(status)) == code, done.stderr[-3000:]
    cost = Cost(elapsed)
    cost.megabytes = int(peak) / (2**20 if sys.platform == "darwin" else 1024)
    return cost


def seconds(command, cwd=None, **options):
    started = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, capture_output=True, **options)
    elapsed = time.perf_counter() - started
    assert done.returncode == 0, done.stdout + done.stderr
    return elapsed


def probe(name, *arguments, python=sys.executable, script="probes.py"):
    """Run one measurement in a process of its own, so that none warms or bloats another."""
    command = [python, Path(__file__).with_name(script), name, *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


class Bench:
    def __init__(self, work, repeats):
        work.mkdir(parents=True, exist_ok=True)
        self.downloads, self.repeats, self.panels = work, repeats, []
        self.scratch = Path(tempfile.mkdtemp(dir=work))
        # Without bytecode on disk, every process would be timed compiling its imports.
        for name in ("EVENTPLAN_STORE", "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(name, None)
        os.environ |= {"EVENTPLAN_CACHE": str(self.scratch / "cache"), "GIT_CONFIG_GLOBAL": os.devnull}
        for role in ("AUTHOR", "COMMITTER"):
            os.environ |= {f"GIT_{role}_NAME": "Benchmark", f"GIT_{role}_EMAIL": "benchmark@localhost"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.scratch)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def set_aside(self, *paths):
        """Deleting thousands of files would slow down whoever is timed next."""
        for path in filter(Path.exists, paths):
            path.rename(self.folder() / "old")

    def take_turns(self, contestants, repeats=None):
        """Measure each in turn, round after round, so that a slow spell of the machine falls on all alike."""
        samples = {name: Samples() for name in contestants}
        for _ in range(repeats or self.repeats):
            for name, measure in contestants.items():
                os.sync()
                samples[name].append(measure())
        return samples

    def row(self, work, samples, unit, result=""):
        figures = "; ".join(f"{name} {values.text(unit)}" for name, values in samples.items())
        print(f"| {work} | {figures} | {result} |", flush=True)

    def compare(self, work, samples, unit):
        """The last contestant's cost, as a multiple of the first's."""
        first, *_, last = samples.values()
        self.row(work, samples, unit, f"{last.median / first.median:.2f}x")


def draw_chart(panels):
    parts, y = [], 8
    for title, unit, samples in panels:
        parts.append(f'<text x="12" y="{y + 18}" font-weight="600">{escape(title)}</text>')
        y += 28
        for name, values in samples.items():
            width = 400 * values.median / max(other.median for other in samples.values())
            colour = "#2a5fd0" if name.startswith("eventplan") else "#a5abb5"
            parts.append(f'<text x="150" y="{y + 13}" text-anchor="end">{escape(name)}</text>')
            parts.append(f'<rect x="160" y="{y}" width="{width:.0f}" height="17" rx="3" fill="{colour}"/>')
            parts.append(f'<text x="{166 + width:.0f}" y="{y + 13}">{values.text(unit).partition(" (")[0]}</text>')
            y += 23
        y += 8
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{y}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
