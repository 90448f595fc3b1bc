"""The routes under /api/v1 that act. Each is a call on `Project` or `Campaign`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from eventplan.campaign.calls import Campaign, plans_of_campaigns
from eventplan.domain.candidates import Amending
from eventplan.domain.errors import ValidationError
from eventplan.domain.events import CandidateOpened, Resolving
from eventplan.domain.requests import Amend, Resolve
from eventplan.engine.opening import ProjectStore
from eventplan.frontends.background import in_background
from eventplan.frontends.web.answers import campaign_of, json_answer, plan_of
from eventplan.frontends.web.bodies import read_options
from eventplan.project import Project, plans_of
from eventplan.store.campaigns import load_campaign
from eventplan.store.subscribers import OnEvent
from eventplan.views.campaigns import CampaignStatus, campaign_status
from eventplan.views.page.editing import edit_of, owner_of, resolution_of
from eventplan.views.status import PlanStatus, plan_status

# The fields that each action takes, beside `version`.
_ACTIONS = {
    "cancel": {"subplan"},
    "resume": {"max_cost", "max_tokens"},
    "answer": {"subplan", "text", "approve", "reject"},
    "retry": {"subplan"},
    "resolve": {"rerun", "take", "path", "subplan", "files"},
    "drop": {"subplan", "restore", "rerun"},
    "amend": {"subplan", "command", "prompt", "take", "files", "at", "merged", "rerun"},
    "rebase": {"onto", "rerun"},
    "apply": {"branch", "partial", "no_check", "squash", "update", "signoff"},
    "publish": {"branch", "remote", "draft", "dry_run"},
    "undo": set[str](),
    "sync": {"dry_run"},
    "merge": {"piece", "dry_run"},
    "close": {"piece", "dry_run"},
}
# Beside `repo` and `versions`.
_CAMPAIGN_ACTIONS = {
    "publish": {"draft", "dry_run"},
    "answer": _ACTIONS["answer"],
    "resume": _ACTIONS["resume"],
    "retry": set[str](),
    **{action: {"dry_run"} for action in ("sync", "merge", "close")},
}
_METHODS = {"close": "close_pull_request"}
_RUNNING = ("answer", "resume", "retry", "resolve", "drop", "amend", "rebase")


def _with_files(project: Project, plan_id: str, action: str, options: dict[str, Any], on_event: OnEvent) -> PlanStatus:
    """As with `--edit`, but the editing has been done."""
    from eventplan.engine.launch import carry_on

    if options.keys() & {"command", "prompt", "take", "path"} or (action == "resolve" and options.get("rerun")):
        raise ValidationError(f"choose one way to {action}", "send `files` alone.")
    with plans_of(project).open().using_objects():
        store, plan = plans_of(project).with_files(plan_id, writing=True)
        sub = plan.find(options["subplan"])
        files = options["files"]
        if action == "amend":
            then = store.load(plan_id, options["at"]) if "at" in options else plan
            edit = edit_of(store.trees, then, None if options.get("merged") else then.find(sub.name), files)
            sub = owner_of(store.trees, plan, sub, edit) if options.get("merged") else sub
            first: Amend | Resolve = Amend(sub.name, Amending.EDIT, rerun=options.get("rerun", False), edit=edit)
        else:
            first = Resolve(Resolving.EDIT, edit=(sub.name, resolution_of(store.trees, plan, sub, files)))
        return plan_status(carry_on(store, plan_id, [first], on_event, None))


class Actions:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._acting: set[ProjectStore] = set()

    @contextmanager
    def _closed_with_the_server(self, plans: ProjectStore) -> Iterator[None]:
        self._acting.add(plans)
        try:
            yield
        finally:
            self._acting.discard(plans)

    def interrupt(self) -> None:
        """Stop what runs in the server's process, as Ctrl-C stops a command."""
        if acting := list(self._acting):
            logging.getLogger("eventplan").warning("Stopping what the page began. `eventplan resume` carries it on.")
        for plans in acting:
            plans.runs.stop()

    async def on_plan(self, request: Request) -> Response:
        if (action := request.path_params["what"]) not in _ACTIONS:
            raise HTTPException(404)
        options = await read_options(request, action, {"version", *_ACTIONS[action]})
        if (action in ("drop", "amend") or "files" in options) and "subplan" not in options:
            raise ValidationError(f"{action} needs `subplan`")
        if action != "drop" and isinstance(options.get("subplan"), list):
            raise ValidationError(f"{action} takes one `subplan`", "send its name, and no list.")
        if action == "resolve" and "subplan" in options and "files" not in options:
            raise ValidationError("resolve takes `subplan` only with `files`")
        if options.keys() & {"at", "merged"} and "files" not in options:
            raise ValidationError("`at` and `merged` are for `files`")
        return await run_in_threadpool(self._on_plan, request, action, options)

    def _on_plan(self, request: Request, action: str, options: dict[str, Any]) -> Response:
        plan_id = plan_of(self._project, request)[1]
        version = options.pop("version", None)

        def call(**more: OnEvent) -> PlanStatus:
            # Of its own, as what this caller has seen must bind no other.
            with (
                Project(self._project.root, store=self._project.store) as project,
                self._closed_with_the_server(plans_of(project)),
            ):
                if version is not None and action != "cancel":
                    plans_of(project).open().act_only_on({plan_id: version})
                if "files" in options:
                    return _with_files(project, plan_id, action, options, **more)
                status: PlanStatus = getattr(project, _METHODS.get(action, action))(plan_id, **options, **more)
                return status

        if action in _RUNNING:
            # An amendment can still fail, and be refused, after its first events.
            in_background(call, until=CandidateOpened.type if action == "amend" else None)
            return json_answer(self._project.status(plan_id), 202)
        return json_answer(call())

    async def on_campaign(self, request: Request) -> Response:
        if (action := request.path_params["what"]) not in _CAMPAIGN_ACTIONS:
            raise HTTPException(404)
        options = await read_options(request, action, {"repo", "versions", *_CAMPAIGN_ACTIONS[action]})
        if isinstance(options.get("subplan"), list):
            raise ValidationError(f"{action} takes one `subplan`", "send its name, and no list.")
        return await run_in_threadpool(self._on_campaign, request, action, options)

    def _on_campaign(self, request: Request, action: str, options: dict[str, Any]) -> Response:
        store, campaign_id = campaign_of(self._project, request)
        campaign = load_campaign(store, campaign_id)
        versions = options.pop("versions", {})
        chosen = {member.plan_id for member in campaign.select(options.get("repo", []))}
        seen: dict[str, int] = {}
        for name, version in versions.items():
            plan_id = campaign.select([name])[0].plan_id
            if plan_id not in chosen:
                raise ValidationError(f'`versions` names "{name}", and `repo` does not', "name it in both, or neither.")
            if seen.setdefault(plan_id, version) != version:
                raise ValidationError(f'`versions` names "{name}" twice', "give it one version.")

        def call(**more: OnEvent) -> CampaignStatus:
            campaigns = Campaign(self._project.root, store=self._project.store)
            with campaigns, self._closed_with_the_server(plans_of_campaigns(campaigns)):
                plans_of_campaigns(campaigns).open().act_only_on(seen)
                status: CampaignStatus = getattr(campaigns, action)(campaign_id, **options, **more)
                return status

        if action not in _RUNNING:
            return json_answer(call())
        in_background(call)
        campaign = load_campaign(store, campaign_id)
        return json_answer(campaign_status(store, campaign, campaign.select([])), 202)
