"""How many repositories or pieces were in each state, over time, from the log alone."""

from collections import Counter

from eventplan.domain import events as ev
from eventplan.domain import splits
from eventplan.domain.campaigns import CampaignState, fold_campaign
from eventplan.domain.state import PlanState
from eventplan.store.log import fact_in
from eventplan.store.store import Store

Point = tuple[str, dict[str, int]]
_MOST_POINTS = 300
_OF_PIECES = ev.ResultSplit, ev.ApplyComplete, ev.PullRequestEnded, ev.PullRequestFound, ev.PiecesWithdrawn


def _thinned(points: list[Point]) -> list[Point]:
    step = len(points) // _MOST_POINTS + 1
    return [*points[:-1:step], *points[-1:]]


def of_pieces(store: Store, plan_id: str, at: int) -> list[Point]:
    plan = PlanState()
    points = []
    for event, fact in store.replay(plan_id, plan, at):
        if isinstance(fact, _OF_PIECES):
            pieces = (piece for piece in splits.every_piece(plan.split) if piece.paths)
            points.append((event.at, dict(Counter(splits.state_of(plan.split, one.name).value for one in pieces))))
    return _thinned(points)


def of_repositories(store: Store, campaign_id: str) -> tuple[CampaignState, list[Point]]:
    """As the campaign's own commands saw them."""
    campaign = CampaignState()
    states: dict[str, str] = {}
    counts = Counter[str]()
    points: dict[str, dict[str, int]] = {}
    for event in store.chained(campaign_id, 0, ""):
        fold_campaign(campaign, event, fact_in(event))
        name = event.subplan or ""
        if name in states:
            counts[states.pop(name)] -= 1
        if member := campaign.members.get(name):
            states[name] = member.report.state.value
            counts[states[name]] += 1
        if name:
            points[event.at] = dict(counts)
    return campaign, _thinned(list(points.items()))
