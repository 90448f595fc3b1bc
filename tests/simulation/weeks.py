"""Weeks in a campaign's life: people act, the forge fails, the runner dies, and cron runs `sync`."""

import random
from contextlib import suppress

from eventplan.domain.campaigns import Action
from eventplan.domain.effects import PauseError
from eventplan.domain.errors import PlanError
from eventplan.domain.events import Aim
from tests.simulation.files import TREES
from tests.simulation.fleet import Fleet, KilledError
from tests.simulation.forge import ACTS, MERGED, Forge
from tests.simulation.history import check_history

DAYS = 21


class Weeks:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.max_open = chance.choice([None, 2])
        pull_request = {"auto_merge": chance.random() < 0.8, "repair_on": ["ci", "review"], "max_open": self.max_open}
        config = {"mode": "dependency_ordered", "checks": ["good"], "repair": {"run": "mend", "rounds": 2}}
        self.forges = {name: Forge(chance.random() < 0.8, chance.random() < 0.3) for name in "abcd"}
        graph = [(set(), {"run": "own"}), ({0}, {"run": "x"})]
        if seed % 4 == 0:
            graph.append((set(), {"agent": "curious", "prompt": "own"}))
        self.fleet = Fleet(self.forges, graph, config | {"pull_request": pull_request})

    def live(self):
        fleet = self.fleet
        fleet.tell(3, "Which?", "That.")
        fleet.do(Action.RUN)
        fleet.tell(1000, "Which?", "That.")
        fleet.do(Action.RESUME)
        assert {report.state for report in fleet.reports().values()} == {"ready"}
        fleet.meanwhile = self._meanwhile
        # The one command that must be typed again is one that died before it had logged anything.
        while not any(event.data.get("goal") for event in fleet.log):
            with suppress(KilledError):
                fleet.do(Action.PUBLISH, Aim.PUBLISH)
        for _ in range(DAYS):
            with suppress(KilledError):
                self._a_day()
        self._calm_down()
        self._check()
        return [event for one in (fleet, *fleet.worlds.values()) for event in one.log]

    def _someone_acts(self):
        self.chance.choice(list(self.forges.values())).act(self.chance.choice(ACTS))

    def _meanwhile(self):
        luck = self.chance.random()
        if luck < 0.003:
            raise KilledError
        if luck < 0.01:
            self._someone_acts()
        elif luck < 0.02:
            trouble = self.chance.choice([PlanError("the forge is down"), "lost", PauseError(3600)])
            self.chance.choice(list(self.forges.values())).troubles += [trouble] * self.chance.randint(1, 3)

    def _a_day(self):
        for _ in range(self.chance.randint(0, 4)):
            self._someone_acts()
        luck = self.chance.random()
        if luck < 0.03:
            self.fleet.fork([*self.fleet.graph, (set(), {"run": "own"})])
        elif luck < 0.04:
            self.fleet.drop("d")
        elif luck < 0.1:
            self.fleet.do(Action.MERGE, Aim.MERGE)
        self.fleet.do(Action.SYNC, Aim.SYNC)

    def _calm_down(self):
        fleet = self.fleet
        fleet.meanwhile = bool
        for _ in range(12):
            for forge in self.forges.values():
                forge.troubles.clear()
                forge.ci.setdefault(forge.branch, "green")
            before = self._events()
            fleet.do(Action.SYNC, Aim.SYNC)
            if self._events() == before:
                return
        raise AssertionError("it never comes to rest")

    def _events(self):
        return sum(len(one.log) for one in (self.fleet, *self.fleet.worlds.values()))

    def _check(self):
        for world in self.fleet.worlds.values():
            check_history(world.log)
        reports = self.fleet.reports()
        for name, report in reports.items():
            forge = self.forges[name]
            assert len(forge.pulls) <= 1, "there is a second pull request"
            assert report.state != "queued" or not forge.pulls, name
            if forge.open:
                assert report.whose_move in ("you", "reviewer"), (name, report)
            elif forge.pulls:
                assert report.state == forge.pulls[0].state, (name, report)
            if forge.pulls and forge.pulls[0].state is MERGED:
                merged = forge.tree(forge.pulls[0].merged_as)
                assert all(TREES.file(merged, path) for path in forge.theirs), "someone's change was lost"
        # None is forgotten.
        is_full = self.max_open and sum(bool(self.forges[name].open) for name in reports) >= self.max_open
        assert is_full or all(report.url or report.error for report in reports.values()), reports
