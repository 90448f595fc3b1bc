"""A split change's way into a base that moves, where the checks know of ties between files that no one else does."""

import random
from collections import Counter
from contextlib import suppress

from eventplan.delivery.divider import Divider, narrowed
from eventplan.domain import effects as fx
from eventplan.domain import events as ev
from eventplan.domain import requests as req
from eventplan.domain import splits
from eventplan.domain.candidates import Amending
from eventplan.domain.decide.pieces import ordering
from eventplan.domain.errors import PlanError
from eventplan.domain.ids import EMPTY, JobKind
from eventplan.domain.news import Ended
from eventplan.domain.work import ForgeKind
from eventplan.engine.performing.reuse import leave_landed_files
from eventplan.views.status import plan_status
from tests.simulation.files import TREES, appended, words_in
from tests.simulation.fleet import KilledError
from tests.simulation.forge import MERGED, Forge
from tests.simulation.history import check_history
from tests.simulation.world import World

ACTS = "finish_ci", "finish_ci", "push_to_branch", "comment", "reject", "approve", "update_branch", "close_or_reopen"


class Lane(Forge):
    """One branch of a repository."""

    def __init__(self, whole):
        self.whole = Forge()
        super().__init__(whole.has_ci)
        self.whole = whole
        self.commits = whole.commits

    main = property(lambda self: self.whole.main, lambda self, commit: setattr(self.whole, "main", commit))
    acts = property(lambda self: self.whole.acts, lambda self, acts: setattr(self.whole, "acts", acts))


class Lanes(Forge):
    def __init__(self, tree, has_ci):
        super().__init__(has_ci)
        self._commit_to_base(tree)
        self.lanes = {}

    def answer(self, question, plan, passed):
        return self.lanes[question.delivery.branch].answer(question, plan, passed)

    def prepare(self, plan, request, fields):
        lane = self.lanes.setdefault(request.branch, Lane(self))
        return lane.prepare(splits.seen_by(plan, request.piece), request, fields)

    def write(self, journal):
        lane = self.lanes[journal.branch]
        lane.troubles = self.troubles
        return lane.write(journal)


