"""Twenty repositories on a real Gitea, each in a situation of its own, and nothing typed but `sync --all`."""

import copy
import os
import signal
import subprocess
from collections import Counter

import pytest

from eventplan import Campaign
from tests import preloading
from tests.forges.shop import BRANCH, REPAIR, Shop
from tests.support import PRELOADED, Repo, edit, make_plan, wait_for

pytestmark = pytest.mark.download

PLAN = make_plan(
    {"a": "sed -i s/line/row/ *.txt"},
    name="Edit",
    checks=["test ! -e bad"],
    repair=REPAIR,
    pull_request={"auto_merge": True, "repair_on": ["ci", "review"]},
)
# Dies after each kind of commit that it has not died after before. One repository at a time, so that no check
# is parked for having been near too many crashes.
MORTAL = """
import os, pathlib
from eventplan.campaign import working
from eventplan.frontends.cli import main
from eventplan.store.log import Log
out = pathlib.Path(os.environ["OUT"])
(out / "pid").write_text(str(os.getpid()))
append = Log.append
def dying(log, batch):
    append(log, batch)
    step = out / f"died-{batch[0][0].type}-{batch[-1][0].type}"
    if not step.exists():
        step.touch()
        os.kill(os.getpid(), 9)
Log.append = dying
working.Work._room = lambda work: 1 - len(work._running)
main()
"""


def push_a_new_file(shop):
    shop.push("main", "echo line > new.txt")


def suggest(shop):
    shop.theirs = shop.push(BRANCH, edit(5, "suggested"))


def update_branch(shop):
    shop.push("main", "touch other")
    shop.forge.update_branch(1, shop.name)
    shop.theirs = shop.head


def request_changes(shop):
    shop.forge.comment(1, "say better", path="a.txt", line=1, name=shop.name)
    shop.forge.review(1, "reject", shop.name)


def retarget(shop):
    tip = shop.forge.tip("main", shop.name)
    shop.colleague.git("push", "-q", shop.forge.side_door(shop.name), f"{tip}:refs/heads/next")
    shop.push("next", "echo line > new.txt")
    shop.forge.edit(1, shop.name, base="next")
    shop.base = "next"


def rename(shop):
    shop.forge.rename(shop.name, "anew")
    shop.name = "anew"
    push_a_new_file(shop)


def move(shop):
    old = shop.forge
    shop.forge = copy.copy(old)
    shop.forge.owner += "-next"
    old.api("POST", "/orgs", username=shop.forge.owner)
    old.api("POST", f"/repos/{old.owner}/{shop.name}/transfer", new_owner=shop.forge.owner)


def require_up_to_date(shop):
    shop.forge.require_up_to_date(shop.name)
    shop.theirs = shop.push("main", "touch other")


def close(shop):
    shop.forge.edit(1, shop.name, state="closed")


# What people do at first; how it ends; and a file that its base then has, with one of its lines.
SITUATIONS = {
    "calm": (bool, "merged", "a.txt", "row 1"),
    "base-moved": (lambda shop: shop.push("main", "touch other"), "merged", "a.txt", "row 1"),
    "result-differs": (push_a_new_file, "merged", "new.txt", "row"),
    "base-broken": (lambda shop: shop.push("main", "touch bad"), "merged", "a.txt", "row 1"),
    "up-to-date": (require_up_to_date, "merged", "a.txt", "row 1"),
    "suggestion": (suggest, "merged", "a.txt", "suggested"),
    "both-moved": (lambda shop: (suggest(shop), push_a_new_file(shop)), "merged", "new.txt", "row"),
    "update-branch": (update_branch, "merged", "a.txt", "row 1"),
    "red": (lambda shop: shop.forge.set_check(shop.head, "failure", shop.name, "say red"), "merged", "said", "say red"),
    "comment": (lambda shop: shop.forge.comment(1, "say hello", name=shop.name), "merged", "said", "say hello"),
    "rejected": (request_changes, "merged", "said", "say better"),
    "outsider": (lambda shop: shop.forge.comment(1, "say evil", "reader", name=shop.name), "merged", "a.txt", "row 1"),
    "needless": (lambda shop: shop.push("main", "echo other > a.txt"), "closed", "a.txt", "other"),
    "closed": (close, "closed", "a.txt", "line 1"),
    "reopened": (close, "merged", "a.txt", "row 1"),
    "retargeted": (retarget, "merged", "new.txt", "row"),
    "by-hand": (lambda shop: shop.forge.merge(1, shop.name), "merged", "a.txt", "row 1"),
    "renamed": (rename, "merged", "new.txt", "row"),
    "moved": (move, "merged", "a.txt", "row 1"),
    "deleted": (lambda shop: shop.forge.delete(shop.name), "closed", None, None),
}
ANSWERED = "red", "comment", "rejected", "needless"


