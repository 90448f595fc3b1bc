"""Which plan made a commit or a pull request, and whether another plan is the same change run again."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from eventplan.domain.candidates import Amendment, Resolution, Side
from eventplan.domain.ids import TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.work import describe_work
from eventplan.store.store import Store, short_hash
from eventplan.vcs.git import run_git
from eventplan.vcs.patches import patch, substance
from eventplan.vcs.trees import Trees

CHANGE = "Eventplan-Change"
WORK = "Eventplan-Work"


def _marks(amendments: Iterable[Amendment], resolutions: Iterable[Resolution]) -> set[str]:
    marks = {short_hash((one.tree, one.at)) for one in amendments}
    return marks | {short_hash((one.key, sorted(one.after.items()))) for one in resolutions if one.side is Side.EDIT}


def work_in(plan: PlanState) -> set[str]:
    """A mark for each thing in the result that running the plan again would not make."""
    subs = plan.in_merge_order()
    amendments = (one for sub in subs for one in plan.amendments.get(sub.name, ()))
    return _marks(amendments, (sub.clash.resolution for sub in subs if sub.clash.resolution))


def work_known_to(plan: PlanState) -> set[str]:
    """Also what was dropped or replaced on purpose."""
    return _marks(
        (one for amendments in plan.amendments.values() for one in amendments), plan.settling.resolutions.values()
    )


def committed_mark(root: Path, plan: PlanState, commit: str | None) -> str | None:
    """The same in every clone that runs this plan file with these parameters. None unless `commit` has the file."""
    created = plan.created
    if not (created.plan_file and created.folder and commit) or created.repository:
        return None
    path = os.path.relpath(os.path.realpath(created.plan_file), created.folder)
    content = run_git(root, "cat-file", "--filters", f"{commit}:{path}")
    if content.returncode or sha256(content.stdout).hexdigest() != (created.plan_digests or {}).get(created.plan_file):
        return None
    return short_hash((path, sorted(plan.settings.params.items())))


def source_of(plan: PlanState) -> object:
    """What two runs of one change have in common within a store."""
    own = (sub for sub in plan.in_plan_order() if sub.parent is None and not sub.is_added)
    text = plan.created.plan_file or [(sub.name, describe_work(sub.spec.work)) for sub in own]
    return text, sorted(plan.settings.params.items())


class Maker(NamedTuple):
    """As a commit's trailers or a pull request's body say."""

    plan: str | None
    head: str | None
    change: str | None
    work: set[str]

    @classmethod
    def of(cls, text: str) -> "Maker":
        def last(pattern: str) -> str | None:
            return next(reversed(re.findall(pattern, text, re.MULTILINE)), None)

        return cls(
            last(r"(?:^Eventplan-Plan: |^Made by eventplan, as plan `)([^`\n]+)"),
            last(r"^Eventplan-Head: (\w+)"),
            last(rf"^(?:<!-- )?{CHANGE}: (\w+)"),
            set((last(rf"^{WORK}: (.*)") or "").split()),
        )

    def plan_as_it_was(self, store: Store) -> PlanState | None:
        """None unless this store has the plan's history up to that commit."""
        version = store.version_of(self.plan or "", self.head or "")
        return store.load(self.plan or "", version) if version else None

    def is_the_same_change(self, store: Store, plan: PlanState, mark: str | None) -> bool:
        if mark is not None and mark == self.change:
            return True
        if self.plan is None or not store.has(self.plan):
            return False
        if self.plan in _line_of_forks(store, plan):
            return True
        return not store.is_foreign(self.plan) and source_of(store.load(self.plan)) == source_of(plan)


def _line_of_forks(store: Store, plan: PlanState) -> list[str]:
    line = [plan.id]
    fork = plan.created.fork
    while fork and store.has(fork.plan) and fork.plan not in line:
        line.append(fork.plan)
        fork = store.load(fork.plan).created.fork
    return line


def mark_of_change(trees: Trees, base: TreeId, tree: TreeId) -> str:
    """The same for two changes that add and remove the same lines in the same files."""
    return sha256(substance(patch(trees, base, tree))).hexdigest()[:16]
