"""Who wrote a line: follow it back from the user's file through each applied plan's merges."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amending, Amendment, Revision, Side, split_path
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.ids import Changes, JobKind, Record
from eventplan.domain.spending import spent_by
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.upgrades import fact_of
from eventplan.domain.work import describe_work
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.shares import ElsewhereError
from eventplan.store.store import NewerHistoryError, Store
from eventplan.vcs.objects import hash_object
from eventplan.vcs.patches import renamed_from, trace_line
from eventplan.vcs.trees import MAX_TEXT_BYTES, Trees, hash_of
from eventplan.views.commits import plans_behind
from eventplan.views.status import agent_record


@dataclass
class Provenance:
    """`work` is the command, call or prompt. `resolved_by_hand` means that an editor may have written the line."""

    plan_id: str
    plan_name: str
    subplan: str | None
    attempt: int | None
    work: str | None
    user: str
    at: str
    checks: list[str]
    reused_from: str | None = None
    resolved_by_hand: bool = False
    # What weakens the verdict of those checks.
    warnings: list[str] = field(default_factory=list)
    # The amendment that wrote the line, if one did: `how`, `text`, `user` and `at`.
    amendment: Record | None = None
    # The agent that wrote it, with its `name`, `version`, `model`, `mode` and `session`, and all that it was sent.
    agent: Record | None = None
    prompt: str | None = None
    # The same of the agent that passed it, or the `command` that did.
    reviewer: Record | None = None
    # Those that it needed, or that covered it: each with its `subplan`, `text`, `change`, `user` and `at`.
    approvals: list[Record] = field(default_factory=list)
    # Of the whole subplan, with its retries and its reviews.
    cost: float | None = None
    tokens: int | None = None
    # For each of `checks`: its `command`, and the `tree` that it passed on.
    checked: list[Record] = field(default_factory=list)
    # Whether the whole file is now as the plan had it then.
    as_checked: bool = False


def read_line_file(file: Path, line: int) -> bytes:
    """A file's content, if it has such a line."""
    try:
        if file.stat().st_size > MAX_TEXT_BYTES:
            raise ValidationError(f"{file} is past the limit of 100 MiB", "`eventplan diff` names it.")
        content = file.read_bytes()
    except OSError as error:
        raise ValidationError(f"cannot read {file}: {error.strerror}", "write it as FILE:LINE.") from None
    lines = content.count(b"\n")
    if content and not content.endswith(b"\n"):
        lines += 1
    if not 1 <= line <= lines:
        raise ValidationError(f"{file} has no line {line}", f"it has {lines}.")
    return content


def why(store: Store, root: Path, file: Path, content: bytes, line: int) -> Provenance | None:
    """A plan that the line's commit names is asked first, so that a team's other plans need not be fetched."""
    if store.team:
        for plan_id in (named := plans_behind(root, file, line)):
            store.team.take_in(store, plan_id)
        if found := _among(store, list(filter(store.has, named)), root, file, content, line):
            return found
        store.team.take_in(store)
    return _among(store, store.delivered(), root, file, content, line)


def _has_its_files(store: Store, plan: PlanState, path: str) -> bool:
    """A shared plan's are fetched only if it may have written there. It may be another project's."""
    if not store.shares.lacks_files(plan.id):
        return True
    merged = (event.data["changes"] for event in store.log.events(plan.id) if event.type == ev.SubplanMerged.type)
    if any(path in changes for changes in merged):
        with suppress(ElsewhereError):
            store.fill(plan.id)
    return not store.shares.lacks_files(plan.id)


def _among(store: Store, plan_ids: list[str], root: Path, file: Path, content: bytes, line: int) -> Provenance | None:
    unknowable = None
    newer = None
    for plan_id in plan_ids:
        try:
            plan = store.load(plan_id)
        except NewerHistoryError as error:
            newer = newer or error
            continue
        if not plan.landed():
            continue
        try:
            boundaries = Boundaries(root, plan.settings, store.folder)
        except ValidationError:  # its other resources are gone
            boundaries = Boundaries(root, replace(plan.settings, resources={}), store.folder)
        if not (path := boundaries.tree_path(file)):
            continue
        if plan.collected:
            wrote = [sub.changes or {} for sub in plan.in_merge_order()] + [one.started.after for one in plan.landed()]
            unknowable = unknowable or (plan.id if any(path in changes for changes in wrote) else None)
            continue
        if not _has_its_files(store, plan, path):
            continue
        # Each candidate as it was when it landed, the latest first: more may have merged since.
        for version in sorted({one.started.tree: one.version for one in plan.landed()}.values(), reverse=True):
            if found := _in_plan(store, store.load(plan_id, version), boundaries, path, content, line):
                _compare_with_the_checked(found, store, plan, version, path, content)
                return found
    if newer:
        raise newer
    if unknowable:
        message = f"cannot tell: plan {unknowable} changed {file}, and `gc` has freed its files"
        raise PlanError(message, f"`eventplan replay {unknowable}` still shows what ran.")
    return None


