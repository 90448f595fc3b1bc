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
from eventplan.domain.state import PlanState
from eventplan.domain.work import Caps
from eventplan.engine import launch
from eventplan.frontends.background import in_background
from eventplan.frontends.mcp.campaigns import CampaignTools
from eventplan.frontends.mcp.consent import Cap, Consent
from eventplan.frontends.mcp.following import tool_for
from eventplan.frontends.mcp.paging import page
from eventplan.frontends.mcp.strict import StrictServer, served
from eventplan.plan import planfile
from eventplan.plan.planfile import Plan
from eventplan.project import Project, plans_of
from eventplan.views.output import tail
from eventplan.views.status import PlanStatus, failures_of, to_json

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
To correct a result, use drop, amend or rebase rather than running the plan again. A status has the end of each
failure's output in `failures`, and in `next_tool` the call that most likely comes next. Add the arguments that
its `fill_in` names. If it is null, `next` is for the user to type."""
_SUMMARY_ITEMS = 20
_FAILURES = 3
_TAIL_BYTES = 3000
_READING = "validate", "status", "events", "logs", "diff", "why", "verify", "campaign_status", "campaign_diff"
_WRITING = (
    *("run", "retry", "resume", "answer", "resolve", "fork", "cancel", "drop", "amend", "rebase"),
    *("campaign_run", "campaign_control", "campaign_answer"),
)


def _lines(text: str) -> list[str]:
    # A line of a minified file can be longer than a page.
    return re.findall(r"[^\n]{1,2000}\n?|\n", text)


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
    def __init__(self, project: Project, campaigns: Campaign, consent: Consent) -> None:
        super().__init__(campaigns, self._plan, consent)
        self._project = project

    def _told(self, status: PlanStatus) -> Answer:
        """With the end of each failure's output, as a hash is of no use to an agent."""
        store = plans_of(self._project).open()
        failures = [
            {
                "name": name,
                "error": error,
                "output": tail(store, status.id, None, output, _TAIL_BYTES).decode(errors="replace"),
            }
            for name, error, output in ([] if status.collected else failures_of(status)[:_FAILURES])
        ]
        return status.to_json() | {"failures": failures, "next_tool": tool_for(status.next, self.offered)}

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

    def retry(self, id: str | None = None, subplan: str | None = None, wait_seconds: float = 0) -> Answer:
        """Run the failed and cancelled subplans again, and keep the rest."""
        return self._started(partial(self._project.retry, id, subplan=subplan), wait_seconds)

    def resume(
        self, id: str | None = None, max_cost: Cap = None, max_tokens: Cap = None, wait_seconds: float = 0
    ) -> Answer:
        """Carry on with a plan whose runner stopped, or under a new cap if the user allows that."""
        caps: dict[str, Any] = self._consent.caps(max_cost, max_tokens)
        self._require_its_goal_allowed(id)
        return self._started(partial(self._project.resume, id, **caps), wait_seconds)

    def _loaded(self, plan_id: str | None) -> PlanState:
        store, plan_id = plans_of(self._project).find(plan_id, files=False)
        return store.load(plan_id)

    def _require_its_goal_allowed(self, plan_id: str | None) -> None:
        plan = self._loaded(plan_id)
        self._consent.to_carry_on(f"plan {plan.id}", [plan.goal])

    def answer(
        self,
        id: str | None = None,
        text: str | None = None,
        subplan: str | None = None,
        approve: bool = False,
        reject: str | None = None,
        wait_seconds: float = 0,
    ) -> Answer:
        """Answer a question with `text`, `reject` for a reason, or `approve` if the user allows that."""
        self._consent.require(approve, "approve")
        self._require_its_goal_allowed(id)
        answer = partial(self._project.answer, id, text, subplan=subplan, approve=approve, reject=reject)
        return self._started(answer, wait_seconds)

    def resolve(
        self,
        id: str | None = None,
        rerun: bool = False,
        take: str | None = None,
        path: list[str] | None = None,
        wait_seconds: float = 0,
    ) -> Answer:
        """Settle conflicts: `rerun` what collides, or `take` a subplan's lines, in every file or in `path`."""
        return self._started(partial(self._project.resolve, id, rerun=rerun, take=take, path=path or ()), wait_seconds)

    def fork(
        self, id: str | None = None, path: str | None = None, text: str | None = None, wait_seconds: float = 0
    ) -> Answer:
        """Run a corrected plan in an old one's place, reusing each result whose definition and input are unchanged."""
        old = self._loaded(id)
        self._consent.to_start_afresh(old)
        plan = self._plan(path, text) if path or text else None
        if plan:
            new = launch.draft(plan, self._project.root, self._project.store, params=old.created.given, to_run=False)
            specs = {name: spec for name, _, spec in new.definitions}
            self._consent.to_replace(old, Caps(cost=plan.max_cost, tokens=plan.max_tokens), specs)
        return self._started(partial(self._project.fork, old.id, plan=plan), wait_seconds)

    def logs(self, id: str | None = None, subplan: str | None = None, offset: int = 0) -> Answer:
        """A page of the lines that the subplans and checks printed."""
        text = b"".join(self._project.logs(id, subplan=subplan)).decode(errors="replace")
        lines, following = page(_lines(text), offset, None)
        return {"text": "".join(lines), "next_offset": following}

    def sync(self, id: str | None = None, dry_run: bool = False) -> Answer:
        """Look at a plan's pull request, and take every step that is due."""
        return _summary(self._told(self._project.sync(id, dry_run=dry_run)))

    def merge(self, id: str | None = None, piece: str | None = None, dry_run: bool = False) -> Answer:
        """Merge a plan's pull request if the rule for merging allows. If not, `note` says what it waits for."""
        return _summary(self._told(self._project.merge(id, piece=piece, dry_run=dry_run)))

    def close(self, id: str | None = None, piece: str | None = None, dry_run: bool = False) -> Answer:
        """Close a plan's pull request. Its branch stays."""
        return _summary(self._told(self._project.close_pull_request(id, piece=piece, dry_run=dry_run)))

    def undo(self, id: str | None = None) -> Answer:
        """Reverse an apply, keeping later edits."""
        return _summary(self._told(self._project.undo(id)))

    def drop(
        self,
        subplan: str | list[str],
        id: str | None = None,
        restore: bool = False,
        rerun: bool = False,
        wait_seconds: float = 0,
    ) -> Answer:
        """Leave out a subplan or a list of them, with all that needs them, or `restore` them. The checks run again."""
        if not restore:
            self._consent.to_drop(self._loaded(id), [subplan] if isinstance(subplan, str) else subplan)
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
        return _summary(self._told(status))

    def status(
        self, id: str | None = None, summary: bool = False, offset: int | None = None, limit: int | None = None
    ) -> Answer:
        """A plan's subplans, conflicts and checks. It is running while `live` is true. Default: the latest plan.

        `summary` gives counts, and only the subplans in trouble. `offset` or `limit` gives a page of the subplans.
        """
        status = self._told(self._project.status(id))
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
        lines, following = page(_lines(patch), offset or 0, limit)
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


def serve(project: Project, allow_apply: bool, allow_publish: bool, allow_approve: bool) -> None:
    server = StrictServer("eventplan", instructions=_INSTRUCTIONS, log_level="WARNING")
    # Leaving interrupts what is still running, so that none outlasts its client unseen.
    with project, Campaign(project.root, store=project.store) as campaigns:
        tools = _Tools(project, campaigns, Consent(allow_apply, allow_publish, allow_approve))
        tools.offered += [*_READING, *_WRITING]
        if allow_apply:
            tools.offered += ["apply", "undo"]
        if allow_publish:
            tools.offered += ["publish", "sync", "merge", "close", "campaign_land"]
        for name in tools.offered:
            hints = ToolAnnotations(read_only_hint=name in _READING)
            server.tool(annotations=hints)(served(getattr(tools, name)))
        server.run("stdio")
