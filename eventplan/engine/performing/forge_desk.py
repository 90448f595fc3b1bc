"""Performing the questions about pull requests."""

from collections.abc import Callable
from typing import Any

from eventplan.delivery.forges.base import Forge
from eventplan.delivery.forges.choosing import Site
from eventplan.delivery.pull_request import connect
from eventplan.delivery.tender import Tender
from eventplan.domain import forge_questions as asked
from eventplan.domain.deliveries import Delivery
from eventplan.domain.state import PlanState


class ForgeDesk:
    def __init__(self, plan: PlanState, make_tender: Callable[[Delivery, Forge], Tender]) -> None:
        self._plan = plan
        self._make_tender = make_tender
        self._tenders: dict[int, Tender] = {}
        # Hundreds of pieces share one connection.
        self._forges: dict[tuple[str, str], Forge] = {}

    def close(self) -> None:
        for forge in self._forges.values():
            forge.client.close()

    def perform(self, question: asked.ForgeQuestion[Any]) -> object:
        delivery = question.delivery
        if delivery.id not in self._tenders:
            place = delivery.target.forge, delivery.target.forge_url
            if place not in self._forges:
                self._forges[place] = connect(self._plan, Site(*place))
            self._tenders[delivery.id] = self._make_tender(delivery, self._forges[place])
        return _PERFORMERS[type(question)](self._tenders[delivery.id], question)


_PERFORMERS: dict[type, Callable[[Tender, Any], object]] = {
    asked.Look: lambda tender, question: tender.look(question.survey),
    asked.Fetch: lambda tender, question: tender.fetch(question.base),
    asked.ReadPush: lambda tender, question: tender.read_push(question.head, question.tip),
    asked.TryMerge: lambda tender, question: tender.try_merge(question.head, question.tip),
    asked.ReadMerge: lambda tender, question: tender.read_merge(question.commit, question.base),
    asked.FindHindrance: lambda tender, _: tender.hindrance(),
    asked.MergePull: lambda tender, _: tender.merge(),
    asked.ClosePull: lambda tender, _: tender.close_it(),
    asked.ReadFailures: lambda tender, _: tender.failures(),
    asked.Relate: lambda tender, question: tender.relate(question.links, question.more, question.owners),
    asked.Say: lambda tender, question: tender.say(question.key, question.text, question.reviewers),
}
