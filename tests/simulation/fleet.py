"""A campaign's real pool and stream, over simulated repositories. Its threads run in turn, so that a seed repeats."""

import json
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from eventplan import Plan
from eventplan.campaign import actions, working
from eventplan.domain import campaigns as facts
from eventplan.domain import events as ev
from eventplan.domain import requests as req
from eventplan.domain.campaigns import Action, CampaignRecorder, CampaignState
from eventplan.domain.spending import Purse, Spent
from eventplan.domain.state import PlanState
from eventplan.domain.upgrades import fact_of
from eventplan.domain.work import Caps
from eventplan.store.runs import Runs
from eventplan.views.campaigns import report_of
from tests.simulation.world import World

_CREATED = facts.CampaignCreated(
    name="c", user="u", plan_file="f", plans={}, pull_request_base=None, given={}, assets=None
)


class KilledError(BaseException):
    pass


class _Thread(SimpleNamespace):
    def start(self):
        self.target(*self.args)


class _Clone(SimpleNamespace):
    root = None
    held = nullcontext

    def ensure(self, *_):
        pass

    def update(self, _):
        return self.forge.main


class _Draft(SimpleNamespace):
    boundaries = None
    dropped = ()

    def request(self, *_):
        return req.Create(self.created, self.definitions, False, self.dropped)


class Fleet:
    """It is the campaign's store too. `meanwhile` is called before each step, and may raise KilledError."""

    def __init__(self, forges, graph, config):
        self.forges = forges
        self.graph = graph
        self.config = config
        self.worlds = {}
        self.log = []
        self.runs = Runs()
        self.meanwhile = lambda: None
        places = [ev.Repository(campaign="c", name=name, url=name) for name in forges]
        added = [(facts.RepositoryAdded(repository=one, plan_id=one.name), one.name) for one in places]
        self._record((_CREATED, None), *added)

    @property
    def campaign(self):
        campaign = CampaignState()
        for event in self.log:
            facts.fold_campaign(campaign, event, fact_of(event), strict=True)
        return campaign

    def tidy(self):
        pass

    def _draft(self, member, *_):
        world = World(self.graph, self.config, self.forges[member.repository.name], member.plan_id)
        world.elsewhere = partial(self._spent_elsewhere, world)
        self.worlds[member.plan_id] = world
        return _Draft(created=world.creation().created, definitions=list(world.definitions))

    def _spent_elsewhere(self, world):
        spent = sum(other.tally.total for other in self.worlds.values() if other is not world)
        return Purse(self.campaign.caps, Spent(spent))

    def _drive(self, _, plan_id, requests, *__):
        world = self.worlds[plan_id]
        try:
            world.request(*requests)
            for _ in range(2000):
                if world.run:
                    self.meanwhile()
                    # It may also die with a step done and not recorded.
                    world.advance(before_commit=self.meanwhile)
            assert world.run is None, "it never ends"
        finally:
            world.crash()
        if world.outcome:
            raise world.outcome
        return world.plan

    def _pursue(self, _, plan_id, request, *__):
        return self._drive(self, plan_id, [request])

    def _record(self, *about):
        recorder = CampaignRecorder("c", self.campaign)
        for fact, name in about:
            recorder.emit(fact, name)
        self.commit(recorder.take())

    def do(self, action, aim=None):
        goal = aim and ev.Goal(aim=aim)
        campaign = self.campaign
        members = campaign.members.values()
        due = [one for one in members if working.is_concerned(one, report_of(self, one, False), action, goal)]
        shared = SimpleNamespace(
            template=SimpleNamespace(plan=Plan(**self.config), draft=self._draft),
            workers=None,
            places=None,
            folder_renames=bool,
            conversions=str,
            max_parallel=1,
            dry_run=False,
            is_ours=True,
            answers=campaign.answers,
            commons=SimpleNamespace(close=bool),
        )
        with (
            patch.object(working, "threading", SimpleNamespace(Thread=_Thread)),
            patch.object(actions, "loop", SimpleNamespace(drive=self._drive, pursue=self._pursue)),
            patch.object(actions, "Clone", lambda repository, *_: _Clone(forge=self.forges[repository.name])),
        ):
            working.Work(self, campaign, action, goal, shared).do(due)

    def fork(self, graph):
        self.graph = graph
        going = [name for name, one in self.reports().items() if one.state not in ("merged", "closed")]
        forked = [(facts.RepositoryForked(plan_id=f"{name}-{len(self.log)}"), name) for name in going]
        self._record((facts.CampaignRevised(created=_CREATED), None), *forked)
        self.do(Action.FORK)

    def tell(self, cap, question, answer):
        capped = facts.CampaignCapped(caps=Caps(cost=cap), user="u")
        self._record(
            (capped, None), (facts.CampaignAnswered(reply=ev.Reply(question=question, answer=answer, user="u")), None)
        )

    def drop(self, name):
        self._record((facts.RepositorySkipped(reason="dropped"), name))

    def reports(self):
        return {name: report_of(self, member, False) for name, member in self.campaign.members.items()}

    # As a store

    def commit(self, batch):
        self.meanwhile()
        self.log += [replace(event, data=json.loads(text)) for event, text in batch]

    def load(self, plan_id):
        return self.worlds[plan_id].plan if plan_id in self.worlds else PlanState()

    def last_version(self, plan_id):
        return len(self.worlds[plan_id].log) if plan_id in self.worlds else 0

    has = last_version
    trees = None
    shares = SimpleNamespace(lacks_files=lambda _: False)

    def used_from(self, _):
        return self

    def is_live(self, _):
        return False

    def take_cancel_requests(self, _):
        return []

    def live_folder(self, _):
        return None
