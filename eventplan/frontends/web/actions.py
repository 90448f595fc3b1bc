"""The routes under /api/v1 that act. Each is a call on `Project` or `Campaign`."""

from typing import Any

import pydantic
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from eventplan.campaign.calls import Campaign, plans_of_campaigns
from eventplan.domain.candidates import Amending
from eventplan.domain.commands import Amend, Resolve
from eventplan.domain.errors import ValidationError
from eventplan.domain.events import CandidateOpened, Resolving
from eventplan.frontends.background import in_background
from eventplan.frontends.web.answers import campaign_of, json_answer, plan_of
from eventplan.project import Project, plans_of
from eventplan.store.campaigns import load_campaign
from eventplan.store.subscribers import OnEvent
from eventplan.views.page.editing import edit_of, resolution_of
from eventplan.views.status import PlanStatus, plan_status

_MAX_BODY_BYTES, _MAX_BODY_BYTES_WITH_FILES = 1 << 16, 8 << 20
# The fields that each action takes, beside `version`.
_ACTIONS = {
    "cancel": {"subplan"},
    "resume": set(),
    "retry": {"subplan"},
    "resolve": {"rerun", "take", "subplan", "files"},
    "drop": {"subplan", "restore", "rerun"},
    "amend": {"subplan", "command", "prompt", "take", "files", "rerun"},
    "rebase": {"onto", "rerun"},
    "apply": {"branch", "partial", "no_check", "squash", "update", "signoff"},
    "publish": {"branch", "remote", "draft", "dry_run"},
    "undo": set[str](),
}
_RUNNING = ("resume", "retry", "resolve", "drop", "amend", "rebase")


class _Options(pydantic.BaseModel, extra="forbid", strict=True):
    version: int | None = None
    subplan: str | None = None
    rerun: bool = False
    take: str | None = None
    restore: bool = False
    command: str | None = None
    prompt: str | None = None
    files: dict[str, str] | None = None
    onto: str | None = None
    branch: str | None = None
    partial: bool = False
    no_check: bool = False
    squash: bool = False
    update: bool = False
    signoff: bool = False
    remote: str | None = None
    draft: bool = False
    dry_run: bool = False
    repo: list[str] = []
    versions: dict[str, int] = {}


async def _options(request: Request, action: str, allowed: set[str]) -> dict[str, Any]:
    body, most = bytearray(), _MAX_BODY_BYTES_WITH_FILES if allowed & {"files", "repo"} else _MAX_BODY_BYTES
    async for piece in request.stream():
        body += piece
        if len(body) > most:
            raise HTTPException(413)
    try:
        options = _Options.model_validate_json(body or b"{}").model_dump(exclude_unset=True, exclude_none=True)
    except pydantic.ValidationError as error:
        raise ValidationError(f"bad request body: {error.errors()[0]['msg']}", "send a JSON object.") from None
    if unknown := options.keys() - allowed:
        raise ValidationError(f"{action} takes no `{min(unknown)}`")
    if with_nul := [name for name, value in options.items() if isinstance(value, str) and "\0" in value]:
        raise ValidationError(f"`{with_nul[0]}` holds a NUL character")
    return options


def _with_files(project: Project, plan_id: str, action: str, options: dict[str, Any], on_event: OnEvent) -> PlanStatus:
    """As with `--edit`, but the editing has been done."""
    from eventplan.engine.launch import carry_on

    if options.keys() & {"command", "prompt", "take"} or (action == "resolve" and options.get("rerun")):
        raise ValidationError(f"choose one way to {action}", "send `files` alone.")
    with plans_of(project).open().using_objects():
        store, plan = plans_of(project).with_files(plan_id, writing=True)
        sub, files = plan.find(options["subplan"]), options["files"]
        if action == "amend":
            edit = edit_of(store.trees, plan, sub, files)
            first: Amend | Resolve = Amend(sub.name, Amending.EDIT, rerun=options.get("rerun", False), edit=edit)
        else:
            first = Resolve(Resolving.EDIT, edit=(sub.name, resolution_of(store.trees, plan, sub, files)))
        return plan_status(carry_on(store, plan_id, [first], on_event, None))


class Actions:
    def __init__(self, project: Project) -> None:
        self._project = project

    async def on_plan(self, request: Request) -> Response:
        if (action := request.path_params["what"]) not in _ACTIONS:
            raise HTTPException(404)
        options = await _options(request, action, {"version", *_ACTIONS[action]})
        if (action in ("drop", "amend") or "files" in options) and "subplan" not in options:
            raise ValidationError(f"{action} needs `subplan`")
        if action == "resolve" and "subplan" in options and "files" not in options:
            raise ValidationError("resolve takes `subplan` only with `files`")
        return await run_in_threadpool(self._on_plan, request, action, options)

    def _on_plan(self, request: Request, action: str, options: dict[str, Any]) -> Response:
        plan_id, version = plan_of(self._project, request)[1], options.pop("version", None)

        def call(**more: OnEvent) -> PlanStatus:
            # Of its own, as what this caller has seen must bind no other.
            with Project(self._project.root, store=self._project.store) as project:
                if version is not None and action != "cancel":
                    plans_of(project).open().act_only_on({plan_id: version})
                if "files" in options:
                    return _with_files(project, plan_id, action, options, **more)
                status: PlanStatus = getattr(project, action)(plan_id, **options, **more)
                return status

        if action in _RUNNING:
            # An amendment can still fail, and be refused, after its first events.
            in_background(call, until=CandidateOpened.type if action == "amend" else None)
            return json_answer(self._project.status(plan_id), 202)
        return json_answer(call())

    async def publish_campaign(self, request: Request) -> Response:
        options = await _options(request, "publish", {"repo", "versions", "draft", "dry_run"})
        return await run_in_threadpool(self._publish_campaign, request, options)

    def _publish_campaign(self, request: Request, options: dict[str, Any]) -> Response:
        store, campaign_id = campaign_of(self._project, request)
        campaign, versions = load_campaign(store, campaign_id), options.pop("versions", {})
        seen = {campaign.select([name])[0].plan_id: version for name, version in versions.items()}
        with Campaign(self._project.root, store=self._project.store) as campaigns:
            plans_of_campaigns(campaigns).open().act_only_on(seen)
            return json_answer(campaigns.publish(campaign_id, **options))