class Cron:
    """Runs `sync --all`. If `killed`, it also dies once at each kind of write that the forge has not yet answered."""

    def __init__(self, home, gitea, out, killed):
        self.kills = 0
        self._home = home
        self._out = out
        self._script = MORTAL if killed else "from eventplan.frontends.cli import main; main()"
        self._written = set()
        if killed:
            gitea.after = self._kill_at_a_new_write

    def _kill_at_a_new_write(self, method, path):
        kind = method, *(part for part in path.split("/") if part.removesuffix(".git") not in SITUATIONS)
        if method == "GET" or "upload-pack" in path or kind in self._written:
            return False
        self._written.add(kind)
        os.kill(int((self._out / "pid").read_text()), signal.SIGKILL)
        return True

    def sync(self):
        python = preloading.python(self._script, PRELOADED, os.environ)
        while True:
            done = subprocess.run([*python, "sync", "--all"], cwd=self._home.root, capture_output=True, text=True)
            assert "Traceback" not in done.stderr, done.stderr
            if done.returncode != -9:
                return done
            self.kills += 1


@pytest.mark.timeout(1200)
def test_each_situation_ends_by_sync_alone(gitea, tmp_path, out, pytestconfig):
    killed = pytestconfig.getoption("thorough")
    shops = {}
    home = Repo.create(tmp_path / "home", {}, git=False)
    for name in SITUATIONS:
        colleague = Repo.create(tmp_path / "repos" / name)
        gitea.host(colleague, name)
        gitea.set_check(gitea.tip("main", name), "success", name)
        shops[name] = shop = Shop(gitea, home, colleague, name)
        shop.base, shop.theirs = "main", None
    with Campaign(home.root) as campaigns:
        campaigns.run(PLAN, org=gitea.owner)
        assert campaigns.publish().counts == {"published": 20}
    for name, (act, *_) in SITUATIONS.items():
        act(shops[name])
    del shops["deleted"]
    gitea.asked()
    judged = {shops["red"].head}
    cron = Cron(home, gitea, out, killed)

    def states():
        repositories = home.json("campaign", "status", code=None)["repositories"]
        return {one["name"].rpartition("/")[2]: one["state"] for one in repositories}

    def all_have_ended():
        now = states()
        still_open = [shops[name] for name in shops if now[name] not in ("merged", "closed")]
        for shop in still_open:
            if (head := shop.head) not in judged:
                judged.add(head)
                shop.forge.set_check(head, "success", shop.name)
        cron.sync()
        return not still_open

    assert cron.sync().returncode == 1, "the broken base is told"
    assert [name for name, state in states().items() if state == "merged"] == ["by-hand"], "CI has not begun"
    shops["base-broken"].push("main", "rm bad")
    gitea.edit(1, "reopened", state="open")
    all_have_ended()
    assert shops["rejected"].states == ["open"]
    gitea.review(1, "approve", "rejected")
    wait_for(all_have_ended, 300)

    assert states() == {name: ending for name, (_, ending, *_) in SITUATIONS.items()}
    for name, shop in shops.items():
        _, ending, path, line = SITUATIONS[name]
        assert (shop.states, line in shop.read(path, shop.base)) == ([ending], True), name
        assert len(shop.forge.said_by_us(1, shop.name)) == (name in ANSWERED), name
        assert shop.theirs is None or shop.holds(shop.theirs), name
    assert "evil" not in (out / "told").read_text()
    pushes = Counter(path.split("/")[2] for _, path in gitea.writes() if path.endswith("receive-pack"))
    assert pushes.keys().isdisjoint(f"{name}.git" for name in ("calm", "base-moved", "suggestion", "update-branch"))
    assert (cron.kills > 10) == killed, cron.kills
    with home:
        assert home.project.verify().ok
