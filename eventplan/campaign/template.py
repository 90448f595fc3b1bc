"""A campaign's plan, kept whole in its stream so that each repository gets the same one, however much later."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from eventplan.domain.campaigns import CampaignCreated, Member
from eventplan.domain.errors import ValidationError
from eventplan.engine import launch
from eventplan.engine.assets import Assets, find_assets
from eventplan.engine.loop import current_user
from eventplan.plan import planfile
from eventplan.plan.planfile import Plan, source_of
from eventplan.vcs.snapshot import list_files


def _as_text(plan: Plan) -> str:
    """As text, since the log sorts the keys of a table, and the order of subplans matters."""
    return plan.model_dump_json(exclude_unset=True)


def describe(plan: Plan, root: Path, params: Mapping[str, object], client: Any) -> tuple[CampaignCreated, Assets]:
    """Refuses what would fail in every repository alike."""
    if plan.resources:
        raise ValidationError(f"{source_of(plan).label}: a campaign cannot have [resources]", "name them with --repo.")
    nested: dict[str, str] = {}

    def load(path: Path) -> Plan:
        nested[os.path.abspath(path)] = _as_text(loaded := Plan.load(path))
        return loaded

    draft = launch.draft_child(plan, root, list, params, load)
    launch.preflight(draft, client)
    file = os.path.abspath(source_of(plan).path or root / "the plan")
    created = CampaignCreated(
        name=draft.created.name,
        user=current_user(),
        plan_file=file,
        plans=nested | {file: _as_text(plan)},
        pull_request_base=draft.created.settings.pull_request.base,
        given=draft.created.given,
        assets=None,
    )
    return created, find_assets(plan, root)


class Template:
    def __init__(self, created: CampaignCreated) -> None:
        self._created = created
        self._plans = {path: planfile.validate(json.loads(text), path) for path, text in created.plans.items()}
        for path, plan in self._plans.items():
            source_of(plan).path = Path(path)
        self.plan = self._plans[created.plan_file]

    def draft(self, member: Member, root: Path, max_parallel: int) -> launch.Draft:
        created = self._created
        plans = self._plans
        draft = launch.draft_child(self.plan, root, lambda: list_files(root), created.given, lambda p: plans[str(p)])
        settings = replace(draft.created.settings, max_parallel=max_parallel)
        draft.created = replace(draft.created, assets=created.assets, repository=member.repository, settings=settings)
        return draft
