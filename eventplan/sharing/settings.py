"""Which repository a team shares. This is read by every command, so it imports little."""

import os
from pathlib import Path

from eventplan.store.shares import Team
from eventplan.vcs.git import run_git


class TeamFinder:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._configured: str | None = None
        self._teams: dict[str, Team] = {}

    def __call__(self, fresh_seconds: float) -> Team | None:
        if self._configured is None and "EVENTPLAN_SHARED" not in os.environ:
            self._configured = os.fsdecode(run_git(self._root, "config", "eventplan.shared").stdout)
        if not (url := os.environ.get("EVENTPLAN_SHARED", self._configured or "").strip()):
            return None
        if url not in self._teams:
            from eventplan.sharing.team import GitTeam

            self._teams[url] = GitTeam(url, self._root, fresh_seconds)
        return self._teams[url]
