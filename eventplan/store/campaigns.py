"""Campaigns' streams, which lie in the log beside the plans'."""

from eventplan.domain.campaigns import CampaignState, fold_campaign
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.machines import IllegalMoveError
from eventplan.domain.upgrades import UnknownFactError
from eventplan.store.log import fact_in
from eventplan.store.store import BrokenHistoryError, NewerHistoryError, Store


def no_campaigns() -> PlanError:
    return PlanError("no campaigns yet in this folder", "start one with `eventplan campaign run`.")


def find_campaign(store: Store, prefix: str | None) -> str:
    """The latest for None."""
    if not (known := store.campaigns()):
        raise no_campaigns()
    found = known[:1] if prefix is None else [one for one in known if prefix and one.startswith(prefix.upper())]
    if len(found) != 1:
        why = f'"{prefix}" matches several campaigns' if found else f'no campaign has the id "{prefix}"'
        raise ValidationError(why, f"the latest are {', '.join((found or known)[:5])}.")
    return found[0]


def load_campaign(store: Store, campaign_id: str) -> CampaignState:
    campaign = CampaignState()
    for event in store.chained(campaign_id, 0, ""):
        try:
            fold_campaign(campaign, event, fact_in(event))
        except UnknownFactError as error:
            raise NewerHistoryError(event, error) from None
        except (IllegalMoveError, LookupError) as error:
            raise BrokenHistoryError(event, error) from None
    return campaign
