"""Which of the files that appeared in a sandbox belong to its result."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from eventplan.domain.candidates import RESOURCES
from eventplan.domain.errors import SandboxError
from eventplan.sandbox.filling.mirror import mirror
from eventplan.vcs.disk import entry_at, open_up, remove
from eventplan.vcs.git import run_git, split
from eventplan.vcs.trees import parents_of, too_deep

_MAX_PATHSPECS = 200


class NewFiles:
    """Asks git, from a repository that holds only the ignore rules: the subplan may have done anything to its own."""

    def __init__(self, folder: Path, rules: Path, excludes: str) -> None:
        self._folder = folder
        self._rules = rules
        self._excludes = excludes

    @cached_property
    def _options(self) -> tuple[str, ...]:
        files = {"HEAD": b"ref: refs/heads/main\n", "info/exclude": os.fsencode(self._excludes)}
        mirror(str(self._rules), files, ["objects", "refs"])
        return f"--git-dir={self._rules}", "--work-tree=."

    def _list(self, *options: str, env: Mapping[str, str] | None = None, may_open: bool = True) -> list[str]:
        command = "--literal-pathspecs", *self._options, "ls-files", "-z", "--exclude-standard", *options
        done = run_git(self._folder, *command, env=env, hermetic=True)
        if done.returncode:
            raise SandboxError(f"cannot list the new files in {self._folder}: {os.fsdecode(done.stderr)}")
        if done.stderr and may_open:  # it warns of a folder that it may not read
            open_up(self._folder)
            return self._list(*options, env=env, may_open=False)
        # git only warns of a folder that it cannot reach, and would leave its files out. It gives no code,
        # and cuts a long warning short.
        if "--ignored" not in options and (b"too long" in done.stderr or len(done.stderr) > 4000):
            raise too_deep(os.fsdecode(done.stderr).partition("'")[2])
        return split(done.stdout)

    def _under(self, roots: Collection[str], *options: str) -> list[str]:
        wanted = {root for root in roots if root != RESOURCES and os.path.basename(root).lower() != ".git"}
        if not wanted:
            return []
        paths = self._list("--others", *options, "--", *(wanted if len(wanted) <= _MAX_PATHSPECS else ()))
        return [path for path in paths if not wanted.isdisjoint([path, *parents_of(path)])]

    def unignored(self, roots: Collection[str]) -> list[str]:
        paths = self._under(roots)
        while repositories := [path for path in paths if path.endswith("/")]:
            # git does not look inside a repository that the subplan made, but its files are edits like any other.
            for path in repositories:
                remove(self._folder / path / ".git")
            paths = self._under(roots)
        return paths

    def outermost_ignored(self) -> list[str]:
        paths = {path.rstrip("/") for path in self._list("--others", "--ignored", "--directory")}
        # git also lists a folder all of whose files happen to be ignored. It only counts if it says so itself.
        paths -= {parent for path in paths for parent in parents_of(path) if f"{parent}/.gitignore" not in paths}
        return sorted(path for path in paths if paths.isdisjoint(parents_of(path)))

    def unignored_at_the_top(self) -> set[str]:
        return set(self._list("--others", "--directory", "--no-empty-directory"))

    def forced(self, index: Path) -> list[str]:
        """The ignored files that an index tracks, as it does after `git add -f` or `git mv`."""
        return self._list("--cached", "--ignored", env={"GIT_INDEX_FILE": str(index)})

    def moved(self, roots: Collection[str], deleted: Mapping[str, str]) -> list[str]:
        """Where a plain `mv` took files that were tracked although they are ignored. They must not just be deleted."""
        ignored = self._under(roots, "--ignored") if deleted else []
        if not ignored:
            return []
        listing = os.fsencode("".join(f"./{path}\0" for path in deleted))
        command = *self._options, "check-ignore", "--no-index", "-z", "--stdin"
        forced = [path[2:] for path in split(run_git(self._folder, *command, stdin=listing, hermetic=True).stdout)]
        names = {os.path.basename(path) for path in forced}
        entries = {deleted[path] for path in forced}
        if not forced:
            return []
        return [path for path in ignored if os.path.basename(path) in names or entry_at(self._folder / path) in entries]
