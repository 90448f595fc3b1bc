"""An agent's tools for campaigns. Each is one call on `Campaign`."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from eventplan.campaign.calls import Campaign, plans_of_campaigns
from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import Record
from eventplan.frontends.background import in_background
from eventplan.frontends.mcp.consent import Cap, Consent
from eventplan.frontends.mcp.following import tool_for
from eventplan.frontends.mcp.paging import PAGE_CHARS, page
from eventplan.plan.planfile import Plan
from eventplan.store.campaigns import load_campaign
from eventplan.views.campaigns import CampaignStatus


def _short(status: CampaignStatus, offered: list[str], offset: int = 0) -> Record:
    whole = status.to_json()
    repositories, following = page(whole["repositories"], offset, None)
    failures = [
        one | {"count": len(one["repositories"]), "repositories": one["repositories"][:10]} for one in status.failures
    ]
    return whole | {
        "repositories": repositories,
        "next_offset": following,
        "next_tool": tool_for(status.next, offered),
        "failures": failures[:20],
        "skipped": status.skipped[:50],
    }


def _require_no_wait(wait_seconds: float, what: str) -> None:
    if wait_seconds:
        raise ValidationError(f"`wait_seconds` does nothing for {what}", "leave it out: the answer comes at the end.")


class CampaignTools:
    def __init__(self, campaigns: Campaign, load: Callable[[str | None, str | None], Plan], consent: Consent) -> None:
        self._consent = consent
        self._campaigns = campaigns
        self._load = load
        self.offered: list[str] = []

    def _begun(self, work: Callable[..., CampaignStatus], dry_run: bool, wait_seconds: float) -> Record:
        if dry_run:
            _require_no_wait(wait_seconds, "a dry run")
            return _short(work(dry_run=True), self.offered)
        campaign_id, thread = in_background(work)
        thread.join(min(wait_seconds, 600))
        return self.campaign_status(campaign_id)

    def _require_its_goals_allowed(self, campaign_id: str | None, repo: list[str] | None) -> None:
        if self._consent.apply and self._consent.publish:
            return
        campaign_id = self._campaigns.status(campaign_id).id
        assert campaign_id is not None
        store = plans_of_campaigns(self._campaigns).open()
        for member in load_campaign(store, campaign_id).select(repo or []):
            own = store.load(member.plan_id).goal if store.first_event(member.plan_id) else None
            self._consent.to_carry_on(member.repository.name, [member.wanted, own])

    def campaign_run(
        self,
        path: str | None = None,
        text: str | None = None,
        repo: list[str] | None = None,
        repos: str | None = None,
        org: str | None = None,
        topic: str | None = None,
        match: str | None = None,
        params: dict[str, str] | None = None,
        dry_run: bool = False,
        wait_seconds: float = 0,
    ) -> Record:
        """Run a plan on many repositories: `repo` paths or URLs, a `repos` list file, or a forge's `org`.

        It pushes nothing. Call campaign_status until `live` is false. Each `plan_id` works with the other tools.
        """
        run = partial(self._campaigns.run, self._load(path, text), repo=repo or (), repos=repos, org=org, topic=topic)
        return self._begun(partial(run, match=match, params=params), dry_run, wait_seconds)

    def campaign_status(self, id: str | None = None, repo: list[str] | None = None, offset: int = 0) -> Record:
        """Counts by state, failures by cause, and a page of the repositories."""
        return _short(self._campaigns.status(id, repo=repo or ()), self.offered, offset)

    def campaign_diff(self, id: str | None = None, repo: list[str] | None = None, offset: int = 0) -> Record:
        """A page of the distinct changes, each with its repositories. For the rest of a `cut` patch, call diff."""
        changes = [
            {"count": len(one.repositories), "repositories": one.repositories[:100], "plan_id": one.plan_id}
            | {"patch": one.patch[: PAGE_CHARS // 2], "cut": len(one.patch) > PAGE_CHARS // 2}
            for one in self._campaigns.diff(id, repo=repo or ())
        ]
        return dict(zip(("changes", "next_offset"), page(changes, offset, None), strict=True))

    def campaign_control(
        self,
        action: Literal["retry", "resume", "cancel"],
        id: str | None = None,
        repo: list[str] | None = None,
        max_cost: Cap = None,
        max_tokens: Cap = None,
        wait_seconds: float = 0,
    ) -> Record:
        """Retry the repositories that failed, resume those that were cut short or reached the cap, or cancel."""
        caps = self._consent.caps(max_cost, max_tokens)
        if caps and action != "resume":
            raise ValidationError(f"a cap does nothing for {action}", "give it with resume.")
        if action == "resume":
            self._require_its_goals_allowed(id, repo)
        work = partial(getattr(self._campaigns, action), id, repo=repo or (), **caps)
        if action != "cancel":
            return self._begun(work, False, wait_seconds)
        _require_no_wait(wait_seconds, "cancel")
        return _short(work(), self.offered)

    def campaign_answer(
        self,
        id: str | None = None,
        text: str | None = None,
        repo: list[str] | None = None,
        subplan: str | None = None,
        approve: bool = False,
        reject: str | None = None,
        wait_seconds: float = 0,
    ) -> Record:
        """As answer, once for all the repositories that wait for the same."""
        self._consent.require(approve, "approve")
        self._require_its_goals_allowed(id, repo)
        work = partial(
            self._campaigns.answer, id, text, repo=repo or (), subplan=subplan, approve=approve, reject=reject
        )
        return self._begun(work, False, wait_seconds)

    def campaign_land(
        self,
        action: Literal["publish", "sync", "merge", "close"],
        id: str | None = None,
        repo: list[str] | None = None,
        dry_run: bool = False,
        wait_seconds: float = 0,
    ) -> Record:
        """Open a campaign's pull requests, bring them up to date, merge them, or close them. Default: every `repo`.

        merge takes only those that were checked on their base as it is now, are green, and have no request for changes.
        """
        return self._begun(partial(getattr(self._campaigns, action), id, repo=repo or ()), dry_run, wait_seconds)
