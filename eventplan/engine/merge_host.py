"""Running the user's own merge drivers, and `regenerate`. Each gets a sandbox, never the user's files."""

import os
import re
import shlex
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from eventplan.domain.candidates import Revision
from eventplan.domain.commands import Ended
from eventplan.domain.ids import CheckKey, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState
from eventplan.domain.work import Network, Regeneration, Spec
from eventplan.engine.aside import Aside, aside
from eventplan.engine.jobs import plain_job
from eventplan.sandbox.boundaries import Boundaries
from eventplan.store.secrets import in_the_environment, note_secrets
from eventplan.store.store import Store
from eventplan.vcs.git import run_git, split
from eventplan.vcs.gitfolders import git_folder
from eventplan.vcs.merge.drivers import Driver, Made, Versions

# Where the plan has no timeout.
DRIVER_SECONDS = 60
REGENERATE_SECONDS = 600
_FILES = {"O": ".merge_file_base", "A": ".merge_file_ours", "B": ".merge_file_theirs"}


class MergeHost:
    def __init__(
        self,
        store: Store,
        plan: PlanState,
        boundaries: Callable[[], Boundaries],
        is_cancelled: Callable[[], bool] = bool,
    ) -> None:
        self._is_cancelled = is_cancelled
        self._store = store
        self._plan = plan
        self._boundaries = boundaries
        self._stack = ExitStack()
        self._mutex = threading.Lock()
        self._closed = False

    def close(self) -> None:
        """This also ends a command that is running."""
        with self._mutex:
            self._closed = True
            self._stack.close()

    @cached_property
    def _aside(self) -> Aside:
        with self._mutex:
            if self._closed:
                raise KeyboardInterrupt
            return self._stack.enter_context(aside(self._store, self._boundaries(), self._plan))

    @cached_property
    def _config(self) -> dict[str, str]:
        if self._store.checkout is None:
            return {}
        listed = run_git(self._store.root, "config", "-z", "--get-regexp", r"^merge\.(.*\.driver|default)$").stdout
        return dict(row.partition("\n")[::2] for row in split(listed))

    def configured(self, paths: Iterable[str], attributes: Mapping[str, bytes]) -> dict[str, Driver]:
        if not self._config:
            return {}
        repository = git_folder(self._store.root)
        if not repository:
            return {}
        with tempfile.TemporaryDirectory(prefix="eventplan-attributes-") as folder:
            for path, content in attributes.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(content)
            asked = (
                f"--git-dir={repository}",
                "--work-tree=.",
                "check-attr",
                "-z",
                "--stdin",
                "merge",
                "conflict-marker-size",
            )
            listing = os.fsencode("".join(f"{path}\0" for path in paths))
            rows = split(run_git(Path(folder), *asked, stdin=listing, env={"GIT_INDEX_FILE": f"{folder}/.none"}).stdout)
        found = {}
        for path, name, size in zip(rows[::6], rows[2::6], rows[5::6], strict=True):
            name = self._config.get("merge.default", "") if name == "unspecified" else name
            if command := self._config.get(f"merge.{name}.driver"):
                found[path] = Driver(f"merge.{name}", command, partial(self._merge, name, command, size))
        return found

    def _merge(
        self, name: str, command: str, size: str, path: str, versions: Versions, around: Callable[[], TreeId]
    ) -> Made:
        trees = self._store.trees
        labels = {"S": "base", "X": "ours", "Y": "theirs", "%": "%"}
        values = _FILES | labels | {"L": size if size.isdecimal() else "7", "P": shlex.quote(path)}
        files = {file: entry or trees.blob(b"") for file, entry in zip(_FILES.values(), versions, strict=True)}
        line = re.sub(r"%(.)", lambda match: values.get(match[1], match[0]), command)
        ended = self._run(Spec(run=line), trees.write(around(), dict(files)), DRIVER_SECONDS, lambda _: True)
        merged = None
        if not ended.failure and ended.tree:
            merged = trees.file(ended.tree, _FILES["A"])
        if not merged:
            return Made(None, f'the merge driver "{name}" failed: {_why(ended)}', ended.output)
        return Made({path: merged}, None, ended.output)

    def regenerate(self, rule: Regeneration, tree: TreeId) -> Made:
        trees = self._store.trees
        wanted = matcher(rule.paths)
        stale = [path for path, _ in trees.files(tree) if wanted(path)]
        spec = Spec(run=rule.run, network=Network.HOST)
        ended = self._run(spec, tree, REGENERATE_SECONDS, lambda inputs: not any(map(matcher(inputs), stale)))
        if ended.failure or not ended.tree:
            return Made(None, f"`{rule.run}` failed: {_why(ended)}", ended.output)
        return Made(
            {path: new for path, (_, new) in trees.diff(tree, ended.tree).items() if wanted(path)}, None, ended.output
        )

    def _run(self, spec: Spec, tree: TreeId, seconds: float, is_sound: Callable[[list[str]], bool]) -> Ended:
        """A `prepare` step is left out unless its inputs are sound: it would fail on a stale lock file."""
        job = plain_job(self._plan, CheckKey(0), tree, spec)
        job.prepare = [step for step in job.prepare if step.inputs is not None and is_sound(step.inputs)]
        job.protect = []
        job.mends = True
        ended = self._aside.run(job, self._plan.settings.timeout_seconds or seconds, self._is_cancelled)
        if ended.tree:
            note_secrets(self._store, in_the_environment(self._plan), Revision(tree, ended.tree), ended)
        return ended


def _why(ended: Ended) -> str:
    return ended.failure.message.partition("\n")[0] if ended.failure else "it left no result"
