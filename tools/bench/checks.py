"""Checks: side by side, in the search for a culprit, and on a warm build."""

import json
import os
import subprocess
from datetime import datetime
from functools import partial

from tools.bench.harness import EVENTPLAN, Samples, measured
from tools.bench.real import plan_file
from tools.bench.sandboxes import committed, generated

WAIT = "sleep 3"
# Enough code that building it takes some seconds.
_FUNCTIONS = "".join(
    f'pub fn f{n}() -> String {{ format!("{{:?}}", (0..{n}).map(|x| x * {n}).collect::<Vec<u32>>()) }}\n'
    for n in range(1, 400)
)
_LIBRARY = """/// ```
/// assert_eq!(shop::one(), 3);
/// ```
pub fn one() -> usize { fetched::f1().len() }
#[test]
fn test() { assert_eq!(one(), 3); }
"""


def checks(bench):
    folder = generated(bench, 10)
    plan = plan_file(bench, {"a": "touch new"}, checks=[f"{WAIT} # {number}" for number in range(3)])
    commands = {"one of them": ["sh", "-c", WAIT], "eventplan": [*EVENTPLAN, "run", plan]}
    samples = bench.take_turns({name: partial(measured, command, folder) for name, command in commands.items()})
    bench.compare("A plan with three checks that each wait 3 s", samples, "s")


def culprit(bench):
    folder = generated(bench, 10)
    guilty = iter([10, 1, 15, 6, 12] * bench.repeats)
    searches = Samples()

    def search():
        number = next(guilty)
        plan = plan_file(bench, {f"s{n}": f"touch {n}" for n in range(16)}, checks=[f"{WAIT}; test ! -e {number}"])
        cost = measured([*EVENTPLAN, "run", plan], folder, code=1)
        status = json.loads(subprocess.check_output([*EVENTPLAN, "status", "--json"], cwd=folder))
        assert status["checks"][0]["culprits"] == [f"s{number}"]
        events = map(json.loads, subprocess.check_output([*EVENTPLAN, "events", "--json"], cwd=folder).splitlines())
        times = {event["type"]: datetime.fromisoformat(event["at"]) for event in events}
        searches.append((times["culprits_found"] - times["check_complete"]).total_seconds())
        return cost

    samples = bench.take_turns({"the check, once": partial(measured, ["sh", "-c", WAIT], folder), "eventplan": search})
    bench.compare("Finding one culprit among 16, with a check that waits 3 s", samples | {"eventplan": searches}, "s")
    bench.compare("That whole plan, with the run of the check that first fails", samples, "s")


def _crate(bench, name, source, more=""):
    (folder := bench.folder()).joinpath("src").mkdir()
    (folder / "Cargo.toml").write_text(f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n{more}')
    (folder / "src/lib.rs").write_text(source)
    (folder / ".gitignore").write_text("target/\n")
    (folder / "README.md").write_text("A crate.\n")
    subprocess.run(["cargo", "generate-lockfile", "-q"], cwd=folder, check=True)
    return committed(folder)


def cargo(bench):
    os.environ["CARGO_HOME"] = str(bench.folder())
    fetched = _crate(bench, "fetched", _FUNCTIONS)
    folder = _crate(bench, "shop", _LIBRARY + _FUNCTIONS, f'[dependencies]\nfetched.git = "file://{fetched}"\n')
    edit = {"a": "date +%N >> README.md"}
    plain = plan_file(bench, edit, checks=["cargo test"])
    commands = {
        "a warm `cargo test`": ["cargo", "test"],
        "with no namespace": ["env", "EVENTPLAN_NAMESPACES=0", *EVENTPLAN, "--store", bench.folder(), "run", plain],
        "with clean checks": [*EVENTPLAN, "run", plan_file(bench, edit, checks=["cargo test"], prepare=[])],
    }
    contestants = {name: partial(measured, command, folder) for name, command in commands.items()}
    cold = bench.take_turns(contestants, 1)["a warm `cargo test`"]
    samples = bench.take_turns(contestants)
    by_hand, *ours = (values.median for values in samples.values())
    ratios = "; ".join(f"{value / by_hand:.2f}x" for value in ours)
    work = "A second plan on a Cargo project, which changes no code"
    bench.row(work, {"a cold `cargo test`": cold} | samples, "s", ratios)
    del os.environ["CARGO_HOME"]
