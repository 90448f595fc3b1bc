"""Apply and undo. The event that starts each is its journal, so any later command can finish it or roll it back."""

import logging
import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from eventplan.delivery.branch import check_name, create_branch, make_commits, push_remote
from eventplan.delivery.userfiles import CollisionError, Journal, UserFiles
from eventplan.domain import events as ev
from eventplan.domain.chain import Event
from eventplan.domain.errors import EventplanError, MergeConflictError, PlanError
from eventplan.domain.state import PlanState, Record, split_path
from eventplan.engine.session import Session, current_user, open_session
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.checkouts import Checkout
from eventplan.store.location import default_store
from eventplan.store.locks import Lock
from eventplan.store.store import Store
from eventplan.vcs.git import run_git, split
from eventplan.vcs.trees import Diff
from eventplan.views.status import command, conflicts_of, display_path, has_passed, next_command, places


@contextmanager
def _exclusive(store: Store, plan: PlanState, root: Path) -> Iterator[UserFiles]:
    """Two applies to one folder never interleave, whatever their plans or stores."""
    boundaries = Boundaries(root, plan.settings, store.folder)
    with ExitStack() as stack:
        for folder in sorted(boundary.root for boundary in boundaries.all):
            stack.enter_context(Lock.take(folder))
        yield UserFiles(store, boundaries)


def _fields(session: Session, root: Path, journal: Journal) -> Record:
    store = session.store
    assert store.checkout is not None
    where = {"root": os.path.relpath(root, store.folder), "checkout": store.checkout.claim()}
    return {**vars(journal), "user": current_user(), **where}


def _checkout_of(store: Store, journal: Event) -> Checkout | None:
    """Where a journal was written. None if that checkout is gone, or is on another machine."""
    assert store.checkout is not None and store.folder is not None
    place = journal.data.get("checkout"), (store.folder / journal.data["root"]).resolve()
    return store.checkout if store.checkout.is_(*place) else store.checkout.other(*place)


def _applies_here(session: Session) -> list[Event]:
    return [event for event in session.state.applies if _checkout_of(session.store, event) is session.store.checkout]


def _reversed(data: Record) -> Diff:
    return {path: (entry, data["before"][path]) for path, entry in data["after"].items()}


def _has_branch(plan: PlanState, root: Path, branch: str, tree: str) -> bool:
    """Whether the plan made this branch of this tree, and the branch still holds those commits."""
    check_name(root, branch)
    made = plan.branches.get(branch)
    if made is None or made.data["tree"] != tree:
        return False
    return not run_git(root, "merge-base", "--is-ancestor", made.data["commit"], f"refs/heads/{branch}").returncode


def apply(session: Session, root: Path, branch: str | None, partial: bool) -> None:
    plan, trees = session.state, session.store.trees
    if plan.state == "execute.conflicted":
        hint = f"run `{next_command(plan, False) or command('status', plan)}`."
        raise MergeConflictError(f"cannot apply plan {plan.id}: it has conflicts", hint)
    session.require("apply_started", "apply")
    here = _applies_here(session)
    tree, applied = trees.write(plan.tree, plan.pending), here[-1].data["tree"] if here else None
    if applied == tree if branch is None else _has_branch(plan, root, branch, tree):
        return
    if not has_passed(plan) and not partial:
        rest = command("apply", plan, "--partial", *(["--branch", branch] if branch else []))
        first = next_command(plan, False) or command("status", plan)
        hint = f"run `{first}`, or take what merged, unchecked, with `{rest}`."
        raise PlanError(f"cannot apply plan {plan.id}: {plan.error or 'it did not complete'}", hint)
    if branch is not None:
        commit = make_commits(session.store, Boundaries(root, plan.settings, session.store.folder), plan, branch)
        fields = _fields(session, root, Journal())
        session.commit(ev.ApplyStarted(tree=tree, branch=branch, commit=commit, remote=push_remote(root), **fields))
        if error := _finish_branch(session, root):
            raise PlanError(error, "choose another name.")
        return
    with _exclusive(session.store, plan, root) as files:
        base = applied or plan.base
        journal = _work_out(files, base, trees.diff(base, tree), "apply", plan.id)
        session.commit(ev.ApplyStarted(tree=tree, **_fields(session, root, journal)))
        _carry_out(session, files)
    _name_ignored(root, [path for path, entry in journal.before.items() if entry is None and not split_path(path)[0]])


def _name_ignored(root: Path, added: list[str]) -> None:
    """A file that a subplan added by force is not in the user's index, so their next commit would miss it."""
    listing = os.fsencode("".join(f"./{path}\0" for path in added))
    if added and (ignored := split(run_git(root, "check-ignore", "-z", "--stdin", stdin=listing).stdout)):
        add = shlex.join(["git", "add", "-f", "--", *(os.path.relpath(root / path) for path in ignored)])
        logging.getLogger("eventplan").warning("git ignores some of the new files. To track them, run `%s`.", add)


def undo(session: Session, root: Path) -> None:
    plan, store = session.state, session.store
    if not plan.applies and plan.branches:
        hint = f"run `git branch -D {shlex.quote(list(plan.branches)[-1])}`."
        raise PlanError(f"plan {plan.id} made a branch, and changed no files", hint)
    if not plan.applies:
        raise PlanError(
            f"plan {plan.id} is not applied, so there is nothing to undo", "`eventplan list` shows the plans."
        )
    session.require("undo_started", "undo")
    last = (_applies_here(session) or plan.applies)[-1]
    if (there := _checkout_of(store, last)) and there is not store.checkout:
        options = ["-C", str(there.root)] + ["--store", str(store.folder)] * (default_store(there.root) != store.folder)
        hint = f"run `eventplan {shlex.join(options)} undo {plan.id}`."
        raise PlanError(f"plan {plan.id} was applied in another checkout", hint)
    with _exclusive(store, plan, root) as files:
        base = store.trees.write(last.data["tree"], last.data["after"])
        journal = _work_out(files, base, _reversed(last.data), "undo", plan.id)
        session.commit(ev.UndoStarted(reverses=last.version, **_fields(session, root, journal)))
        _carry_out(session, files)


