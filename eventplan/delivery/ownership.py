"""Whether a branch's commits are all eventplan's own, and untouched. A seal in each tells so without any store."""

import os
import re
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from eventplan.delivery.lineage import Maker, work_in, work_known_to
from eventplan.domain.errors import MergeConflictError
from eventplan.domain.moves import command
from eventplan.domain.state import PlanState
from eventplan.store.store import Store
from eventplan.vcs.commits import is_ancestor, is_shallow, tree_of, trial_merge
from eventplan.vcs.git import git

_SEAL = "Eventplan-Seal"


def sealed(message: str, tree: str, parents: str) -> str:
    """Amending, rewording or rebasing the commit breaks this. It guards against accidents, and is no signature."""
    digest = sha256(os.fsencode(f"{tree}\n{parents}\n{message}")).hexdigest()
    return f"{message}{_SEAL}: {digest[:16]}\n"


class Commit(NamedTuple):
    id: str
    tree: str
    parents: str
    message: str

    @property
    def is_sealed(self) -> bool:
        return self.message == sealed(self.message.rpartition(f"{_SEAL}: ")[0], self.tree, self.parents)

    @property
    def substance(self) -> tuple[str, str]:
        """What is the same when another run makes the same change."""
        return self.tree, re.sub(r"(?m)^Eventplan-(?!Work: |Change: ).*\n", "", self.message)


def commits_on(root: Path, tip: str, *known: str) -> list[Commit]:
    """The tip's line of commits, newest first, down to those that a known commit has."""
    options = "--first-parent", "--no-commit-header", "--encoding=none", "--format=%H%x00%T%x00%P%x00%B%x00"
    fields = os.fsdecode(git(root, "rev-list", *options, tip, "--not", *known, "--")).split("\0")
    commits = [Commit(fields[at].strip(), *fields[at + 1 : at + 4]) for at in range(0, len(fields) - 1, 4)]
    if is_shallow(root):
        # A shallow clone cannot tell which older commits its own have. Eventplan's are the ones on top.
        return list(takewhile(lambda commit: commit.is_sealed, commits)) or commits[:1]
    return commits


def beneath_updates(root: Path, tip: str, base: str) -> str:
    """The first commit from the tip down that is more than a plain merge of the base."""
    while len(parents := git(root, "rev-parse", f"{tip}^@").decode().split()) == 2:
        own, merged = parents
        if not is_ancestor(root, merged, base) or tree_of(root, trial_merge(root, merged, own)) != tree_of(root, tip):
            break
        tip = own
    return tip


def _is_recorded(plan: PlanState, commit: str) -> bool:
    """The plan made it, or has taken it in."""
    made = any(one.journal and one.journal.commit == commit for one in plan.shipments)
    return made or any(one.head == commit for one in plan.deliveries)


def require_own(root: Path, plan: PlanState, tip: str, known: list[str], where: str, may_be_empty: bool) -> None:
    if _is_recorded(plan, tip):
        return
    commits = commits_on(root, tip, *known)
    foreign = next((commit for commit in commits if not commit.is_sealed), None)
    if not commits and not may_be_empty:
        top = commits_on(root, tip, f"{tip}^@")[0]
        if not top.is_sealed:
            foreign = top
    if foreign:
        subject = foreign.message.partition("\n")[0]
        message = (
            f'{where} has a commit that eventplan did not make, or that was changed: {foreign.id[:12]} "{subject}"'
        )
        raise MergeConflictError(message, f"it was left as it is. Name {_another_branch(plan)}.")


def require_no_loss(store: Store, plan: PlanState, tip: str, known: list[str], where: str) -> None:
    """eventplan's own commits may hold what a person did in another plan, or in another copy of this one."""
    if _is_recorded(plan, tip):
        return
    if not (commits := commits_on(store.root, tip, *known)):
        return
    maker = Maker.of(commits[0].message)
    there = maker.plan_as_it_was(store)
    work = maker.work | work_in(there) if there else maker.work
    hint = f"it was left as it is. Carry on from the plan that made it, or name {_another_branch(plan)}."
    if work - work_known_to(plan):
        raise MergeConflictError(f"{where} holds an amendment or a resolution that this plan lacks", hint)
    if maker.plan == plan.id and there is None and not _has_made(plan, commits[0].tree):
        raise MergeConflictError(f"{where} was changed from another copy of this plan", hint)


def _another_branch(plan: PlanState) -> str:
    """A campaign's own commands take no branch."""
    way = f"`{command('publish', plan, '--branch', 'NAME')}`" if plan.created.repository else "--branch"
    return f"another branch with {way}"


def _has_made(plan: PlanState, tree: str) -> bool:
    return tree == plan.tree or any(one.journal and one.journal.git_tree == tree for one in plan.shipments)
