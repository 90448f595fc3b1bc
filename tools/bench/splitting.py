"""Publishing a split, by its size. The forge is the tests' stand-in for GitHub, with real git behind it."""

import json
import os
import subprocess
from functools import partial

from tests.forges.github import FakeGitHub
from tests.support import Repo
from tools.bench.harness import EVENTPLAN, measured

FILES_EACH = 100
PLAN = """
[pull_request]
split = "owner"

[subplans.edit]
run = "find src -type f -exec sed -i s/old/new/ {} +"
"""


def splitting(bench):
    def timed(owners):
        folder = bench.folder()
        files = {f"src/{team}/{n}.py": f"old_{team}_{n} = 1\n" for team in range(owners) for n in range(FILES_EACH)}
        files["CODEOWNERS"] = "".join(f"/src/{team}/ someone{team}@example.com\n" for team in range(owners))
        forge = FakeGitHub(folder / "forge")
        os.environ.update(forge.env)
        with Repo.create(folder / "repo", files | {"eventplan.toml": PLAN}) as repo:
            forge.host(repo)
            # The stand-in reads loose refs, and git would pack them at this size.
            subprocess.run(["git", "-C", forge.side_door("shop"), "config", "receive.autogc", "false"], check=True)
            measured([*EVENTPLAN, "run"], repo.root)
            cost = measured([*EVENTPLAN, "publish"], repo.root)
            status = json.loads(subprocess.check_output([*EVENTPLAN, "status", "--json"], cwd=repo.root))
        assert [one["state"] for one in status["pieces"]] == ["open"] * owners
        forge.stop()
        return cost.scaled(1000 / owners)

    sizes = {"2,000 files, 20 owners:": partial(timed, 20), "20,000 files, 200 owners:": partial(timed, 200)}
    bench.compare("`publish` of a split: time for each piece", bench.take_turns(sizes, min(bench.repeats, 3)), "ms")
