"""The tools that an agent gets. Each is one call on `Project`."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from mcp.types import ToolAnnotations

from eventplan.campaign.calls import Campaign
from eventplan.domain.errors import ValidationError
from eventplan.frontends.background import in_background
from eventplan.frontends.mcp.campaigns import CampaignTools
from eventplan.frontends.mcp.paging import page
from eventplan.frontends.mcp.strict import StrictServer, served
from eventplan.plan import planfile
from eventplan.plan.planfile import Plan
from eventplan.project import Project
from eventplan.views.status import PlanStatus, to_json

Answer = dict[str, Any]
_INSTRUCTIONS = """\
eventplan runs the parts of a change in sandboxes, merges them and checks the result. The user's files do not
change until it is applied. Give a plan as `path` to a file, or as TOML `text`:

checks = ["pytest -q"]
on_conflict = "rerun"
[subplans.imports]
run = "ruff check --select I --fix ."
[subplans.format]
run = "ruff format ."
needs = ["imports"]

Call run, then status with summary=true until `live` is false; `ok` says whether the plan passed. Then call diff
with summary=true for the changed files, and with offset=0 for the patch. status with offset=0 lists the subplans.
These answers come in pages: while one has a `next_offset`, pass that as `offset` to get more. With neither
`summary` nor `offset`, an answer is whole, and may be too long for you.
To correct a result, use drop, amend or rebase rather than running the plan again."""
_SUMMARY_ITEMS = 20
_READING = "validate", "status", "events", "diff", "why", "verify", "campaign_status", "campaign_diff"


def _summary(status: Answer) -> Answer:
    """Counts in place of long lists, of which only the start is kept."""
    subplans = status["subplans"]
    counts = {key: len(value) for key, value in status.items() if isinstance(value, list)}
    troubled = [sub for sub in subplans if sub["state"] in ("errored", "conflicted")]
    short = status | {
        "subplans": [{"name": s["name"], "state": s["state"], "error": (s["error"] or "")[:300]} for s in troubled],
        "conflicts": [item | {"hunks": []} for item in status["conflicts"]],
        "discarded": [item | {"hunks": []} for item in status["discarded"]],
    }
    short |= {key: short[key][:_SUMMARY_ITEMS] for key in counts}
    return short | {"counts": counts, "states": Counter(sub["state"] for sub in subplans)}


class _Tools(CampaignTools):
    def __init__(self, project: Project) -> None:
        super().__init__(Campaign(project.root, store=project.store), self._plan)
        self._project = project

    def _plan(self, path: str | None, text: str | None) -> Plan:
        if path and text:
            raise ValidationError("give `path` or `text`, not both")
        if text is None:
            return Plan.load(self._project.root / (path or "eventplan.toml"))
        return planfile.parse_either(text.encode(), self._project.root / "text")

    def validate(self, path: str | None = None, text: str | None = None) -> Answer:
        """Check a plan and list its subplans. Runs nothing. The default is the project's eventplan.toml."""
        subplans = self._project.validate(self._plan(path, text))
        return {"subplans": [{"name": sub.name, "needs": sub.needs, "work": sub.work} for sub in subplans]}

    def run(
        self,
        path: str | None = None,
        text: str | None = None,
        wait_seconds: float = 0,
        summary: bool = False,
        base: str | None = None,
        params: dict[str, str] | None = None,
    ) -> Answer:
        """Start a plan, and return its status, with its id, at once or after at most wait_seconds.

        `base` is a git revision to start from, in place of the user's files. `params` are the values of its [params].
        """
        run = partial(self._project.run, self._plan(path, text), base=base, params=params)
        return self._started(run, wait_seconds, summary)

    def _started(self, drive: Callable[..., PlanStatus], wait_seconds: float, summary: bool = True) -> Answer:
        plan_id, thread = in_background(drive)
        thread.join(min(wait_seconds, 600))
        return self.status(plan_id, summary)

    def drop(
        self,
        subplan: str | list[str],
        id: str | None = None,
        restore: bool = False,
        rerun: bool = False,
        wait_seconds: float = 0,
    ) -> Answer:
        """Leave out a subplan or a list of them, with all that needs them, or `restore` them. The checks run again."""
        return self._started(
            partial(self._project.drop, id, subplan=subplan, restore=restore, rerun=rerun), wait_seconds
        )

    def amend(
        self,
        subplan: str,
        id: str | None = None,
        command: str | None = None,
        prompt: str | None = None,
        take: str | None = None,
        rerun: bool = False,
        wait_seconds: float = 0,
    ) -> Answer:
        """Correct a subplan by a `command` or a `prompt` to its agent, or `take` a rival. The checks run again."""
        amend = partial(
            self._project.amend, id, subplan=subplan, command=command, prompt=prompt, take=take, rerun=rerun
        )
        return self._started(amend, wait_seconds)

    def rebase(
        self, id: str | None = None, onto: str | None = None, rerun: bool = False, wait_seconds: float = 0
    ) -> Answer:
        """Carry a result onto the user's files as they are now, or `onto` a git revision, and check it again."""
        return self._started(partial(self._project.rebase, id, onto=onto, rerun=rerun), wait_seconds)

    def verify(self, id: str | None = None, commit: str | None = None) -> Answer:
        """Check a plan's log, or prove that a `commit` is what a plan checked and delivered."""
        return {"verification": to_json(self._project.verify(id, commit=commit))}

    def publish(
        self,
        id: str | None = None,
        branch: str | None = None,
        remote: str | None = None,
        draft: bool = False,
        ready: bool = False,
        dry_run: bool = False,
    ) -> Answer:
        """Push a result, and open or update its pull request, whose `url` is in `deliveries`."""
        status = self._project.publish(id, branch=branch, remote=remote, draft=draft, ready=ready, dry_run=dry_run)
        return _summary(status.to_json())

    def status(
        self, id: str | None = None, summary: bool = False, offset: int | None = None, limit: int | None = None
    ) -> Answer:
        """A plan's subplans, conflicts and checks. It is running while `live` is true. Default: the latest plan.

        `summary` gives counts, and only the subplans in trouble. `offset` or `limit` gives a page of the subplans.
        """
        status = self._project.status(id).to_json()
        if offset is None and limit is None:
            return _summary(status) if summary else status
        if summary:
            raise ValidationError("`summary` does not go with `offset` or `limit`", "a page has the counts too.")
        subplans, following = page(sorted(status["subplans"], key=lambda sub: sub["index"]), offset or 0, limit)
        return _summary(status) | {"subplans": subplans, "next_offset": following}

    def events(self, id: str | None = None, after: int = 0, limit: int = 200) -> Answer:
        """A plan's events past the position `after`. Pass the last position to get the next ones."""
        return {"events": [event.to_json() for event in islice(self._project.events(id, after=after), limit)]}

    def diff(
        self,
        id: str | None = None,
        subplan: str | None = None,
        summary: bool = False,
        offset: int | None = None,
        limit: int | None = None,
        path: list[str] | None = None,
        attempt: int | None = None,
        rival: str | None = None,
    ) -> Answer:
        """What has merged, or what one subplan or its `attempt` or `rival` changed, as a patch. `path` takes globs.

        `summary` gives a page of the changed files instead. `offset` or `limit` gives a page of the patch's lines.
        """
        plan_id = self._project.status(id).id
        files = self._project.changes(plan_id, subplan=subplan, attempt=attempt, rival=rival, path=path or ()).files
        if summary:
            listed, following = page(list(files.items()), offset or 0, limit)
            return {"files": dict(listed), "count": len(files), "next_offset": following}
        patch = self._project.diff(plan_id, subplan=subplan, attempt=attempt, rival=rival, path=path or ()).decode(
            errors="replace"
        )
        if offset is None and limit is None:
            return {"files": files, "patch": patch}
        # A line of a minified file can be longer than a page.
        lines, following = page(re.findall(r"[^\n]{1,2000}\n?|\n", patch), offset or 0, limit)
        return {"patch": "".join(lines), "next_offset": following}

    def cancel(self, id: str | None = None, subplan: str | None = None) -> Answer:
        """Stop a plan, or one of its subplans."""
        return self._project.cancel(id, subplan=subplan).to_json()

    def why(self, file: str, line: int) -> Answer:
        """Which plan and subplan wrote a line of a file; null if none did. The path counts from the project's root."""
        return {"written_by": to_json(self._project.why(file, line))}

    def apply(
        self,
        id: str | None = None,
        branch: str | None = None,
        squash: bool = False,
        update: bool = False,
        signoff: bool = False,
    ) -> Answer:
        """Merge a plan's result onto the user's files, or with `branch` commit it there instead."""
        return self._project.apply(id, branch=branch, squash=squash, update=update, signoff=signoff).to_json()


def serve(project: Project, allow_apply: bool, allow_publish: bool) -> None:
    server = StrictServer("eventplan", instructions=_INSTRUCTIONS, log_level="WARNING")
    tools = _Tools(project)
    writing = ["run", "cancel", "drop", "amend", "rebase", "campaign_run", "campaign_control"]
    if allow_apply:
        writing.append("apply")
    if allow_publish:
        writing += ["publish", "campaign_land"]
    for name in (*_READING, *writing):
        hints = ToolAnnotations(read_only_hint=name in _READING)
        server.tool(annotations=hints)(served(getattr(tools, name)))
    server.run("stdio")
