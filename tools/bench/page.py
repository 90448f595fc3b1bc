"""How long the page takes to become usable, for large things beside a plan of four subplans."""

import shutil
import subprocess
import time
from contextlib import ExitStack
from functools import partial

from playwright.sync_api import sync_playwright

from tools.bench.harness import EVENTPLAN
from tools.bench.real import plan_file
from tools.bench.sandboxes import generated

# Functions, as the page cannot tell them from commands, and 10,000 of them take seconds.
_MANY = """from eventplan import EventLog, Project, SubplanConfig, SubplanExecutionService, SubplanOutput, SubplanStatus
with EventLog(Project().store) as log:
    service = SubplanExecutionService(SubplanConfig(), lambda status: SubplanOutput(), log=log)
    service.execute_all([SubplanStatus(f"s{n}") for n in range(10_000)], None, {})
"""


def _projects(bench):
    """Each with what shows once it can be used."""
    four, wide, many, home = (generated(bench, count, flat=True) for count in (10, 2000, 10, 10))
    sources = bench.folder()
    (home / "list").write_text("".join(f"{shutil.copytree(four, sources / f'r{n}')}\n" for n in range(500)))
    edits = {f"s{n}": f"sed -i s/VALUE/WORTH/ f{n}.py" for n in range(4)}
    for folder, command in {
        four: [*EVENTPLAN, "run", plan_file(bench, edits)],
        wide: [*EVENTPLAN, "run", "-c", "sed -i s/VALUE/WORTH/ *.py"],
        many: [EVENTPLAN[0].removesuffix("eventplan") + "python", "-c", _MANY],
        home: [*EVENTPLAN, "campaign", "run", plan_file(bench, {"edit": edits["s1"]}), "--repos", "list"],
    }.items():
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {
        "four subplans": (four, ".line"),
        "2,000 files": (wide, ".line"),
        "10,000 subplans": (many, "a.row"),
        "500 repositories": (home, ".repository"),
    }


def page(bench):
    projects = _projects(bench)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):

        def opened(folder, sign, again):
            with ExitStack() as stack:
                tab, started = stack.enter_context(browser.new_page()), time.perf_counter()
                server = stack.enter_context(
                    subprocess.Popen([*EVENTPLAN, "serve"], cwd=folder, stdout=subprocess.PIPE)
                )
                stack.callback(server.kill)
                url = server.stdout.readline().decode().strip()
                tab.goto(url)
                tab.wait_for_function("sign => document.querySelector(sign)", arg=sign)
                if again:
                    tab.locator("#chain.verified, .group h3").first.wait_for()
                    tab.goto("about:blank")
                    started = time.perf_counter()
                    tab.goto(url)
                    tab.wait_for_function("sign => document.querySelector(sign)", arg=sign)
                return (time.perf_counter() - started) * 1000

        for title, again in (("From typing `serve` to a usable page", False), ("Opening that page again", True)):
            samples = bench.take_turns({name: partial(opened, *project, again) for name, project in projects.items()})
            small, *large = (values.median for values in samples.values())
            ratios = "; ".join(f"{value / small:.2f}x" for value in large)
            bench.row(title, samples, "ms", ratios)
