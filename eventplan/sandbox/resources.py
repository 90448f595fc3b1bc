"""The boundary algebra: which resources share a sandbox."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Resource:
    """A checkout, a folder or a file. `parents` are the ids of the resources that contain it."""

    id: str
    parents: Sequence[str] = ()
    sandboxable: bool = False
    strategy: str = "none"
    location: str | None = None


Registry = Mapping[str, Resource]


def _require(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is None:
            raise ValueError(f"{name} cannot be None")


def is_sandbox_boundary(resource: Resource) -> bool:
    _require(resource=resource)
    return resource.sandboxable and resource.strategy != "none"


def sandbox_boundary(resource: Resource, resource_registry: Registry) -> Resource | None:
    """The nearest sandboxable ancestor, the resource itself included. Of equally near ones, the first listed."""
    _require(resource=resource, resource_registry=resource_registry)
    queue = deque([resource])
    seen = {resource.id}
    while queue:
        current = queue.popleft()
        if is_sandbox_boundary(current):
            return current
        for parent in current.parents:
            if parent not in seen and parent in resource_registry:
                seen.add(parent)
                queue.append(resource_registry[parent])
    return None


def compute_sandbox_domains(
    resources: Iterable[Resource], resource_registry: Registry
) -> dict[str | None, list[Resource]]:
    """Resources by the id of their boundary. Those with none are under the key None."""
    _require(resources=resources, resource_registry=resource_registry)
    domains: dict[str | None, list[Resource]] = {}
    for resource in resources:
        boundary = sandbox_boundary(resource, resource_registry)
        domains.setdefault(boundary.id if boundary else None, []).append(resource)
    return domains


class BoundaryCache:
    """Remembers boundaries by resource id. Clear it when the registry changes."""

    def __init__(self) -> None:
        self._boundaries: dict[str, Resource | None] = {}

    def get_boundary(self, resource: Resource, resource_registry: Registry) -> Resource | None:
        _require(resource=resource, resource_registry=resource_registry)
        if resource.id not in self._boundaries:
            self._boundaries[resource.id] = sandbox_boundary(resource, resource_registry)
        return self._boundaries[resource.id]

    def clear(self) -> None:
        self._boundaries.clear()

    def __len__(self) -> int:
        return len(self._boundaries)
