"""What settles a path that git's merge by lines does not, or should not. This is the one place that chooses."""

import threading
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from importlib.util import find_spec
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from eventplan.domain.candidates import REGENERATE, STRUCTURED, Outcome
from eventplan.domain.effects import DriverOrder, NeedsDriverError
from eventplan.domain.errors import missing_extra
from eventplan.domain.ids import BlobId, Changes, TreeId
from eventplan.domain.patterns import matcher
from eventplan.domain.state import PlanState
from eventplan.domain.work import MergeStrategy, Regeneration
from eventplan.vcs.trees import Trees, hash_of


class Versions(NamedTuple):
    """Entries of one file. `base` is None if both sides added it."""

    base: str | None
    ours: str
    theirs: str


class Made(NamedTuple):
    changes: Changes | None
    error: str | None = None
    output: BlobId | None = None


class Driver(NamedTuple):
    """For one file. `order` is also given the blank outcome, and the tree around the file."""

    name: str
    version: str
    order: Callable[[Outcome, Versions, TreeId], DriverOrder]


class Host(Protocol):
    """Whoever can say how the user's commands are run."""

    def configured(self, paths: Iterable[str], attributes: Mapping[str, bytes]) -> dict[str, Driver]:
        """The drivers that git's config and attributes give these paths."""

    def regeneration(self, blank: Outcome, rule: Regeneration, tree: TreeId) -> DriverOrder: ...


def require_syntax() -> None:
    if not (find_spec("tree_sitter") and find_spec("yaml")):
        raise missing_extra("merge", 'merge = "structured"')


def _key(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:40]


class Drivers:
    """With no host nothing is run, and each driver is held to what the log says of it. That is how `verify` works."""

    def __init__(self, trees: Trees, plan: PlanState, host: Host | None = None) -> None:
        self._trees = trees
        self._plan = plan
        self._host = host
        self._made: dict[str, Outcome] = {}
        self._unrecorded: list[Outcome] = []
        self._mutex = threading.Lock()

    @property
    def folder_renames(self) -> str:
        return self._plan.created.folder_renames

    @property
    def rules(self) -> list[Regeneration]:
        return self._plan.settings.regenerate

    def take_unrecorded(self) -> list[Outcome]:
        return [self._unrecorded.pop(0) for _ in range(len(self._unrecorded))]

    def _known(self, key: str) -> Outcome | None:
        return self._made.get(key) or self._plan.settling.outcomes.get(key)

    def _is_due(self, blank: Outcome) -> bool:
        """An earlier failure is tried again by each new command, since the user may have mended its cause."""
        if self._host is None or blank.key in self._made:
            return False
        known = self._known(blank.key)
        return known is None or known.error is not None or known.version != blank.version

    def learn(self, blank: Outcome, made: Made) -> None:
        outcome = replace(blank, **made._asdict())
        if outcome != self._known(blank.key):
            self._unrecorded.append(outcome)
        self._made[blank.key] = outcome

    def claimed(self, paths: set[str], attributes: Mapping[str, bytes]) -> dict[str, Driver | None]:
        """The paths that a user's driver merges, even where git could. None is one known only from the log."""
        logged = (one for one in self._plan.settling.outcomes.values() if one.driver not in (STRUCTURED, REGENERATE))
        found: dict[str, Driver | None] = {path: None for one in logged for path in one.paths if path in paths}
        return found | (self._host.configured(paths, attributes) if self._host else {})

    def by_users(
        self, driver: Driver | None, path: str, versions: Versions, around: Callable[[], TreeId]
    ) -> Outcome | None:
        key = _key("user", path, *versions)
        if driver is None:
            return self._plan.settling.outcomes.get(key)
        blank = Outcome(key=key, driver=driver.name, version=driver.version, paths=[path])
        if self._is_due(blank):
            raise NeedsDriverError(driver.order(blank, versions, around()))
        return self._known(key)

    def by_syntax(self, path: str, versions: Versions) -> Outcome | None:
        if self._plan.settings.merge is not MergeStrategy.STRUCTURED:
            return None
        from eventplan.vcs.merge.syntax import bounded, merging

        def merge() -> Made:
            require_syntax()
            if max(self._trees.objects.size(hash_of(entry)) for entry in versions if entry) > merging.MAX_BYTES:
                return Made(None, "it is past the limit of 1 MiB for a merge by syntax")
            texts = [self._trees.read(entry) if entry else b"" for entry in versions]
            try:
                return Made({path: self._trees.blob(bounded.merge_in_time(path, texts))})
            except bounded.UnsettledError as error:
                return Made(None, str(error))

        blank = Outcome(key=_key(STRUCTURED, path, *versions), driver=STRUCTURED, version=merging.VERSION, paths=[path])
        with self._mutex:
            if self._is_due(blank):
                self.learn(blank, merge())
        return self._known(blank.key)

    def rule_for(self, path: str) -> Regeneration | None:
        return next((rule for rule in self.rules if matcher(rule.paths)(path)), None)

    def can_regenerate(self, rule: Regeneration, tree: TreeId) -> bool:
        return self._host is not None or _key(REGENERATE, rule.run, rule.paths, tree) in self._plan.settling.outcomes

    def regenerated(self, rule: Regeneration, paths: list[str], tree: TreeId) -> Outcome:
        key = _key(REGENERATE, rule.run, rule.paths, tree)
        blank = Outcome(key=key, driver=REGENERATE, version=rule.run, paths=paths)
        if self._host and self._is_due(blank):
            raise NeedsDriverError(self._host.regeneration(blank, rule, tree))
        return self._known(key) or replace(blank, error="it is not in the log")
