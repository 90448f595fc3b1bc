"""Workers for an execute actor: a program's own function, which writes in a sandbox's folder."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from eventplan.actors.attempt import AttemptRun
from eventplan.actors.job import Job
from eventplan.actors.rooms import Room
from eventplan.domain.errors import ValidationError
from eventplan.domain.failure import Failure
from eventplan.domain.ids import Record
from eventplan.domain.news import Ended
from eventplan.domain.work import Definition, Program, Spec
from eventplan.sandbox.boundaries import Boundaries
from eventplan.workers.sandboxed import LocalWorkers

ACTOR = Definition("(execute actor)", [], Spec(actor=True))
# It returns its tool calls.
Act = Callable[[Path], list[Record]]


class _ActorRun(AttemptRun):
    def __init__(self, act: Act, *given: Any) -> None:
        super().__init__(*given)
        self._act = act

    def _work(self, room: Room, ended: Ended) -> None:
        project = room.held.project
        if project.blueprint.strategy == "overlay":
            raise ValidationError("an execute actor cannot work in an overlay", 'use sandbox = "auto".')
        project.enter()
        try:
            ended.tool_calls = self._act(project.path)
        except Exception as error:
            ended.failure = Failure.of(error)
        ended.tree = room.held.capture()


class ActorWorkers(LocalWorkers):
    blocks = True
    program = Program.ACTOR

    def __init__(self, boundaries: Boundaries, home: str | os.PathLike[str] | None, act: Act) -> None:
        super().__init__(boundaries, home)
        self._act = act

    def _dispatch(self, job: Job) -> None:
        if job.spec.actor:  # a program's own code stays on its own thread, where Ctrl-C reaches it
            self._tell(self._attempt(job))
        else:
            super()._dispatch(job)

    def _run_for(self, job: Job) -> Callable[..., AttemptRun]:
        return partial(_ActorRun, self._act) if job.spec.actor else AttemptRun