class SplitWorld(World):
    """Its subplans append a word to files, so one that ran twice on a file would show."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        folders = [f"d{number}" for number in range(chance.randint(2, 9))]
        self.paths = [f"{folder}/{name}" for folder in folders for name in "abc"[: chance.randint(1, 3)]]
        # Once all the first have changed, the last must have too.
        sizes = [chance.choice([2, 2, 2, 3]) for _ in range(chance.choice([0, 1, 2, 4, 8]))]
        self.ties = [chance.sample(self.paths, size) for size in sizes if size <= len(self.paths)]
        self.writers = {path: f"s{chance.randrange(3)}" for path in self.paths}
        owners = "".join(f"/{folder}/ @team{chance.randrange(7)}\n" for folder in folders[1:])
        files = {path: TREES.blob(b"old\n") for path in self.paths} | {"CODEOWNERS": TREES.blob(owners.encode())}
        self.wanted = {
            "split": chance.choice(["owner", "owner", "folder", "subplan"]),
            "max_files": chance.choice([None, None, 1, 2]),
            "max_open": chance.choice([None, 1, 3]),
            "auto_merge": True,
            "repair_on": ["review"],
        }
        config = {"mode": "parallel", "checks": ["good"], "repair": {"run": "mend"}, "pull_request": self.wanted}
        graph = [(set(), {"run": "edit"}), (set(), {"run": "once"}), (set(), {"agent": "paid", "prompt": "edit"})]
        super().__init__(graph, config, Lanes(TREES.write(EMPTY, files), chance.random() < 0.5))
        self.amended = Counter()
        self.checked = set()

    def is_broken(self, tree):
        self.checked.add(tree)
        files = words_in(tree)
        changed = {path for path in self.paths if self.writers[path] in files[path]}
        return any(changed.issuperset(first) and last not in changed for *first, last in self.ties)

    def end(self, key, error=None, lost=False):
        job = self.running[key]
        if key.kind is JobKind.REPAIR:
            return Ended(key, tree=appended(self.running.pop(key).tree, f"answer{len(self.log)}", "user"))
        if not key.is_attempt:
            return super().end(key, error, lost)
        tree = self.running.pop(key).tree
        for path in [path for path, name in self.writers.items() if name == key.subplan]:
            if job.spec.run == "once" and key.subplan in words_in(job.tree)[path]:
                self.running[key] = job
                return super().end(key, "CommandError: it is there already")
            tree = appended(tree, path, key.subplan)
        leave_landed_files(TREES, self.plan, job.tree, ended := Ended(key, tree=tree))
        return ended

    def _perform(self, question):
        match question:
            case fx.Divide():
                pieces = Divider(TREES, self.plan).divide(ForgeKind.GITHUB)
                assert sorted(path for one in pieces for path in one.paths) == sorted(self._change())
                return pieces
            case fx.Compose(pieces):
                return Divider(TREES, self.plan).compose(pieces)
            case fx.Narrow(names):
                return narrowed(TREES, self.plan, names)
        return super()._perform(question)

    def _require_a_driver(self, revision):
        pass

    def _change(self):
        return TREES.diff(self.plan.base, self.plan.tree)

    def _do(self, *requests, meanwhile=bool):
        try:
            self.request(*requests)
            for _ in range(20_000):
                if self.run is None:
                    break
                meanwhile()
                self.advance(self.chance.choice, before_commit=meanwhile)
            assert self.run is None, "it never ends"
        finally:
            self.crash()
            self._check()

    def _pursue(self, aim, meanwhile=bool, **more):
        self._do(req.Pursue(ev.Goal(aim=aim, **more)), meanwhile=meanwhile)

    def _check(self):
        forge = self.forge
        assert not self.is_broken(forge.tree(forge.main)), "the base fails its checks"
        assert all(len(lane.pulls) <= 1 for lane in forge.lanes.values()), "a piece has two pull requests"
        if self.plan.is_divided:
            paths = [path for piece in self.plan.split.pieces.values() for path in piece.paths]
            assert sorted(paths) == sorted(self._change()), "the pieces do not add up to the result"

    def _meanwhile(self):
        luck = self.chance.random()
        if luck < 0.002:
            raise KilledError
        if luck < 0.004:
            self.forge.troubles.append(self.chance.choice([PlanError("the forge is down"), "lost"]))
        elif luck < 0.008:
            self.forge.act("push_to_base")

    def _a_day(self):
        chance = self.chance
        for _ in range(chance.randint(0, 3)):
            if lanes := [lane for lane in self.forge.lanes.values() if lane.pulls]:
                chance.choice(lanes).act(chance.choice(ACTS))
        luck = chance.random()
        names = list(self.plan.split.pieces)
        if luck < 0.3:
            self.forge.act("push_to_base")
        elif luck < 0.4:
            self._amend()
        elif luck < 0.6 and names:
            self._pursue(ev.Aim.MERGE, self._meanwhile, piece=chance.choice(names))
        elif luck < 0.63 and names:
            self._pursue(ev.Aim.CLOSE, piece=chance.choice(names))
        self._pursue(ev.Aim.SYNC, self._meanwhile)

    def _amend(self):
        """Of a file whose pull request is open, and so has a way into the base."""
        pieces = splits.having(self.plan.split, splits.PieceState.OPEN)
        paths = [path for piece in pieces for path in piece.paths if path in self.writers]
        if paths and self.plan.has_passed and not splits.unlanded(self.plan.split):
            path = self.chance.choice(paths)
            self._do(req.Amend(self.writers[path], Amending.COMMAND, path), req.CarryOn())
            self.amended[path] += self.outcome is None

    def live(self):
        self._do(self.creation(), req.CarryOn())
        assert self.plan.has_passed
        self.checked.clear()
        self._pursue(ev.Aim.PUBLISH)
        assert self.outcome is None
        assert len(self.checked) <= ordering.TREES_PER_PIECE * len(self.paths) + ordering.SPARE_TREES
        assert sum(bool(lane.open) for lane in self.forge.lanes.values()) <= (self.wanted["max_open"] or 99)
        if not self.ties:
            assert all(not piece.needs and len(piece.keys) == 1 for piece in self.plan.split.pieces.values())
        for _ in range(self.chance.randint(0, 8)):
            with suppress(KilledError):
                self._a_day()
        self._calm_down()
        self._check_the_end()
        check_history(self.log)
        return self.log

    def _calm_down(self):
        for _ in range(100):
            self.forge.troubles.clear()
            for lane in self.forge.lanes.values():
                lane.act("finish_ci")
                lane.act("approve")
            before = len(self.log)
            self._pursue(ev.Aim.SYNC)
            assert self.outcome is None, self.outcome
            if len(self.log) == before:
                return
        raise AssertionError("it never comes to rest")

    def _check_the_end(self):
        status = plan_status(self.plan)
        files = words_in(self.forge.tree(self.forge.main))
        stuck = [one for one in status.pieces if one.state != "merged"]
        is_full = sum(one.state == "open" and not one.needs for one in stuck) >= (self.wanted["max_open"] or 99)
        for one in stuck:
            needs_a_person = any("its repair" in text for other in stuck for text in other.waiting_for)
            is_held_up = one.state == "closed" or one.blocked_by or needs_a_person
            assert is_held_up or (is_full and one.state == "waiting"), one
        left = {path for one in stuck for path in one.paths}
        for path in set(self.paths) - left:
            assert files[path] == ["old", self.writers[path], *["user"] * self.amended[path]], path
        for lane in self.forge.lanes.values():
            if lane.pulls and lane.pulls[0].state is MERGED:
                assert set(lane.theirs) <= files.keys() | left, "someone's change was lost"
