"""Every `campaign` command is one method here. The engine is imported only by those that drive plans."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from eventplan.domain.campaigns import (
    Action,
    CampaignAnswered,
    CampaignCapped,
    CampaignRecorder,
    CampaignRevised,
    CampaignState,
    Member,
    RepositoryAdded,
    RepositoryForked,
    RepositorySkipped,
    RepositoryState,
)
from eventplan.domain.errors import ValidationError
from eventplan.domain.events import Aim, Fact, Goal, Reply, Repository
from eventplan.domain.requests import Respond, SetCaps
from eventplan.domain.secrets import AN_ANSWER
from eventplan.domain.steps import publishing
from eventplan.domain.wording import some
from eventplan.domain.work import Caps
from eventplan.engine.opening import ProjectStore
from eventplan.sharing.settings import TeamFinder
from eventplan.store.campaigns import find_campaign, load_campaign, no_campaigns
from eventplan.store.location import find_root, find_store
from eventplan.store.store import Store
from eventplan.store.subscribers import OnEvent, subscribed
from eventplan.views.campaigns import (
    CampaignStatus,
    Change,
    RepositoryStatus,
    campaign_status,
    distinct_changes,
    report_of,
)

if TYPE_CHECKING:
    from eventplan.campaign.finding import Found
    from eventplan.plan.planfile import Plan

StrPath = str | os.PathLike[str]
Names = StrPath | Sequence[StrPath]
# Each with the repository that it is about.
Facts = list[tuple[Fact, str | None]]


def _listed(names: Names) -> list[str]:
    """Only the default, (), stands for every repository. A list that came out empty must not."""
    listed = [os.fspath(names)] if isinstance(names, str | os.PathLike) else [os.fspath(name) for name in names]
    if "" in listed or (not listed and names != ()):
        raise ValidationError("`repo` is empty", "name a repository, or leave it out.")
    return listed


def _require_filled(**given: object) -> None:
    for name, value in given.items():
        if value == "":
            raise ValidationError(f"`{name}` is empty", "give it a value, or leave it out.")


class Campaign:
    """The campaigns in a folder's store. A `campaign_id` may be a unique prefix, or None for the latest, and `repo`
    keeps a call to some repositories. A call returns the status of those, also when some of them failed.
    """

    def __init__(self, path: StrPath = ".", *, store: StrPath | None = None) -> None:
        _require_filled(store=store)
        self.root = find_root(path)
        self.store = find_store(self.root, store)
        self._plans = ProjectStore(self.root, self.store, TeamFinder(self.root))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._plans.close()

    def _find(self, campaign_id: str | None, files: bool = False) -> tuple[Store, str]:
        if not self._plans.exists():
            raise no_campaigns()
        campaign_id = find_campaign(self._plans.take_in(campaign_id or "", campaigns_only=True), campaign_id)
        return self._plans.with_its_plans(campaign_id, files), campaign_id

    def _beside(self, path: StrPath) -> Path:
        return Path(path) if os.path.exists(path) else self.root / path

    def run(
        self,
        plan: Plan | StrPath = "eventplan.toml",
        *,
        repo: Names = (),
        repos: StrPath | None = None,
        org: str | None = None,
        topic: str | None = None,
        match: str | None = None,
        params: Mapping[str, object] | None = None,
        depth: int = 1,
        forge: str | None = None,
        forge_url: str | None = None,
        dry_run: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> CampaignStatus:
        """Run a plan on repositories that are named, listed in the file `repos`, or in an `org`. Pushes nothing."""
        from eventplan.campaign import finding, template
        from eventplan.engine import clones, launch
        from eventplan.plan.planfile import Plan

        _require_filled(plan=plan, repos=repos, org=org, topic=topic, match=match)
        _require_filled(forge=forge, forge_url=forge_url, workers=workers)
        names = _listed(repo)
        if [bool(names), repos is not None, org is not None].count(True) != 1 or ((topic or match) and org is None):
            hint = "use --repo, --repos FILE or --org NAME. Only --org takes --topic and --match."
            raise ValidationError("say in one way which repositories the campaign is for", hint)
        if not isinstance(repos, str | os.PathLike | None):
            raise ValidationError("`repos` is the path of a file that lists repositories", "pass a list as `repo`.")
        if depth < 0:
            raise ValidationError("--depth cannot be negative", "0 is all of the history.")
        clones.clone_seconds()
        loaded = plan if isinstance(plan, Plan) else Plan.load(self._beside(plan))
        with self._plans.runs.joined(), launch.cluster(workers) as client:
            created, assets = template.describe(loaded, self.root, params or {}, client)
            if org is not None:
                found = finding.of_organisation(org, topic, match, forge, forge_url)
            elif repos is not None:
                found = finding.named(finding.read_list(file := self._beside(repos)), file.parent, forge, forge_url)
            else:
                found = finding.named([(name, None) for name in names], Path(), forge, forge_url)
            skipped = [{"name": name, "reason": reason} for name, reason in found.skipped.items()]
            if dry_run:
                rows = [RepositoryStatus(place.name, "queued") for place in found.places.values()]
                return CampaignStatus(None, created.name, rows, skipped)
            if not found.places:
                raise ValidationError("no repository is left to run on", "--dry-run lists what is found and skipped.")
            store = self._plans.open(create=True)
            with store.using_objects():
                created = replace(created, assets=assets.store(store.trees) if assets.files else None)
                campaign_id = _create(store, created, _caps_of(loaded), found, created.pull_request_base, depth)
            status = self._work(campaign_id, (), Action.RUN, on_event, client)
        clones.sweep_clones()
        return status

    def _work(
        self,
        campaign_id: str | None,
        repo: Names,
        action: Action,
        on_event: OnEvent | None,
        workers: Any = None,
        dry_run: bool = False,
        goal: Goal | None = None,
        first: Respond | SetCaps | None = None,
    ) -> CampaignStatus:
        from eventplan.campaign.actions import Shared
        from eventplan.campaign.template import Template
        from eventplan.campaign.working import Work, is_concerned
        from eventplan.domain.decide.budgets import changed
        from eventplan.engine import launch

        _require_filled(workers=workers)
        store, campaign_id = self._find(campaign_id)
        if store.team and action is Action.PUBLISH and not dry_run:
            store.team.share(store, campaign_id)
        only_looks = dry_run or action is Action.SYNC
        with subscribed(store.log.committed, campaign_id, on_event), store.driving(campaign_id, "campaign", only_looks):
            campaign = load_campaign(store, campaign_id)
            members = campaign.select(_listed(repo))
            template = Template(campaign.created)
            due = [one for one in members if is_concerned(one, report_of(store, one, False), action, goal)]
            response = first if isinstance(first, Respond) else None
            if response:
                due = _to_answer(store, campaign, due, response, is_for_all=not repo)
            elif isinstance(first, SetCaps):
                _record(store, campaign_id, campaign, _capped(campaign.caps, changed(campaign.caps, first)))
            if goal and goal.aim is Aim.PUBLISH:
                _before_publishing(members, due, goal)
            with launch.cluster(workers) as client:
                is_sized = client and "max_parallel" not in template.plan.model_fields_set
                max_parallel = sum(client.nthreads().values()) if is_sized else template.plan.max_parallel
                shared = Shared(template, max_parallel, client, dry_run, is_ours=not store.is_foreign(campaign_id))
                shared.response = response
                shared.answers = campaign.answers
                work = Work(store, campaign, action, goal, shared)
                work.do(due)
        members = [member for member in members if member.repository.name in campaign.members]
        return campaign_status(store, campaign, members, work.reports)

    def status(self, campaign_id: str | None = None, *, repo: Names = ()) -> CampaignStatus:
        """How each repository stands, as last seen. Asks no forge."""
        store, campaign_id = self._find(campaign_id)
        campaign = load_campaign(store, campaign_id)
        return campaign_status(store, campaign, campaign.select(_listed(repo)))

    def diff(self, campaign_id: str | None = None, *, repo: Names = ()) -> list[Change]:
        """Each distinct change once, with the repositories that have it."""
        store, campaign_id = self._find(campaign_id, files=True)
        with store.using_objects():
            return distinct_changes(store, load_campaign(store, campaign_id).select(_listed(repo)))

    def resume(
        self,
        campaign_id: str | None = None,
        *,
        repo: Names = (),
        max_cost: float | None = None,
        max_tokens: float | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> CampaignStatus:
        """Finish a command that was cut short, or go on under a new cap. `math.inf` lifts one."""
        return self._work(campaign_id, repo, Action.RESUME, on_event, workers, first=SetCaps(max_cost, max_tokens))

    def answer(
        self,
        campaign_id: str | None = None,
        text: str | None = None,
        *,
        repo: Names = (),
        subplan: str | None = None,
        approve: bool = False,
        reject: str | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> CampaignStatus:
        """Answer once for all that wait for the same. Without `repo`, those that ask that question later get it too."""
        from eventplan.domain.decide.waiting import response

        _require_filled(campaign_id=campaign_id, repo=repo, subplan=subplan, workers=workers)
        first = response(subplan, text, approve, reject)
        return self._work(campaign_id, repo, Action.ANSWER, on_event, workers, first=first)

    def retry(
        self,
        campaign_id: str | None = None,
        *,
        repo: Names = (),
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> CampaignStatus:
        """Try again what failed or was cancelled, on its base as it is now."""
        return self._work(campaign_id, repo, Action.RETRY, on_event, workers)

    def fork(
        self,
        campaign_id: str | None = None,
        *,
        plan: Plan | StrPath | None = None,
        params: Mapping[str, object] | None = None,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> CampaignStatus:
        """Run a corrected plan wherever the pull request has not ended. Amendments stay, and `sync` pushes."""
        from eventplan.campaign import template
        from eventplan.engine import launch
        from eventplan.engine.loop import new_plan_id
        from eventplan.plan.planfile import Plan

        _require_filled(plan=plan, workers=workers)
        store, campaign_id = self._find(campaign_id)
        before = load_campaign(store, campaign_id).created
        loaded = plan if isinstance(plan, Plan) else Plan.load(self._beside(plan or before.plan_file))
        given = {name: value for name, value in before.given.items() if name in loaded.params}
        with launch.cluster(workers) as client:
            created, assets = template.describe(loaded, self.root, {**given, **(params or {})}, client)
            if created.pull_request_base != before.pull_request_base:
                raise ValidationError("a fork cannot change pull_request.base", "start another campaign.")
            with store.driving(campaign_id, "campaign"):
                campaign = load_campaign(store, campaign_id)
                reports = (report_of(store, member, False) for member in campaign.members.values())
                if not loaded.pull_request.is_split and any(one.pieces and one.whose_move for one in reports):
                    hint = "keep the split, or close the campaign and start another."
                    raise ValidationError("the campaign is published in pieces, and the fork is not split", hint)
                created = replace(created, assets=assets.store(store.trees) if assets.files else None)
                facts: Facts = [(CampaignRevised(created=created), None)]
                # A cap that was raised stays, unless the file now says another.
                facts += _capped(_caps_of(template.Template(before).plan), _caps_of(loaded))
                for name, member in campaign.members.items():
                    if report_of(store, member, False).state not in (RepositoryState.MERGED, RepositoryState.CLOSED):
                        facts.append((RepositoryForked(plan_id=new_plan_id()), name))
                _record(store, campaign_id, campaign, facts)
            return self._work(campaign_id, (), Action.FORK, on_event, client)

    def drop(self, campaign_id: str | None = None, *, repo: Names) -> CampaignStatus:
        """Take repositories out of a campaign. Their plans stay, and so do their pull requests."""
        from eventplan.engine.loop import current_user

        if not (names := _listed(repo)):
            raise ValidationError("no repository is named", "add --repo NAME.")
        store, campaign_id = self._find(campaign_id)
        with store.driving(campaign_id, "campaign"):
            campaign = load_campaign(store, campaign_id)
            members = campaign.select(names)
            dropped = RepositorySkipped(reason="dropped", user=current_user())
            _record(store, campaign_id, campaign, [(dropped, one.repository.name) for one in members])
        for member in members:
            if (report := report_of(store, member, False)).whose_move:
                still_open = "%s is still open. To close it, run `eventplan close %s`."
                logging.getLogger("eventplan").warning(still_open, report.url, member.plan_id)
        return self.status(campaign_id)

    def cancel(self, campaign_id: str | None = None, *, repo: Names = ()) -> CampaignStatus:
        """Stop the repositories that have not finished, whichever process runs them, and wait until they have."""
        store, campaign_id = self._find(campaign_id)
        names = [one.name for one in self.status(campaign_id, repo=repo).repositories]
        if store.is_live(campaign_id):
            if repo:
                for name in names:
                    store.request_cancel(campaign_id, name)
            else:
                store.request_cancel(campaign_id, None)
        while (status := self.status(campaign_id, repo=repo)).live:
            if repo and status.counts.keys().isdisjoint(("queued", "running")):
                return status
            time.sleep(0.1)
        return self._work(campaign_id, repo, Action.CANCEL, None)

    def publish(
        self,
        campaign_id: str | None = None,
        *,
        repo: Names = (),
        draft: bool = False,
        ready: bool = False,
        forge: str | None = None,
        forge_url: str | None = None,
        dry_run: bool = False,
        on_event: OnEvent | None = None,
    ) -> CampaignStatus:
        """Push each result that is ready, and open or update its pull request. With `ready`, none stays a draft."""
        _require_filled(forge=forge, forge_url=forge_url)
        goal = publishing(draft=draft, ready=ready, forge=forge, forge_url=forge_url)
        return self._work(campaign_id, repo, Action.PUBLISH, on_event, None, dry_run, goal)

    def sync(
        self,
        campaign_id: str | None = None,
        *,
        repo: Names = (),
        dry_run: bool = False,
        on_event: OnEvent | None = None,
        workers: object = None,
    ) -> CampaignStatus:
        """Look at each pull request, and take every step that is due."""
        return self._work(campaign_id, repo, Action.SYNC, on_event, workers, dry_run, Goal(aim=Aim.SYNC))

    def merge(
        self,
        campaign_id: str | None = None,
        *,
        repo: Names = (),
        dry_run: bool = False,
        on_event: OnEvent | None = None,
    ) -> CampaignStatus:
        """Merge each pull request that the rule for merging allows: it is open and no draft, was checked on its base
        as it is now, is green, has no request for changes, and needs no administrator.
        """
        return self._work(campaign_id, repo, Action.MERGE, on_event, None, dry_run, Goal(aim=Aim.MERGE))

    def close(
        self,
        campaign_id: str | None = None,
        *,
        repo: Names = (),
        dry_run: bool = False,
        on_event: OnEvent | None = None,
    ) -> CampaignStatus:
        """Close the open pull requests. Leaving a `with` block is what closes the store."""
        return self._work(campaign_id, repo, Action.CLOSE, on_event, None, dry_run, Goal(aim=Aim.CLOSE))


def plans_of_campaigns(campaigns: Campaign) -> ProjectStore:
    """For the front ends."""
    return campaigns._plans  # noqa: SLF001


def _create(store: Store, created: Fact, caps: Caps, found: Found, branch: str | None, depth: int) -> str:
    from eventplan.engine.loop import new_plan_id

    campaign_id = new_plan_id()
    facts: Facts = [(created, None), *_capped(Caps(), caps)]
    for name, url, site in found.places.values():
        forge, forge_url = site or (None, None)
        where = Repository(
            campaign=campaign_id, name=name, url=url, branch=branch, depth=depth, forge=forge, forge_url=forge_url
        )
        facts.append((RepositoryAdded(repository=where, plan_id=new_plan_id()), name))
    facts += [(RepositorySkipped(reason=reason), name) for name, reason in found.skipped.items()]
    _record(store, campaign_id, CampaignState(), facts)
    return campaign_id


def _caps_of(plan: Plan) -> Caps:
    return Caps(cost=plan.max_cost, tokens=plan.max_tokens)


def _capped(old: Caps, new: Caps) -> Facts:
    from eventplan.engine.loop import current_user

    return [] if new == old else [(CampaignCapped(caps=new, user=current_user()), None)]


def _to_answer(
    store: Store, campaign: CampaignState, members: list[Member], response: Respond, is_for_all: bool
) -> list[Member]:
    from eventplan.domain.decide.waiting import addressed
    from eventplan.engine.loop import current_user
    from eventplan.store.secrets import in_the_environment

    waiting = [(member, one) for member in members for one in report_of(store, member, False).waiting]
    answered = set(addressed([one for _, one in waiting], response))
    due = list({member.plan_id: member for member, one in waiting if one in answered}.values())
    in_the_environment(store.load(due[0].plan_id)).keep_out_of_the_log(response, AN_ANSWER)
    if is_for_all and response.text and not response.rejects:
        reply = Reply(question=answered.pop().text, answer=response.text, user=current_user())
        _record(store, campaign.id, campaign, [(CampaignAnswered(reply=reply), None)])
    return due


def _record(store: Store, campaign_id: str, campaign: CampaignState, facts: Facts) -> None:
    from eventplan.engine.loop import wall_time

    recorder = CampaignRecorder(campaign_id, campaign)
    recorder.at = wall_time()
    for fact, about in facts:
        recorder.emit(fact, about)
    store.commit(recorder.take())


def _before_publishing(members: list[Member], due: list[Member], goal: Goal) -> None:
    if due:
        _require_a_forge(due[0].repository, goal)
    opened = [one.repository.name for one in members if one.report.state is RepositoryState.PUBLISHED]
    if goal.draft and opened:
        unchanged = "The pull requests of %s are open already, and are not made drafts."
        logging.getLogger("eventplan").warning(unchanged, some(opened))


def _require_a_forge(repository: Repository, request: Goal) -> None:
    """A missing token is one refusal, and not a failure of each repository."""
    from eventplan.delivery.forges.choosing import Site
    from eventplan.delivery.remote import Address

    given = request.forge or request.forge_url
    kind, url = (request.forge, request.forge_url) if given else (repository.forge, repository.forge_url)
    Site.choose(kind, url, [Address.of(repository.url)]).connect().client.close()
