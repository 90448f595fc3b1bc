"""Measure eventplan beside its peers and baselines, in one run, and print a Markdown table.

    python tools/benchmark.py [SUITE ...] [--repeats N] [--chart FILE]

It needs the [test] extra, and downloads the peers and Django's source into the work folder.
"""

import argparse
import os
import platform
import sqlite3
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tools.bench import (
    borrowing,
    campaigns,
    checks,
    cluster,
    engine,
    page,
    reading,
    real,
    sandboxes,
    sharing,
    splitting,
    syncing,
)
from tools.bench.harness import Bench, draw_chart

SUITES = {
    "checks": checks.checks,
    "culprit": checks.culprit,
    "cargo": checks.cargo,
    "codemods": real.codemods,
    "chain": real.chain,
    "worktrees": sandboxes.worktrees,
    "ladder": real.ladder,
    "apply": real.apply,
    "foreach": real.foreach,
    "ignored": real.ignored,
    "borrowing": borrowing.borrowing,
    "campaign": campaigns.campaign,
    "fleet": campaigns.fleet,
    "sync": syncing.sync,
    "splitting": splitting.splitting,
    "sharing": sharing.sharing,
    "page": page.page,
    "peers": engine.peers,
    "replay": reading.replay,
    "startup": reading.startup,
    "follow": reading.follow,
    "overlay": sandboxes.overlay,
    "snapshot": sandboxes.snapshot,
    "dask": cluster.dask,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "eventplan-benchmark"))
    parser.add_argument("--chart", type=Path, help="write the comparisons as an SVG file")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, {versions}\n")
    print("| Work | Median (least to most) | Ratio |\n|---|---|---|")
    with Bench(options.work, options.repeats) as bench:
        for name in options.suites or SUITES:
            SUITES[name](bench)
    if options.chart:
        options.chart.write_text(draw_chart(bench.panels))


if __name__ == "__main__":
    main()
