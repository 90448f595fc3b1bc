"""The routes under /page: what the page's script draws. They are no contract."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import islice

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from eventplan.domain.errors import EventplanError, ValidationError
from eventplan.domain.ids import JobKey, Record
from eventplan.domain.state import PlanState
from eventplan.frontends.web.answers import campaign_of, json_answer, number, plan_of
from eventplan.project import Project, plans_of
from eventplan.store.location import clones_folder
from eventplan.store.store import PlanSummary, Store
from eventplan.views import output
from eventplan.views.campaigns import campaign_status, distinct_changes
from eventplan.views.changeset import attempt_meant
from eventplan.views.page.conflicts import conflict_files
from eventplan.views.page.editing import text_of
from eventplan.views.page.needs import Needs
from eventplan.views.page.progress import of_pieces, of_repositories
from eventplan.views.page.review import Review, Reviewed, summary
from eventplan.views.page.view import details, output_text, view
from eventplan.views.words import plain_stage

_LISTED = 200
_MAX_MATCHES = 200


def _words(plan: PlanSummary) -> str:
    is_published = plan.published and plan.state == "complete" and not plan.live
    return "published" if is_published else plain_stage(plan.phase, plan.state, plan.live)


class _Kept:
    """A plan's state, so that each request folds only the events since the last."""

    def __init__(self, _: str) -> None:
        self.plan = PlanState()
        self.lock = threading.RLock()


class Screens:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._kept = lru_cache(maxsize=8)(_Kept)
        self._review = lru_cache(maxsize=8)(self._new_review)
        self._files = lru_cache(maxsize=32)(self._list_files)
        self._campaigns = lru_cache(maxsize=4)(lambda name, _version: of_repositories(plans_of(project).open(), name))

    def _new_review(self, _plan_id: str) -> Review:
        return Review(plans_of(self._project).open().trees)

    @contextmanager
    def _state(self, store: Store, plan_id: str, at: int | None) -> Iterator[PlanState]:
        kept = self._kept(plan_id)
        with kept.lock:
            store.advance(plan_id, kept.plan)
            yield kept.plan if at in (None, kept.plan.version) else store.load(plan_id, at)

    def read_ahead(self) -> None:
        """The page opens on the latest plan, and a browser takes a while to start."""
        with suppress(EventplanError), self._state(*plans_of(self._project).find(None), None) as plan:
            if not plan.collected:
                self._files(plan.id, plan.version, None, None, None)

    def listing(self, _: Request) -> Response:
        if not plans_of(self._project).exists():
            return json_answer([])
        store = plans_of(self._project).open()
        rows: list[Record] = [
            {"plan": one.id, "name": one.name, "state": one.state, "at": one.created_at} | {"words": _words(one)}
            for one in store.plans(_LISTED, outside=clones_folder())
        ]
        for first in filter(None, map(store.first_event, store.campaigns()[:_LISTED])):
            state = "processing" if store.is_live(first.plan_id) else "campaign"
            rows.append({"campaign": first.plan_id, "name": first.data["name"], "state": state, "at": first.at})
        return json_answer(sorted(rows, key=lambda row: row["at"], reverse=True))

    @cached_property
    def _needs(self) -> Needs:
        return Needs(plans_of(self._project).open(), clones_folder())

    def needs(self, _: Request) -> Response:
        plans = plans_of(self._project)
        if not plans.exists():
            return json_answer([])
        plans.take_in()
        return json_answer(self._needs.cards())

    def campaign(self, request: Request) -> Response:
        store, campaign_id = campaign_of(self._project, request)
        campaign, progress = self._campaigns(campaign_id, store.last_version(campaign_id))
        members = campaign.select([])
        # Read first: a change that slips in afterwards then refuses an action, and is never published unseen.
        versions = {member.repository.name: store.last_version(member.plan_id) for member in members}
        match request.path_params["what"]:
            case "view":
                status = campaign_status(store, campaign, members)
                return json_answer({"status": status, "versions": versions, "progress": progress})
            case "changes":
                with store.using_objects():
                    groups = distinct_changes(store, members)
                return json_answer([{"repositories": group.repositories, "plan": group.plan_id} for group in groups])
        raise HTTPException(404)

    def _list_files(
        self, plan_id: str, at: int, name: str | None, rival: str | None, since: int | None
    ) -> list[Reviewed]:
        store, _ = plans_of(self._project).find(plan_id)
        with self._state(store, plan_id, at) as plan:
            if name is None:
                return self._review(plan_id).of_plan(plan, store.load(plan_id, since) if since else None)
            return self._review(plan_id).of_subplan(plan, sub := plan.find(name), attempt_meant(sub, None, rival))

    def _changes(self, store: Store, plan_id: str, query: QueryParams, at: int | None) -> Record:
        if "rival" in query and "subplan" not in query:
            raise ValidationError("`rival` needs `subplan`", "name the subplan whose rival it is.")
        if "since" in query and "subplan" in query:
            raise ValidationError("`since` is for the whole plan", "leave it out.")
        if store.is_collected(plan_id):
            return {"files": [], "hunks": [], "note": "gc has freed this plan's files."}
        if at is None:
            at = store.last_version(plan_id)
        files = self._files(plan_id, at, query.get("subplan"), query.get("rival"), number(query.get("since"), "since"))
        if (index := number(query.get("file"), "file")) is None:
            return {"files": list(map(summary, files)), "at": at}
        if index >= len(files):
            raise HTTPException(404)
        return self._review(plan_id).lines(files[index])

    def plan(self, request: Request) -> Response:
        query = request.query_params
        what = request.path_params["what"]
        store, plan_id = plan_of(self._project, request)
        at = number(query.get("at"), "at")
        name = query.get("subplan")
        if what == "pulse":
            return json_answer({"live": store.is_live(plan_id), "last": store.last_version(plan_id)})
        if what == "progress":
            return json_answer(of_pieces(store, plan_id, at or store.last_version(plan_id)))
        if what == "changes":
            return json_answer(self._changes(store, plan_id, query, at))
        if what == "output":
            stored = query.get("stored")
            attempt = number(query.get("attempt"), "attempt")
            if stored and not (len(stored) == 40 and stored.isalnum()):
                raise ValidationError("stored must be a hash")
            key = JobKey.of_attempt(name, attempt) if name and attempt else None
            if (name or attempt is not None) and (stored or key is None):
                raise ValidationError("say in one way which output", "give `stored`, or `subplan` and `attempt`.")
            if key:
                # It may have ended since the event that is shown.
                with self._state(store, plan_id, None) as plan:
                    stored = next((one.stored for one in output.pieces(plan, name) if one.key == key), None)
            return json_answer(output_text(store, plan_id, key, stored))
        # Asked first, so that a plan which has just ended is never shown as abandoned.
        live = at is None and store.is_live(plan_id)
        with self._state(store, plan_id, at) as plan:
            match what:
                case "view":
                    return json_answer(view(store, plan, live, at is None))
                case "subplan":
                    return json_answer(details(plan, plan.find(name or "")))
                case "conflicts":
                    return json_answer(
                        [] if plan.collected else conflict_files(store.trees, plan, plan.find(name or ""))
                    )
                case "text":
                    return json_answer(
                        text_of(store.trees, plan, plan.find(name) if name else None, query.get("path", ""))
                    )
                case "search":
                    pieces = [] if plan.collected else list(output.pieces(plan, None))
                case _:
                    raise HTTPException(404)
        found = islice(output.search(store, plan_id, pieces, query.get("words", "")), _MAX_MATCHES)
        return json_answer([[piece.title, piece.subplan, piece.choice, line, text] for piece, line, text in found])
