"""What a user should be told about a plan, although nothing failed."""

import os
from hashlib import sha256
from itertools import islice
from pathlib import Path

from eventplan.domain import events as ev
from eventplan.domain.state import PlanState, Record
from eventplan.vcs.trees import Diff, Trees
from eventplan.views.status import display_path, fork_command


def merge_complete(trees: Trees, base: str, tree: str, tool_calls: list[Record] | None = None) -> ev.MergeComplete:
    diff = trees.diff(base, tree)
    warning = _mass_deletion(trees, base, diff)
    return ev.MergeComplete(tree=tree, tool_calls=tool_calls, changed=list(map(display_path, diff)), warning=warning)


def _mass_deletion(trees: Trees, base: str, diff: Diff) -> str | None:
    # A file that turns up elsewhere, by its content or by its name, was only moved.
    added = {mark for path, (old, new) in diff.items() if old is None for mark in (new, os.path.basename(path))}
    deleted = sum(new is None and added.isdisjoint((old, os.path.basename(path))) for path, (old, new) in diff.items())
    total = sum(1 for _ in islice(trees.files(base), 2 * deleted))
    return (
        f"This result deletes most of the project: {deleted:,} of its {total:,} files." if total < 2 * deleted else None
    )


def edited_plan_file(plan: PlanState) -> list[ev.Data]:
    for path, digest in (plan.created.get("plan_digests") or {}).items():
        if not plan.file_edited and os.path.isfile(path) and sha256(Path(path).read_bytes()).hexdigest() != digest:
            message = f"{path} differs from the plan as it was started, which is what runs. To use the file as it is "
            return [ev.PlanFileEdited(message=f"{message}now, run `{fork_command(plan)}`.")]
    return []
