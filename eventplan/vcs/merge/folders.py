"""Noticing that one side may have renamed a folder to which the other added a file."""

from collections.abc import Callable

from eventplan.domain.ids import Diff, TreeId
from eventplan.vcs.trees import Trees, is_folder, parents_of


def has_folder(trees: Trees, tree: TreeId, changes: dict[str, str | None], folder: str) -> bool:
    stays = any(changes.get(path, entry) for path, entry in trees.files(trees.subtree(tree, folder), f"{folder}/"))
    return stays or any(entry and path.startswith(f"{folder}/") for path, entry in changes.items())


def may_be_renamed(
    trees: Trees, base: TreeId, theirs: Diff, we_have: Callable[[str], bool], we_touched: Callable[[str], bool]
) -> bool:
    added = {path.rpartition("/")[0] for path, (old, _) in theirs.items() if old is None}
    if not added:
        return False
    for folder in {parent for path in added for parent in parents_of(f"{path}/")}:
        if is_folder(trees.entry(base, folder)) and not we_have(folder):
            return True
    after = {path: new for path, (_, new) in theirs.items()}
    emptied = {parent for path, new in after.items() if new is None for parent in parents_of(path)}
    return any(we_touched(folder) and not has_folder(trees, base, after, folder) for folder in emptied)
