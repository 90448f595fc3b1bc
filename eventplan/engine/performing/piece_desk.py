"""Performing the questions about pieces. Each is published as a plan of its own would be."""

from collections.abc import Callable
from contextlib import closing

from eventplan.delivery.deliverer import Deliverer
from eventplan.delivery.divider import Divider
from eventplan.delivery.pull_request import Preview, Publisher
from eventplan.domain import events as ev
from eventplan.domain import splits
from eventplan.domain.candidates import display_path
from eventplan.domain.decide.delivering import publishable
from eventplan.domain.effects import Landing, Written
from eventplan.domain.pieces import Piece
from eventplan.domain.requests import Publish
from eventplan.domain.state import PlanState
from eventplan.store.store import Store


class PieceDesk:
    def __init__(self, store: Store, plan: PlanState, make_deliverer: Callable[[PlanState], Deliverer]) -> None:
        self._store = store
        self._plan = plan
        self._make_deliverer = make_deliverer
        self._divider = Divider(store.trees, plan)
        self._summary = plan.summary
        # For the piece that is being published.
        self._view = PlanState()
        self._deliverer: Deliverer | None = None

    def close(self) -> None:
        if self._deliverer:
            self._deliverer.close()

    @property
    def divider(self) -> Divider:
        if self._summary is not self._plan.summary:
            self._summary = self._plan.summary
            self._divider = Divider(self._store.trees, self._plan)
        return self._divider

    def _publisher(self, request: Publish) -> Publisher:
        return Publisher(self._store, self._plan, publishable(self._plan, request), lambda *_: "")

    def divide(self, request: Publish) -> list[Piece]:
        if delivery := self._plan.pull_request:
            return self.divider.divide(delivery.target.forge)
        # So that a bad token is refused before hours of checks.
        with closing(self._publisher(request)) as publisher:
            return self.divider.divide(publisher.forge)

    def preview(self, request: Publish) -> Preview:
        split = self._plan.split
        with closing(self._publisher(request)) as publisher:
            pieces = list(split.pieces.values()) if self._plan.is_divided else self.divider.divide(publisher.forge)
        listed = [
            {
                "name": piece.name,
                "branch": splits.branch_of(split, piece.name, request.branch),
                "paths": list(map(display_path, piece.paths)),
                "owners": piece.owners,
                "needs": piece.needs,
                "state": splits.state_of(split, piece.name).value,
            }
            for piece in pieces
            if piece.paths
        ]
        action = "update" if split.deliveries else "open"
        return Preview(action if listed else "nothing", publisher.repository, None, publisher.base, pieces=listed)

    def prepare(self, request: Publish) -> Landing | ev.PullRequestEnded | None:
        self.close()
        self._view = self.divider.view(request.piece or "")
        self._deliverer = self._make_deliverer(self._view)
        return self._deliverer.prepare(request)

    def write(self, name: str) -> Written | None:
        assert self._deliverer is not None
        # Its journal has been logged since it was prepared.
        now = self.divider.view(name)
        for attribute in now.__struct_fields__:
            setattr(self._view, attribute, getattr(now, attribute))
        return self._deliverer.write(after_crash=False)