def _compare_with_the_checked(
    found: Provenance, store: Store, plan: PlanState, version: int, path: str, content: bytes
) -> None:
    passed = [tree for tree in plan.verdicts if not plan.unproven_on(tree)]
    shipped = [one.landed for one in plan.landed() if one.landed and one.version == version]
    entries = (store.trees.file(tree, path) for tree in (*shipped, *passed))
    found.as_checked = hash_object("blob", content) in (hash_of(entry) for entry in entries if entry)


def _in_plan(
    store: Store, plan: PlanState, boundaries: Boundaries, path: str, content: bytes, line: int | None
) -> Provenance | None:
    trees = store.trees
    subs = plan.in_merge_order()
    tree = trees.write(plan.tree, plan.pending)
    written = {name: new for name, (_, new) in trees.diff(plan.base, tree).items() if new and not trees.is_huge(new)}
    if path not in written:  # the user may have renamed it since
        names = [name for name in written if not split_path(name)[0] and not os.path.lexists(boundaries.root / name)]
        gone = {name: trees.read(written[name]) for name in names}
        path = (not trees.file(tree, path) and renamed_from(gone, content)) or ""
    if path not in written or line is None:
        return None
    then = trees.read(written[path])
    line = trace_line(then, content, line) or _moved(then, content, line)
    steps: list[tuple[Subplan | None, Changes]] = [(sub, sub.changes or {}) for sub in subs] or [(None, dict(written))]

    def content_before(index: int, name: str) -> bytes | None:
        earlier = [changes[name] for _, changes in steps[:index] if name in changes]
        entry = earlier[-1] if earlier else trees.file(plan.base, name)
        return trees.read(entry) if entry and not trees.is_huge(entry) else None

    for index, (sub, changes) in reversed(list(enumerate(steps))):
        if line is None or path not in changes:
            continue
        amendment = _amendment_of(trees, plan.amendments.get(sub.name, []) if sub else [], path, then, line)
        attempt = _attempt_of(trees, sub, path, then, line) if sub else None
        if content_before(index, path) is None:
            deleted = {name: content_before(index, name) or b"" for name, entry in changes.items() if entry is None}
            path = renamed_from(deleted, then) or path
        earlier = content_before(index, path) or b""
        if (line := trace_line(earlier, then, line)) is None:
            return _provenance(store, plan, sub, amendment, attempt)
        then = earlier
    return None


def _brings(trees: Trees, revision: Revision, path: str, content: bytes, line: int) -> bool:
    before, after = (trees.read(entry) if (entry := trees.file(tree, path)) else b"" for tree in revision)
    there = before != after and trace_line(after, content, line)
    return bool(there) and not trace_line(before, after, there or 0)


def _amendment_of(trees: Trees, amendments: list[Amendment], path: str, content: bytes, line: int) -> Amendment | None:
    return next((one for one in reversed(amendments) if _brings(trees, one.revision, path, content, line)), None)


def _attempt_of(trees: Trees, sub: Subplan, path: str, content: bytes, line: int) -> int | None:
    """A later attempt may only have kept the line."""
    if sub.reused:
        return None
    last = sub.made_by or len(sub.attempts) or None
    lineage = [one for one in sub.lineage(last) if one.tree or one.worked]
    left = [one.tree or (one.worked and one.worked.tree) or one.start_tree for one in lineage]
    for attempt, after, before in zip(lineage, left, [*left[1:], None], strict=False):
        if _brings(trees, Revision(before or attempt.start_tree, after), path, content, line):
            return attempt.number
    return last


def _moved(old: bytes, new: bytes, line: int) -> int | None:
    """A diff shows a line that was cut and pasted as a new one. If its text is unique, it is the same line."""
    before = old.split(b"\n")
    after = new.split(b"\n")
    text = after[line - 1]
    return before.index(text) + 1 if text.strip() and before.count(text) == after.count(text) == 1 else None


