"""Conflicts between markers, for a person or an agent to settle."""

import re
from collections import Counter

from eventplan.domain.candidates import Merge, Revision, Side, display_path
from eventplan.domain.effects import EditConflicts, MarkConflicts, Marked, UnfinishedError
from eventplan.domain.errors import MergeConflictError
from eventplan.domain.ids import TreeId
from eventplan.domain.moves import command
from eventplan.domain.state import PlanState
from eventplan.store.secrets import note_typed
from eventplan.store.store import Store
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.trees import Trees

_MARKER = re.compile(rb"^(?:([<>|])\1{6}(?: .*)?|={7}[ \t]*)\r?$", re.MULTILINE)


def _as_merged(trees: Trees, merger: Merger, question: MarkConflicts | EditConflicts) -> Marked:
    merge = merger.favouring(question.tree, question.pending, question.revision, Side.EDIT, question.sides or {})
    tree = trees.write(question.tree, question.pending | merge.changes)
    return Marked(tree, [one.path for one in merge.discarded], tree)


def _with_the_draft(trees: Trees, plain: Marked, question: MarkConflicts | EditConflicts) -> Marked:
    """An earlier edit of a file stands only while the merge gives the very file that was edited."""
    earlier = trees.diff(*question.draft) if question.draft else {}
    edits = {path: new for path, (old, new) in earlier.items() if trees.file(plain.tree, path) == old}
    settled = {path for path, side in (question.sides or {}).items() if side is not Side.EDIT or path in edits}
    return Marked(trees.write(plain.tree, edits), [path for path in plain.paths if path not in settled], plain.tree)


def mark_conflicts(trees: Trees, merger: Merger, question: MarkConflicts | EditConflicts) -> Marked:
    return _with_the_draft(trees, _as_merged(trees, merger, question), question)


def _markers(trees: Trees, tree: TreeId, path: str) -> Counter[bytes]:
    entry = trees.file(tree, path)
    if entry is None or trees.is_huge(entry):
        return Counter()
    return Counter(found[0][:1] for found in _MARKER.finditer(trees.read(entry)))


def _still_marked(trees: Trees, merged: TreeId, revision: Revision, edited: TreeId) -> list[str]:
    found = []
    for path in trees.diff(merged, edited):
        base, theirs = (_markers(trees, side, path) for side in revision)
        # A file may have such lines of its own, as under a heading in reStructuredText.
        own = _markers(trees, merged, path) + (theirs - base) | theirs
        if _markers(trees, edited, path) - own:
            found.append(path)
    return found


def edit_conflicts(store: Store, plan: PlanState, merger: Merger, question: EditConflicts) -> Merge:
    trees = store.trees
    merged = trees.write(question.tree, question.pending)
    plain = _as_merged(trees, merger, question)
    marked, paths, _ = _with_the_draft(trees, plain, question)
    by_editor = question.editor_code is not None
    code = question.editor_code
    edited = question.edited or trees.write(marked, question.files or {})
    note_typed(store, plan, Revision(marked, edited))
    unfinished = _still_marked(trees, merged, question.revision, edited)
    again = command("resolve", plan, "--edit")
    kept = f"what you typed is kept. To go on, run `{again}`."
    draft = Revision(plain.tree, edited)
    if not (code or unfinished):
        changes = {path: new for path, (_, new) in trees.diff(merged, edited).items()}
        merge = merger.remember(question.tree, question.pending, question.revision, Merge(changes), Side.EDIT)
        if merge.conflicts and by_editor and edited != marked:
            why = f"cannot resolve {display_path(merge.conflicts[0].path)}: {merge.conflicts[0].note}"
            raise UnfinishedError(why, f"`{command('logs', plan)}` has the output, and {kept}", draft, [])
        return merge
    why = (
        f"the editor ended with exit code {code}"
        if code
        else f"{display_path(unfinished[0])} still has conflict markers"
    )
    typed = trees.diff(marked, edited)
    finished = [path for path in paths if path in typed and path not in unfinished]
    # To leave an editor with an error, with all of it or none of it done, is how people take their edits back.
    if by_editor and typed and not (code and len(finished) in (0, len(paths))):
        finished = finished if len(finished) < len(paths) else []
        raise UnfinishedError(why, kept, draft, finished)
    if question.files:
        raise MergeConflictError(why, "nothing was changed. Remove them, and try again.")
    raise MergeConflictError(why, f"nothing was changed. Run `{again}` again.")
