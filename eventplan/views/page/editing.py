"""Files as text to edit: a subplan's own, and those in which it collides."""

from eventplan.domain.candidates import RESOURCES, Revision, display_path
from eventplan.domain.errors import ValidationError
from eventplan.domain.ids import Changes, Entry, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.vcs.merge.lines import with_markers
from eventplan.vcs.trees import FILE, LINK, Trees, check_path, hash_of, mode_of
from eventplan.views.changeset import work_of

MAX_EDITED_BYTES = 1 << 20


def _text(trees: Trees, entry: Entry | None) -> str | None:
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


def text_of(trees: Trees, plan: PlanState, sub: Subplan, path: str) -> str:
    if (text := _text(trees, trees.file(work_of(trees, plan, sub).tree, _own_path(plan, path)))) is None:
        why = "only UTF-8 text up to 1 MiB, with one kind of line ending, can be"
        raise ValidationError(f"{path} cannot be edited here: {why}", "use `eventplan amend --edit`.")
    return text


def _entries(trees: Trees, plan: PlanState, tree: TreeId, files: dict[str, str]) -> Changes:
    paths = {_own_path(plan, path): text for path, text in files.items()}
    return {path: trees.blob(text.encode(), mode_of(trees.file(tree, path) or FILE)) for path, text in paths.items()}


def edit_of(trees: Trees, plan: PlanState, sub: Subplan, files: dict[str, str]) -> Revision:
    tree = work_of(trees, plan, sub).tree
    return Revision(tree, trees.write(tree, _entries(trees, plan, tree, files)))


def resolution_of(trees: Trees, plan: PlanState, sub: Subplan, files: dict[str, str]) -> Changes:
    return _entries(trees, plan, work_of(trees, plan, sub).tree, files)


def marked_conflicts(trees: Trees, plan: PlanState, sub: Subplan) -> list[tuple[str, str | None]]:
    """Each file in which it collides, whole, with ours, the base and theirs between markers. None if it is no text."""
    if sub.state is not SubplanState.CONFLICTED or sub.revision is None:
        return []
    merged = work_of(trees, plan, None).tree
    ours, (base, theirs) = (
        (sub.revision.tree, sub.corrections.lacks[0].revision) if sub.corrections.lacks else (merged, sub.revision)
    )

    def marked(path: str, kind: str) -> str | None:
        entries = [trees.file(tree, path) for tree in (ours, base, theirs)]
        if kind != "content" or any(
            _text(trees, entry) is None for entry in (entries[0], entries[1] or entries[0], entries[2])
        ):
            return None
        return _text(
            trees, trees.blob(with_markers([trees.read(entry) if entry else b"" for entry in entries], "--diff3"))
        )

    return [(display_path(item.path), marked(item.path, item.kind)) for item in sub.clash.conflicts or ()]
