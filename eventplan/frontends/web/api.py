"""The routes under /api/v1 that only read."""

import json
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from eventplan.frontends.web.answers import campaign_of, json_answer, number, plan_of
from eventplan.project import Project
from eventplan.store.campaigns import load_campaign
from eventplan.views.campaigns import campaign_status


class Api:
    def __init__(self, project: Project) -> None:
        self._project = project

    def plans(self, request: Request) -> Response:
        limit = number(request.query_params.get("limit"), "limit")
        return json_answer(self._project.list(limit=limit))

    def campaign(self, request: Request) -> Response:
        store, campaign_id = campaign_of(self._project, request)
        return json_answer(campaign_status(store, campaign := load_campaign(store, campaign_id), campaign.select([])))

    def plan(self, request: Request) -> Response:
        project = self._project
        query = request.query_params
        store, plan_id = plan_of(project, request)
        at = number(query.get("at"), "at")
        name = query.get("subplan")
        match request.path_params.get("what"):
            case None:
                return json_answer(project.status(plan_id, at=at))
            case "verify":
                return json_answer(project.verify(plan_id))
            case "diff":
                patch = project.diff(plan_id, subplan=name, at=at, resource=query.get("resource"))
                return Response(patch, media_type="text/plain")
            case "logs":
                if name:
                    store.load(plan_id).select(name)  # refuse before the answer has begun
                return StreamingResponse(project.logs(plan_id, subplan=name), media_type="text/plain")
            case "events":
                after = number(request.headers.get("last-event-id") or query.get("after"), "the position") or 0
                return StreamingResponse(self._events(plan_id, after), media_type="text/event-stream")
        raise HTTPException(404)

    async def _events(self, plan_id: str, after: int) -> AsyncIterator[str]:
        """Read from the log at the client's pace. The stream ends with the run, and a browser then asks again."""
        yield "retry: 1000\n\n"
        async for event in self._project.events(plan_id, after=after, follow=True):
            yield f"id: {event.position}\ndata: {json.dumps(event.to_json())}\n\n"
