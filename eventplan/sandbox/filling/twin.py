"""A SHA-1 copy of a SHA-256 repository's history. A sandbox's is SHA-1, like the store, and git cannot mix them."""

import subprocess
from pathlib import Path

from eventplan.store.location import cache_folder
from eventplan.store.locks import Lock
from eventplan.store.store import short_hash
from eventplan.vcs.disk import replace_file
from eventplan.vcs.git import git, git_environment, make_repository

_EXPORT = "fast-export", "--signed-tags=strip", "--tag-of-filtered-object=drop", "--reencode=no", "--mark-tags"


def twin_folder(root: Path) -> Path:
    return cache_folder() / "histories" / short_hash(root)


def twin_of(root: Path, commits: list[str]) -> tuple[Path, dict[str, str]] | None:
    """The copy, with every ref and these commits, and each commit's name in it. None if git cannot convert it."""
    folder = twin_folder(root)
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    wanted = git(root, "for-each-ref") + " ".join(commits).encode()
    with Lock.take(folder.with_suffix(".lock")):
        stamp = folder / "stamp"
        if not stamp.is_file() or stamp.read_bytes() != wanted:
            make_repository(folder)
            stamp.unlink(missing_ok=True)
            if not _convert(root, folder, commits):
                return None
            replace_file(stamp, wanted)
        theirs, ours = (dict(map(str.split, (folder / name).read_text().splitlines())) for name in ("theirs", "ours"))
    return folder, {name: ours[mark] for mark, name in theirs.items()}


def _convert(root: Path, folder: Path, commits: list[str]) -> bool:
    chosen = "--exclude=refs/stash", "--all", *commits
    exporting = ["git", "-C", str(root), *_EXPORT, f"--export-marks={folder}/theirs", *chosen]
    importing = ["git", "-C", str(folder), "fast-import", "--quiet", "--force", f"--export-marks={folder}/ours"]
    with subprocess.Popen(
        exporting, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=git_environment(root, hermetic=False)
    ) as source:
        done = subprocess.run(importing, stdin=source.stdout, capture_output=True, env=git_environment(folder, True))
    return not (done.returncode or source.returncode)
