"""What needs a person, in all plans and campaigns: one card for each thing that can be answered."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from eventplan.domain.campaigns import CampaignState, RepositoryState
from eventplan.domain.errors import StoreError
from eventplan.domain.events import Waiting, WaitKind
from eventplan.domain.ids import Record
from eventplan.domain.pulls import CHANGES_REQUESTED, YOU
from eventplan.domain.spending import Purse
from eventplan.domain.state import PlanState, Stage
from eventplan.domain.subplans import SubplanState
from eventplan.store.campaigns import load_campaign
from eventplan.store.spending import campaigns_purse
from eventplan.store.store import Store, short_hash
from eventplan.views.campaigns import report_of
from eventplan.views.page.conflicts import conflict_files
from eventplan.views.page.view import pulls_of
from eventplan.views.status import plan_status, to_json

_SHOWN_CONFLICTS = 3
_SHOWN_COMMENTS = 5
_OFFERED_SUBPLANS = 500
_KEPT_PLANS = 20_000
_STUCK = "waiting", "conflicted"
_ORDER = "question", "approval", "budget", "conflict", "changes", "ci", "move"


def _cap(purse: Purse) -> Record:
    flags = purse.way_past()
    raised = {flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    caps = {"max_cost": purse.caps.cost, "max_tokens": purse.caps.tokens}
    return {"raised": raised, "cost": purse.spent.cost, "tokens": purse.spent.tokens, **caps}


def _asked(waiting: Waiting) -> Record:
    return {"kind": str(waiting.kind), "subplan": waiting.subplan, "text": waiting.text}


def _kind_of(pull: Record) -> str | None:
    if any(text.startswith(CHANGES_REQUESTED) for text in pull["waiting_for"]):
        return "changes"
    if pull["ci_failing"]:
        return "ci"
    return "move" if pull["whose_move"] == YOU else None


def _of_a_plan(store: Store, plan: PlanState) -> Iterator[Record]:
    """A campaign has its own cards for what its plans ask."""
    if plan.stage is Stage.WAITING and not plan.created.repository:
        for waiting in plan.waiting():
            yield _asked(waiting) | (_cap(plan.purse) if waiting.kind is WaitKind.BUDGET else {})
    status = plan_status(plan, with_subplans=False)
    if plan.stage is Stage.CONFLICTED:
        subs = plan.having(SubplanState.CONFLICTED)[:_SHOWN_CONFLICTS]
        files = {(sub.name, one["path"]): one for sub in subs for one in conflict_files(store.trees, plan, sub)}
        shown = status.conflicts[:_SHOWN_CONFLICTS]
        conflicts = [to_json(one) | files.get((one.subplans[-1], one.path), {}) | {"marked": None} for one in shown]
        names = list(dict.fromkeys(one.subplans[-1] for one in status.conflicts))
        yield {"kind": "conflict", "conflicts": conflicts, "more": len(status.conflicts) - len(shown), "losers": names}
    if plan.stage in (Stage.CONFLICTED, Stage.WAITING):
        return
    writers = [sub for sub in plan.in_merge_order() if sub.changes][:_OFFERED_SUBPLANS]
    amendable = {"subplans": [sub.name for sub in writers], "has_agent": any(sub.spec.agent for sub in writers)}
    for pull in pulls_of(status):
        kind = _kind_of(pull) if pull["state"] == "open" else None
        if kind:
            comments = [one for one in pull["comments"] if not one["answered"]][-_SHOWN_COMMENTS:]
            own = {key: pull[key] for key in ("url", "piece", "waiting_for")}
            yield {"kind": kind, "comments": comments, **own, **amendable}


def _keyed(card: Record) -> Record:
    """Its key changes with what it asks, so that a click never answers something else."""
    asked = [card.get(key) for key in ("plan", "campaign", "kind", "subplan", "text", "url", "conflicts")]
    return card | {"key": short_hash(ascii(asked))}


class Needs:
    """A plan is read again only when it has moved."""

    def __init__(self, store: Store, clones: Path) -> None:
        self._store = store
        self._clones = clones
        self._cards = lru_cache(_KEPT_PLANS)(self._read_cards)
        self._tree = lru_cache(_KEPT_PLANS)(lambda plan_id, version: store.load(plan_id, version).tree)
        self._campaign = lru_cache(64)(lambda campaign_id, _version: load_campaign(store, campaign_id))

    def _read_cards(self, plan_id: str, version: int) -> list[Record]:
        plan = self._store.load(plan_id, version)
        about: Record = {"plan": plan_id, "name": plan.created.name, "version": version}
        about["results"] = {plan_id: plan.tree}
        if home := plan.created.repository:
            about["repositories"] = [home.name]
        return [] if plan.collected else [_keyed(about | card) for card in _of_a_plan(self._store, plan)]

    def _of_plan(self, plan_id: str) -> list[Record]:
        with suppress(StoreError):  # one damaged plan must not hide the others
            if not self._store.is_live(plan_id):
                return self._cards(plan_id, self._store.last_version(plan_id))
        return []

    def _of_campaign(self, campaign: CampaignState) -> Iterator[Record]:
        versions: dict[Waiting, dict[str, int]] = {}
        for name, member in campaign.members.items():
            report = report_of(self._store, member, False)
            if report.whose_move or report.state is RepositoryState.CONFLICTED:
                yield from self._of_plan(member.plan_id)
            for waiting in report.waiting:
                versions.setdefault(waiting, {})[name] = report.version
        if self._store.is_live(campaign.id):
            versions.clear()
        for waiting, seen in versions.items():
            card: Record = {
                "campaign": campaign.id,
                "name": campaign.created.name,
                "repositories": list(seen),
                "versions": seen,
            }
            if waiting.kind is WaitKind.APPROVAL:
                card["results"] = {name: self._tree(campaign.members[name].plan_id, at) for name, at in seen.items()}
            cap = _cap(campaigns_purse(self._store, campaign.id)) if waiting.kind is WaitKind.BUDGET else {}
            yield _keyed(card | _asked(waiting) | cap)

    def cards(self) -> list[Record]:
        store = self._store
        plans = [one for one in store.plans(outside=self._clones) if one.published or one.state in _STUCK]
        cards = [card for one in plans for card in self._of_plan(one.id)]
        for campaign_id in store.campaigns():
            with suppress(StoreError):
                cards += self._of_campaign(self._campaign(campaign_id, store.last_version(campaign_id)))
        return sorted(cards, key=lambda card: _ORDER.index(card["kind"]))
