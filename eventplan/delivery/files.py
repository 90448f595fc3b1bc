"""Carrying out a journal on the user's files: all of it, or with a rollback none."""

import logging
import os
import shlex
from collections.abc import Collection

from eventplan.delivery.userfiles import CollisionError, Journal, UserFiles
from eventplan.domain import events as ev
from eventplan.domain.candidates import Collision, display_path, split_path
from eventplan.domain.conflicts import conflicts_of, places
from eventplan.domain.effects import Written
from eventplan.domain.errors import EventplanError, MergeConflictError, PlanError
from eventplan.domain.ids import Diff, TreeId
from eventplan.domain.moves import command, objection
from eventplan.domain.state import PlanState
from eventplan.domain.wording import some
from eventplan.vcs.git import run_git, split
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.sparse import left_out
from eventplan.vcs.trees import Trees


def reversal(journal: ev.JournalFact) -> Diff:
    return {path: (entry, journal.before[path]) for path, entry in journal.after.items()}


def _collided(collisions: list[Collision], doing: str, plan: PlanState) -> MergeConflictError:
    conflicts = conflicts_of(collisions)
    hint = f"nothing was changed. Move those edits aside, then run `{command(doing, plan)}`."
    if doing == "apply" and not objection(plan, ev.CandidateOpened):
        hint = f"nothing was changed. Run `{command('rebase', plan)}` to carry the result onto your files as they are."
    return MergeConflictError(f"cannot {doing}: your own edits collide with it in {places(conflicts)}", hint, conflicts)


def work_out(
    files: UserFiles, base: TreeId, wanted: Diff, doing: str, plan: PlanState, merger: Merger | None = None
) -> Journal:
    absent = {path for path, (old, _) in wanted.items() if old and not os.path.lexists(f"{files.root}/{path}")}
    if outside := sorted(left_out(files.root, absent)):
        widen = shlex.join(
            ["git", "sparse-checkout", "add", *sorted({os.path.dirname(path) or path for path in outside})]
        )
        hint = f"nothing was changed. Run `{widen}` first, or make a branch with --branch."
        raise PlanError(f"cannot {doing}: your sparse checkout leaves out {some(outside)}", hint)
    journal, collisions = files.work_out(base, wanted, merger)
    if collisions:
        raise _collided(collisions, doing, plan)
    return journal


class Writing:
    """The plan's open apply or undo."""

    def __init__(self, files: UserFiles, trees: Trees, plan: PlanState) -> None:
        assert plan.shipment is not None
        self._files = files
        self._trees = trees
        self._plan = plan
        self._journal = plan.shipment.open_journal
        self._undoing = isinstance(self._journal, ev.UndoStarted)
        # An undo brings back the permissions and folders that its apply found.
        applied = plan.shipment.started
        self._permissions, self._folders = (applied.permissions, applied.folders) if self._undoing else ({}, [])

    def finish(self) -> Written:
        """After a crash: write the rest, or roll back if the user's edits since collide."""
        journal = self._journal
        self._files.tidy(journal.before, journal.after)
        wanted = {path: (old, journal.after[path]) for path, old in journal.before.items()}
        rest, collisions = self._files.work_out(self._trees.write(self._plan.tree, journal.before), wanted)
        if collisions:
            return Written(self._roll_back(f"{display_path(collisions[0].path)} was edited after the crash"))
        error, refusal, _ = self.carry_out(rest)
        return Written(error, None if isinstance(refusal, MergeConflictError) else refusal)

    def carry_out(self, rest: Journal | None = None) -> Written:
        files = self._files
        part = rest or self._journal
        try:
            files.write(part.before, part.after, self._permissions, self._folders)
            files.prune([path for path, entry in self._journal.after.items() if entry is None], self._folders)
        except CollisionError as error:
            why = f"{display_path(error.collision.path)} was edited meanwhile"
            refusal = _collided([error.collision], "undo" if self._undoing else "apply", self._plan)
            return Written(self._roll_back(why, part.after.keys() - error.written), refusal)
        except KeyboardInterrupt as error:
            return Written(self._roll_back("interrupted"), error)
        except (OSError, EventplanError) as error:
            hint = "they are as they were. Mend that, then try again."
            return Written(self._roll_back(str(error)), PlanError(f"could not write your files: {error}", hint))
        if not self._undoing:
            self._name_ignored()
        return Written()

    def _roll_back(self, why: str, unwritten: Collection[str] = ()) -> str:
        files = self._files
        journal = self._journal
        files.tidy(journal.before, journal.after)
        base = self._trees.write(self._plan.tree, journal.after)
        wanted = {path: pair for path, pair in reversal(journal).items() if path not in unwritten}
        while wanted:
            back, collisions = files.work_out(base, wanted)
            if not collisions:
                try:
                    files.write(back.before, back.after, journal.permissions, journal.folders)
                    break
                except CollisionError as error:
                    files.tidy(back.before, back.after)
                    collisions = [error.collision]
                    wanted = {path: pair for path, pair in wanted.items() if path not in error.written}
            # A file that the user has edited since is theirs.
            theirs = {path for item in collisions for path in (item.path, *item.related)} & wanted.keys()
            wanted = {path: pair for path, pair in wanted.items() if theirs and path not in theirs}
        files.prune([path for path, entry in journal.before.items() if entry is None], journal.folders)
        return f"rolled back: {why}"

    def _name_ignored(self) -> None:
        """A file that a subplan added by force is not in the user's index, so their next commit would miss it."""
        root = self._files.root
        added = [path for path, entry in self._journal.before.items() if entry is None and not split_path(path)[0]]
        if not added:
            return
        listing = os.fsencode("".join(f"./{path}\0" for path in added))
        ignored = split(run_git(root, "check-ignore", "-z", "--stdin", stdin=listing).stdout)
        if ignored:
            add = shlex.join(["git", "add", "-f", "--", *(os.path.relpath(root / path) for path in ignored)])
            logging.getLogger("eventplan").warning("git ignores some of the new files. To track them, run `%s`.", add)
