"""Files as text to edit: a subplan's own, or the merged result's."""

from eventplan.domain.candidates import RESOURCES, Candidate, Revision
from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import Changes, Entry, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan
from eventplan.domain.wording import some
from eventplan.vcs.merge.merger import Merger
from eventplan.vcs.trees import FILE, LINK, Trees, check_path, hash_of, mode_of
from eventplan.views.changeset import work_of

MAX_EDITED_BYTES = 1 << 20


def editable_text(trees: Trees, entry: Entry | None) -> str | None:
    """None unless a browser's text box would give the same bytes back. It has only one kind of line ending."""
    if entry is None or mode_of(entry) == LINK or trees.objects.size(hash_of(entry)) > MAX_EDITED_BYTES:
        return None
    data = trees.read(entry)
    mixed = b"\r" in data and not data.count(b"\r\n") == data.count(b"\r") == data.count(b"\n")
    if mixed or b"\0" in data:
        return None
    text = data.decode(errors="replace")
    return text if text.encode() == data else None


def _own_path(plan: PlanState, shown: str) -> str:
    resource, colon, inner = shown.partition(":")
    return check_path(f"{RESOURCES}/{resource}/{inner}" if colon and resource in plan.settings.resources else shown)


def text_of(trees: Trees, plan: PlanState, sub: Subplan | None, path: str) -> str:
    if (text := editable_text(trees, trees.file(work_of(trees, plan, sub).tree, _own_path(plan, path)))) is None:
        why = "only UTF-8 text up to 1 MiB, with one kind of line ending, can be"
        raise ValidationError(f"{path} cannot be edited here: {why}", "use `eventplan amend --edit`.")
    return text


def _entries(trees: Trees, plan: PlanState, tree: TreeId, files: dict[str, str]) -> Changes:
    paths = {_own_path(plan, path): text for path, text in files.items()}
    return {path: trees.blob(text.encode(), mode_of(trees.file(tree, path) or FILE)) for path, text in paths.items()}


def edit_of(trees: Trees, plan: PlanState, sub: Subplan | None, files: dict[str, str]) -> Revision:
    tree = work_of(trees, plan, sub).tree
    return Revision(tree, trees.write(tree, _entries(trees, plan, tree, files)))


def owner_of(trees: Trees, plan: PlanState, named: Subplan, edit: Revision) -> Subplan:
    """Of the subplans that wrote the merged files, one into whose own result the edit merges."""
    paths = trees.diff(*edit).keys()
    writers = [sub for sub in reversed(plan.in_merge_order()) if not paths.isdisjoint(sub.changes or ())]
    merger = Merger(trees)
    fit = (sub for sub in (named, *writers) if sub.latest and merger.clean_tree(Candidate(sub.latest.tree, [edit])))
    owner = next(fit, None)
    if owner is None and writers[1:]:
        hint = "follow a subplan's name, and edit its own lines there."
        raise ValidationError(f"the edit touches the lines of several of {some([sub.name for sub in writers])}", hint)
    return owner or named


def resolution_of(trees: Trees, plan: PlanState, sub: Subplan, files: dict[str, str]) -> Changes:
    return _entries(trees, plan, work_of(trees, plan, sub).tree, files)
