"""The jobs for the user's own merge drivers, and for `regenerate`. Each gets a sandbox, never the user's files."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path

from eventplan.domain.candidates import Outcome
from eventplan.domain.effects import DriverOrder
from eventplan.domain.ids import TreeId
from eventplan.domain.news import Ended
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState
from eventplan.domain.work import Network, PrepareStep, Regeneration, Spec
from eventplan.store.store import Store
from eventplan.vcs.git import run_git, split
from eventplan.vcs.gitfolders import git_folder
from eventplan.vcs.merge.drivers import Driver, Made, Versions

# Where the plan has no timeout.
DRIVER_SECONDS = 60
REGENERATE_SECONDS = 600
_FILES = {"O": ".merge_file_base", "A": ".merge_file_ours", "B": ".merge_file_theirs"}


class MergeHost:
    def __init__(self, store: Store, plan: PlanState) -> None:
        self._store = store
        self._plan = plan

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
                found[path] = Driver(f"merge.{name}", command, partial(self._merging, size))
        return found

    def _merging(self, size: str, blank: Outcome, versions: Versions, around: TreeId) -> DriverOrder:
        trees = self._store.trees
        labels = {"S": "base", "X": "ours", "Y": "theirs", "%": "%"}
        values = _FILES | labels | {"L": size if size.isdecimal() else "7", "P": shlex.quote(blank.paths[0])}
        files = {file: entry or trees.blob(b"") for file, entry in zip(_FILES.values(), versions, strict=True)}
        line = re.sub(r"%(.)", lambda match: values.get(match[1], match[0]), blank.version)
        tree = trees.write(around, dict(files))
        return DriverOrder(blank, Spec(run=line), tree, self._steps_without([]), DRIVER_SECONDS)

    def regeneration(self, blank: Outcome, rule: Regeneration, tree: TreeId) -> DriverOrder:
        wanted = matcher(rule.paths)
        stale = [path for path, _ in self._store.trees.files(tree) if wanted(path)]
        spec = Spec(run=rule.run, network=Network.HOST)
        return DriverOrder(blank, spec, tree, self._steps_without(stale), REGENERATE_SECONDS, rule.paths)

    def _steps_without(self, stale: list[str]) -> list[PrepareStep]:
        """A `prepare` step that may read a stale file is left out: it would fail on an old lock file."""
        steps = self._plan.settings.prepare
        return [step for step in steps if step.inputs is not None and not any(map(matcher(step.inputs), stale))]

    def read(self, order: DriverOrder, ended: Ended) -> Made:
        trees = self._store.trees
        left = None if ended.failure else ended.tree
        if order.makes is None:
            merged = left and trees.file(left, _FILES["A"])
            if not merged:
                name = order.blank.driver.removeprefix("merge.")
                return Made(None, f'the merge driver "{name}" failed: {_why(ended)}', ended.output)
            return Made({order.blank.paths[0]: merged}, None, ended.output)
        if left is None:
            return Made(None, f"`{order.blank.version}` failed: {_why(ended)}", ended.output)
        wanted = matcher(order.makes)
        changes = {path: new for path, (_, new) in trees.diff(order.tree, left).items() if wanted(path)}
        return Made(changes, None, ended.output)


def _why(ended: Ended) -> str:
    return ended.failure.message.partition("\n")[0] if ended.failure else "it left no result"
