"""A plan or a campaign as one file, without what only the user's checkout has."""

import logging
from pathlib import Path

from eventplan.domain.candidates import display_path
from eventplan.domain.errors import PlanError
from eventplan.domain.state import PlanState
from eventplan.domain.wording import count
from eventplan.store.archive import write_archive
from eventplan.store.campaigns import load_campaign
from eventplan.store.store import Store
from eventplan.views.privacy import Privacy


def export(store: Store, plan_id: str, target: Path, private: bool) -> None:
    plan = store.load_with_files(plan_id)
    if plan.shipment:
        raise PlanError(f"plan {plan_id} is being applied", "export it when that has ended.")
    withheld = set() if private else _to_withhold(store, plan)
    if plan.created.repository:
        withheld.clear()
    write_archive(store, {plan_id: plan.version}, {"plan": plan_id, "head": plan.head}, withheld, target)
    if withheld:
        notice = "Left out %s that only your checkout has. --private puts them in."
        logging.getLogger("eventplan").warning(notice, count(len(withheld), "file"))


def export_campaign(store: Store, campaign_id: str, target: Path, private: bool) -> None:
    if store.is_live(campaign_id):
        raise PlanError(f"campaign {campaign_id} is being worked on", "export it when that has ended.")
    campaign = load_campaign(store, campaign_id)
    plans = [store.load(member.plan_id) for member in campaign.members.values() if store.has(member.plan_id)]
    for plan in plans:
        if not (private or plan.collected):
            _to_withhold(store, plan)  # a clone has nothing private, but a result may hold a secret
    streams = {campaign_id: campaign.version} | {plan.id: plan.version for plan in plans}
    manifest = {"plan": campaign_id, "head": campaign.head, "children": [plan.id for plan in plans]}
    write_archive(store, streams, manifest, set(), target)


def _to_withhold(store: Store, plan: PlanState) -> set[str]:
    """Refuses a plan whose own work could not be passed on without something private."""
    privacy = Privacy(store, plan)
    for path, what in privacy.mixed.items():
        hint = "add --private to export it all the same, with every file that only your checkout has."
        raise PlanError(f"cannot export plan {plan.id}: it wrote {display_path(path)}, which holds {what}", hint)
    return privacy.withheld
