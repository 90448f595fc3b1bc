"""A merged result as a whole, and what a user should be told about it although nothing failed."""

import os
import re
from hashlib import sha256
from itertools import islice
from pathlib import Path

from eventplan.domain import events as ev
from eventplan.domain.candidates import changeset_id, display_path
from eventplan.domain.effects import Summary
from eventplan.domain.ids import Diff, TreeId
from eventplan.domain.moves import fork_command
from eventplan.domain.patterns import forbidden
from eventplan.domain.state import PlanState
from eventplan.vcs.patches import patch, substance
from eventplan.vcs.trees import Trees


def summarise(trees: Trees, plan: PlanState) -> Summary:
    diff = trees.diff(plan.base, tree := trees.write(plan.tree, plan.pending))
    warning = _mass_deletion(trees, plan.base, diff)
    fact = ev.MergeComplete(tree=tree, changed=list(map(display_path, diff)), warning=warning)
    return Summary(fact, changeset_id(plan.base, tree), forbidden(diff, plan.settings.protected, []))


def lines_changed(trees: Trees, base: TreeId, tree: TreeId) -> str:
    """A hash that stays the same while the base moves around the change."""
    # A patch only names a file that is too large to show.
    huge = [(path, new) for path, (_, new) in trees.diff(base, tree).items() if trees.is_huge(new)]
    return sha256(substance(patch(trees, base, tree)) + ascii(huge).encode()).hexdigest()


def lines_by_file(trees: Trees, base: TreeId, tree: TreeId) -> tuple[str, ...]:
    parts = re.split(rb"(?m)^diff --git ", substance(patch(trees, base, tree)))[1:]
    parts += [ascii(pair).encode() for pair in trees.diff(base, tree).items() if trees.is_huge(pair[1][1])]
    return tuple(sha256(part).hexdigest()[:16] for part in parts)


def _mass_deletion(trees: Trees, base: TreeId, diff: Diff) -> str | None:
    # A file that turns up elsewhere, by its content or by its name, was only moved.
    added = {mark for path, (old, new) in diff.items() if old is None for mark in (new, os.path.basename(path))}
    deleted = sum(new is None and added.isdisjoint((old, os.path.basename(path))) for path, (old, new) in diff.items())
    if (total := sum(1 for _ in islice(trees.files(base), 2 * deleted))) < 2 * deleted:
        return f"This result deletes most of the project: {deleted:,} of its {total:,} files."
    return None


def edited_plan_file(plan: PlanState) -> list[ev.Fact]:
    for path, digest in (plan.created.plan_digests or {}).items():
        if (
            not plan.notices.file_edited
            and os.path.isfile(path)
            and sha256(Path(path).read_bytes()).hexdigest() != digest
        ):
            message = f"{path} differs from the plan as it was started, which is what runs. To use the file as it is "
            return [ev.PlanFileEdited(message=f"{message}now, run `{fork_command(plan)}`.")]
    return []
