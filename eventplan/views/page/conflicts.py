"""A conflict as a person settles it: what each side did, whose lines they are, and the file with its markers."""

from eventplan.domain.candidates import Collision, Revision, display_path
from eventplan.domain.ids import Entry, Record, TreeId
from eventplan.domain.state import PlanState
from eventplan.domain.subplans import Subplan, SubplanState
from eventplan.vcs.merge.lines import with_markers
from eventplan.vcs.trees import Trees
from eventplan.views.changeset import work_of
from eventplan.views.page.editing import editable_text


def _marked(trees: Trees, collision: Collision, entries: list[Entry | None]) -> str | None:
    ours, base, theirs = entries
    if collision.kind != "content" or any(editable_text(trees, one) is None for one in (ours, base or ours, theirs)):
        return None
    texts = [trees.read(entry) if entry else b"" for entry in entries]
    return editable_text(trees, trees.blob(with_markers(texts, "--diff3")))


def _deed(trees: Trees, collision: Collision, among: list[Collision], change: Revision) -> str:
    """What one side did to the paths that collide."""
    own = collision.path, *collision.related
    # Two renames of one file collide at three paths.
    paths = [*own, *(other.path for other in among if not set(own).isdisjoint(other.related))]
    pairs = {path: [trees.file(tree, path) for tree in change] for path in paths}
    gone = [display_path(path) for path, (old, new) in pairs.items() if old and not new]
    made = [display_path(path) for path, (old, new) in pairs.items() if new and not old]
    if gone and made:
        return f"renamed {gone[0]} to {made[0]}"
    if trees.entry(change.tree, collision.path) and not pairs[collision.path][1]:
        return "made it a folder"
    if gone:
        return "deleted it"
    if made:
        return "added it"
    if collision.kind == "mode":
        return "changed its mode"
    return "edited it" if any(old != new for old, new in pairs.values()) else "moved its folder"


def _authors(trees: Trees, plan: PlanState, collision: Collision, base: TreeId) -> list[str]:
    """Of the earlier writers of a file, those whose lines are the ones that collide. Others' may have been replaced."""
    earlier = collision.subplans[:-1]
    wanted = [hunk.ours for hunk in collision.hunks]
    if len(earlier) < 2 or not (wanted and all(wanted)):
        return earlier
    entries = [trees.file(base, collision.path)]
    entries += [(plan.subplans[name].changes or {}).get(collision.path) for name in earlier]
    texts = [editable_text(trees, entry) or "" for entry in entries]
    found = set()
    for lines in wanted:
        for line in filter(str.strip, lines.splitlines()):
            counts = [text.splitlines().count(line) for text in texts]
            found.update([name for name, old, new in zip(earlier, counts, counts[1:], strict=False) if new > old][-1:])
    return [name for name in earlier if name in found] or earlier


def conflict_files(trees: Trees, plan: PlanState, sub: Subplan) -> list[Record]:
    """`marked` is the whole file, with ours, the base and theirs between markers. None if it is no text."""
    if sub.state is not SubplanState.CONFLICTED or sub.revision is None:
        return []
    collisions = list(sub.clash.conflicts or ())
    lacks = sub.corrections.lacks
    ours = sub.revision.tree if lacks else work_of(trees, plan, None).tree
    theirs = lacks[0].revision if lacks else sub.revision

    def described(collision: Collision) -> Record:
        authors = _authors(trees, plan, collision, plan.base)
        first = _deed(trees, collision, collisions, Revision(theirs.base, ours))
        second = _deed(trees, collision, collisions, theirs)
        whose = f"your amendment of {sub.name}" if lacks else sub.name
        entries = [trees.file(tree, collision.path) for tree in (ours, *theirs)]
        return {
            "path": display_path(collision.path),
            "marked": _marked(trees, collision, entries),
            "authors": authors,
            "story": f"{', '.join(authors) or 'You'} {first}, and {whose} {second}.",
        }

    return list(map(described, collisions))
