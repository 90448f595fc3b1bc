"""Who wrote a line: follow it back from the user's file through each applied plan's merges."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from eventplan.domain import events as ev
from eventplan.domain.candidates import Amendment, Side, split_path
from eventplan.domain.errors import PlanError, ValidationError
from eventplan.domain.ids import Changes, Record
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.upgrades import fact_of
from eventplan.domain.work import describe_work
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.store import NewerHistoryError, Store
from eventplan.vcs.patches import renamed_from, trace_line
from eventplan.vcs.trees import MAX_TEXT_BYTES, Trees


@dataclass(frozen=True)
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
    unknowable = None
    newer = None
    for plan_id in store.delivered():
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
        # Each candidate as it was when it landed, the latest first: more may have merged since.
        for version in sorted({one.started.tree: one.version for one in plan.landed()}.values(), reverse=True):
            if found := _in_plan(store, store.load(plan_id, version), boundaries, path, content, line):
                return found
    if newer:
        raise newer
    if unknowable:
        message = f"cannot tell: plan {unknowable} changed {file}, and `gc` has freed its files"
        raise PlanError(message, f"`eventplan replay {unknowable}` still shows what ran.")
    return None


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
        if content_before(index, path) is None:
            deleted = {name: content_before(index, name) or b"" for name, entry in changes.items() if entry is None}
            path = renamed_from(deleted, then) or path
        earlier = content_before(index, path) or b""
        if (line := trace_line(earlier, then, line)) is None:
            return _provenance(store, plan, sub, amendment)
        then = earlier
    return None


def _amendment_of(trees: Trees, amendments: list[Amendment], path: str, content: bytes, line: int) -> Amendment | None:
    for amendment in reversed(amendments):
        before, after = (trees.read(e) if (e := trees.file(tree, path)) else b"" for tree in amendment.revision)
        if before == after:
            continue
        there = trace_line(after, content, line)
        if there and not trace_line(before, after, there):
            return amendment
    return None


def _moved(old: bytes, new: bytes, line: int) -> int | None:
    """A diff shows a line that was cut and pasted as a new one. If its text is unique, it is the same line."""
    before = old.split(b"\n")
    after = new.split(b"\n")
    text = after[line - 1]
    return before.index(text) + 1 if text.strip() and before.count(text) == after.count(text) == 1 else None


def _provenance(store: Store, plan: PlanState, sub: Subplan | None, amendment: Amendment | None) -> Provenance:
    name = plan.created.name
    passed = [command for command, verdict in plan.checks.items() if verdict.passed]
    warnings = list(dict.fromkeys(text for verdict in plan.checks.values() for text in verdict.check.warnings))
    if sub is None:
        return Provenance(plan.id, name, None, None, None, plan.runner.user, plan.created_at, passed, warnings=warnings)
    then = store.load(plan.id, sub.turn.ended)
    merge = fact_of(store.event(plan.id, sub.turn.merged))
    by_hand = isinstance(merge, ev.SubplanMerged) and merge.resolution is Side.EDIT
    work = describe_work(sub.winning_spec.work)
    checks = [*sub.spec.checks, *passed]
    source = sub.reused.source.plan if sub.reused else None
    attempt = sub.made_by or len(sub.attempts) or None
    user = then.runner.user
    at = then.updated_at
    if amendment is None:
        return Provenance(
            plan.id, name, sub.name, None if source else attempt, work, user, at, checks, source, by_hand, warnings
        )
    record = {"how": str(amendment.how), "text": amendment.text, "user": amendment.user, "at": amendment.at}
    work = f"an amendment, {amendment.describe()}"
    user = amendment.user
    at = amendment.at
    return Provenance(plan.id, name, sub.name, None, work, user, at, checks, None, by_hand, warnings, record)