def _collided(collisions: list[Record], doing: str, plan_id: str) -> MergeConflictError:
    conflicts = conflicts_of(collisions)
    hint = f"nothing was changed. Move those edits aside, then run `eventplan {doing} {shlex.quote(plan_id)}`."
    hint += " Or add `--branch NAME`, and merge that with git." if doing == "apply" else ""
    return MergeConflictError(f"cannot {doing}: your own edits collide with it in {places(conflicts)}", hint, conflicts)


def _work_out(files: UserFiles, base: str, wanted: Diff, doing: str, plan_id: str) -> Journal:
    journal, collisions = files.work_out(base, wanted)
    if collisions:
        raise _collided(collisions, doing, plan_id)
    return journal


def _restoring(plan: PlanState) -> tuple[dict[str, int], list[str]]:
    """The permissions and folders that going forward must bring back: an undo's, from its apply."""
    assert plan.journal is not None
    data = plan.being_undone().data if plan.journal.type == "undo_started" else {"permissions": {}, "folders": []}
    return data["permissions"], data["folders"]


def _end(session: Session, error: str | None) -> None:
    assert session.state.journal is not None
    if session.state.journal.type == "undo_started":
        session.commit(ev.UndoErrored(error=error) if error else ev.UndoComplete())
    else:
        session.commit(ev.ApplyErrored(error=error) if error else ev.ApplyComplete())


def _carry_out(session: Session, files: UserFiles, rest: Journal | None = None) -> None:
    """Write the journal's change, or after a crash the `rest` of it."""
    plan = session.state
    assert plan.journal is not None
    data, (permissions, folders) = plan.journal.data, _restoring(plan)
    doing = plan.journal.type.removesuffix("_started")
    before, after = (rest.before, rest.after) if rest else (data["before"], data["after"])
    try:
        files.write(before, after, permissions, folders)
        files.prune([path for path, entry in data["after"].items() if entry is None], folders)
    except CollisionError as collision:
        why = f"rolled back: {display_path(collision.record['path'])} was edited meanwhile"
        _roll_back(session, files, why, after.keys() - collision.written)
        if rest is None:
            raise _collided([collision.record], doing, plan.id) from None
        return
    except (OSError, EventplanError, KeyboardInterrupt) as error:
        _roll_back(session, files, f"rolled back: {str(error) or 'interrupted'}")
        if isinstance(error, KeyboardInterrupt):
            raise
        raise PlanError(
            f"could not write your files: {error}", "they are as they were. Mend that, then try again."
        ) from error
    _end(session, None)


def _roll_back(session: Session, files: UserFiles, why: str, unwritten: Collection[str] = ()) -> None:
    plan = session.state
    assert plan.journal is not None
    data = plan.journal.data
    files.tidy(data["before"], data["after"])
    base = session.store.trees.write(plan.tree, data["after"])
    wanted = {path: pair for path, pair in _reversed(data).items() if path not in unwritten}
    while wanted:
        journal, collisions = files.work_out(base, wanted)
        if not collisions:
            try:
                files.write(journal.before, journal.after, data["permissions"], data["folders"])
                break
            except CollisionError as collision:
                files.tidy(journal.before, journal.after)
                collisions = [collision.record]
                wanted = {path: pair for path, pair in wanted.items() if path not in collision.written}
        # A file that the user has edited since is theirs.
        theirs = {path for item in collisions for path in (item["path"], *item["related"])} & wanted.keys()
        wanted = {path: pair for path, pair in wanted.items() if theirs and path not in theirs}
    files.prune([path for path, entry in data["before"].items() if entry is None], data["folders"])
    _end(session, why)


def _finish_branch(session: Session, root: Path) -> str | None:
    assert session.state.journal is not None
    error = create_branch(root, session.state.journal.data["branch"], session.state.journal.data["commit"])
    _end(session, error)
    return error


def recover(store: Store, plan_id: str) -> str | None:
    """Finish an apply or undo whose process died, or roll it back if the user's edits since collide. Says which."""
    with open_session(store, plan_id) as session:
        plan = session.state
        # A checkout that has moved settles its own, when it is next used.
        if (journal := plan.journal) is None or (checkout := _checkout_of(store, journal)) is None:
            return None
        data, root = journal.data, checkout.root
        if data.get("branch"):
            _finish_branch(session, root)
        else:
            with _exclusive(store, plan, root) as files:
                files.tidy(data["before"], data["after"])
                wanted = {path: (old, new) for path, (new, old) in _reversed(data).items()}
                rest, collisions = files.work_out(store.trees.write(plan.tree, data["before"]), wanted)
                if collisions:
                    _roll_back(session, files, f"rolled back: {collisions[0]['path']} was edited after the crash")
                else:
                    _carry_out(session, files, rest)
    what = f"the interrupted {journal.type.removesuffix('_started')} of plan {plan_id}"
    return f"Rolled back {what} ({plan.error.removeprefix('rolled back: ')})." if plan.error else f"Finished {what}."
