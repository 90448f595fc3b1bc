"""What a campaign's plans have spent between them, whichever processes ran them."""

from eventplan.domain.spending import COST_DIGITS, Purse, Silence, Spent
from eventplan.domain.state import PlanState
from eventplan.domain.work import Caps
from eventplan.store.store import Store

_TOTALS = """SELECT sum(cost), sum(tokens),
    min(CASE WHEN final AND cost IS NULL THEN agent END), min(CASE WHEN final AND tokens IS NULL THEN agent END)
    FROM spending WHERE campaign = ? AND plan_id != ?"""


def campaigns_purse(store: Store, campaign: str, without: str = "") -> Purse:
    """Plans that were dropped from it, or that a fork has replaced, count too."""
    cost, tokens, *silent = store.log.projected(_TOTALS, (campaign, without))[0]
    rows = store.log.projected("SELECT cost, tokens FROM caps WHERE campaign = ?", (campaign,))
    caps = Caps(cost=rows[0][0], tokens=rows[0][1]) if rows else Caps()
    return Purse(caps, Spent(cost and round(cost, COST_DIGITS), tokens), Silence(*silent))


def spent_elsewhere(store: Store, plan: PlanState) -> Purse | None:
    home = plan.created.repository
    return campaigns_purse(store, home.campaign, plan.id) if home else None


def campaigns_objection(store: Store, plan: PlanState) -> str | None:
    home = plan.created.repository
    return campaigns_purse(store, home.campaign).objection() if home else None