def _provenance(
    store: Store, plan: PlanState, sub: Subplan | None, amendment: Amendment | None, attempt: int | None
) -> Provenance:
    passed = [command for command, verdict in plan.checks.items() if verdict.passed]
    found = Provenance(plan.id, plan.created.name, None, None, None, plan.runner.user, plan.created_at, passed)
    found.warnings = list(dict.fromkeys(text for verdict in plan.checks.values() for text in verdict.check.warnings))
    found.checked = [{"command": command, "tree": plan.tree} for command in passed]
    if sub is None:
        return found
    merge = fact_of(store.event(plan.id, sub.turn.merged))
    found.subplan = sub.name
    found.resolved_by_hand = isinstance(merge, ev.SubplanMerged) and merge.resolution is Side.EDIT
    found.checks = [*sub.spec.checks, *passed]
    found.checked[:0] = [{"command": command, "tree": _checked_tree(sub)} for command in sub.spec.checks]
    found.cost, found.tokens = spent_by(plan.ledger.of(sub.name))
    gates = [*plan.ancestors([sub]), *plan.descendants([sub])]
    found.approvals = [to_builtins(one.attempts[-1].approval) for one in gates if one.spec.approve and one.turn.merged]
    found.approvals = list(filter(None, found.approvals))
    if amendment:
        _describe_the_amendment(found, amendment)
    else:
        then = store.load(plan.id, sub.turn.ended)
        found.attempt = attempt
        found.work = describe_work(sub.winning_spec.work)
        found.user = then.runner.user
        found.at = then.updated_at
        found.reused_from = sub.reused.source.plan if sub.reused else None
    _name_the_agents(found, plan, sub, amendment)
    return found


def _checked_tree(sub: Subplan) -> str | None:
    """A subplan's own checks run on its own files, before they are merged."""
    if sub.corrections.passed:
        return sub.corrections.passed
    amended = [one for one in sub.corrections.tries if isinstance(one, ev.SubplanAmended)]
    if amended and sub.corrections.after == len(sub.attempts):
        return amended[-1].amendment.tree
    if sub.reused:
        return sub.reused.tree
    return sub.attempt(sub.made_by).tree if sub.made_by else None


def _describe_the_amendment(found: Provenance, amendment: Amendment) -> None:
    found.amendment = {"how": str(amendment.how), "text": amendment.text, "user": amendment.user, "at": amendment.at}
    found.work = f"an amendment, {amendment.describe()}"
    found.user = amendment.user
    found.at = amendment.at


def _agents_of_an_amendment(plan: PlanState, sub: Subplan, amendment: Amendment) -> list[ev.AgentStarted]:
    taken = sub.attempt_of(amendment.text or "") if amendment.how is Amending.TAKE else None
    if taken:
        return [run.record for run in plan.runs_behind(sub, taken.number)]
    if amendment.how is Amending.REPAIR:
        return [run.record for run in plan.ledger.by_subplan.get(None, ()) if run.version < sub.rank[0]]
    if amendment.how is not Amending.PROMPT:
        return []
    own = (run.record for run in plan.ledger.of(sub.name) if run.started.job is JobKind.AMENDMENT)
    return [one for one in own if one.prompt.startswith(amendment.text or "")]


def _name_the_agents(found: Provenance, plan: PlanState, sub: Subplan, amendment: Amendment | None) -> None:
    own = list(sub.reused.agents) if sub.reused else [run.record for run in plan.runs_behind(sub, sub.made_by)]
    if amendment:
        writers = _agents_of_an_amendment(plan, sub, amendment)
    else:
        writers = [one for one in own if sub.reused or (one.attempt or 0) <= (found.attempt or 0)]
    if writer := next((one for one in reversed(writers) if not one.reviews), None):
        found.agent = agent_record(writer)
        found.prompt = writer.prompt
    if (review := sub.spec.review) is None:
        return
    if amendment or not own:
        own = [run.record for run in plan.ledger.of(sub.name) if run.started.job is JobKind.REVIEW]
    if review.agent is None:
        found.reviewer = {"command": describe_work(review.work)}
    elif reviewer := next((one for one in reversed(own) if one.reviews), None):
        found.reviewer = agent_record(reviewer)
