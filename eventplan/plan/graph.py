"""Checks on the dependency graph, and the plan's order: dependencies first, then as written."""

from typing import Protocol, TypeVar

from eventplan.domain.errors import ValidationError, did_you_mean


class Node(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs(self) -> list[str]: ...


N = TypeVar("N", bound=Node)


def in_plan_order(definitions: list[N]) -> list[N]:
    index = {definition.name: number for number, definition in enumerate(definitions)}
    if len(index) < len(definitions):
        twice = next(item.name for number, item in enumerate(definitions) if index[item.name] != number)
        raise ValidationError(f'two subplans are named "{twice}"', "give each subplan its own name.")
    ordered = True
    for number, definition in enumerate(definitions):
        for need in definition.needs:
            if need not in index:
                hint = did_you_mean(need, list(index)) or "add that subplan, or remove the dependency."
                raise ValidationError(f'subplan "{definition.name}" needs "{need}", which is not in the plan', hint)
            ordered = ordered and index[need] < number
    # Edges that all point backward cannot form a cycle, and networkx takes longer to import than most plans run.
    return definitions if ordered else [definitions[index[name]] for name in _sorted(definitions, index)]


def _sorted(definitions: list[N], index: dict[str, int]) -> list[str]:
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from(index)
    graph.add_edges_from((need, one.name) for one in definitions for need in one.needs)
    try:
        return list(networkx.lexicographical_topological_sort(graph, key=index.__getitem__))
    except networkx.NetworkXUnfeasible:
        names = [edge[0] for edge in networkx.find_cycle(graph.reverse(copy=False))]
        cycle = " -> ".join([*names, names[0]])
        raise ValidationError(f"circular dependency (a cycle): {cycle}", "remove one of these `needs`.") from None
