"""Carrying out several flows side by side."""

from collections import deque
from collections.abc import Sequence
from typing import TypeVar

from eventplan.domain.commands import Command
from eventplan.domain.decide.run import Flow

T = TypeVar("T")


def side_by_side(flows: Sequence[Flow[T]], width: int) -> Flow[list[T]]:
    """Their results, in their order. If one raises, no more begin, and it is raised once the others have ended."""
    waiting = deque(range(len(flows)))
    going: set[int] = set()
    results: dict[int, T] = {}
    errors: list[Exception] = []

    def advance(number: int, commands: Sequence[Command] | None) -> None:
        going.discard(number)
        try:
            if commands is None:
                next(flows[number])
            else:
                flows[number].send(commands)
            going.add(number)
        except StopIteration as stop:
            results[number] = stop.value
        except Exception as error:
            errors.append(error)

    while True:
        while waiting and len(going) < width and not errors:
            advance(waiting.popleft(), None)
        if not going:
            break
        commands = yield
        for number in sorted(going):
            advance(number, commands)
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(flows))]
