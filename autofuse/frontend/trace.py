"""The result of tracing: a graph, and how to connect it to later calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from autofuse.frontend.arguments import ArrayInfo
from autofuse.ir.graph import Graph, Input
from autofuse.ir.signature import Layout, Signature

Scalars: TypeAlias = Callable[[Sequence[Any]], "tuple[Any, ...] | None"]
Specialize: TypeAlias = Callable[[Sequence[Any], Callable[..., bool]], "Scalars | None"]


@dataclass(frozen=True)
class Plan:
    """A trace, specialised to the dtypes and layouts of a call. It answers what is left to ask at every call.

    `scalars(leaves)` computes the run-time scalars, or gives None if the trace is stale or was made for other values.
    """

    scalars: Scalars
    # For a written and another array: the distances at which they would meet, and the traced one if they did.
    neighbours: tuple[tuple[int, int, range, int | None], ...]

    def same_overlap(self, addresses: Sequence[Any]) -> bool:
        """Whether the written arrays lie relative to the others as they did when traced."""
        for written, other, near, traced in self.neighbours:
            distance = addresses[other] - addresses[written]
            if (distance if distance in near and addresses[other] else None) != traced:
                return False
        return True


@dataclass(frozen=True, eq=False)
class Trace:
    """Positions count in the values of a call: `(*leaves, *captured, *scalars)`."""

    graph: Graph
    sources: tuple[int, ...]  # the position of each graph input
    integers: tuple[int, ...]  # the position of each size argument
    captured: tuple[Any, ...]  # arrays that did not come as arguments
    updated: tuple[int, ...]  # the positions of the arrays that the function changes
    copies: tuple[tuple[int, int], ...]  # (new array, position): updates that overlap rules out doing in place
    example_scalars: tuple[Any, ...]  # those of the traced call
    rebuild: Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]  # (new arrays, leaves, scalars) -> result
    is_stale: Callable[[], bool]  # whether something that the function read outside its arguments has changed
    kinds: tuple[Any, ...]  # for each leaf, `kind_of` it
    infos: tuple[ArrayInfo | None, ...]  # of the traced call's leaves and captured arrays
    pins_layout: bool  # whether the graph holds only for these very shapes and strides
    specialize: Specialize

    def plan(self, leaves: Sequence[Any], infos: Sequence[ArrayInfo | None]) -> Plan | None:
        """None if this trace cannot serve arguments of these dtypes, layouts and addresses."""
        if tuple(map(kind_of, leaves, infos)) != self.kinds:
            return None
        infos = (*infos, *self.infos[len(infos) :])
        arrays = {position: info for position, info in enumerate(infos) if info}
        layouts = {position: Layout(info.shape, info.strides) for position, info in arrays.items()}
        if self.pins_layout and any(layouts[p] != Layout(i.shape, i.strides) for p, i in enumerate(self.infos) if i):
            return None
        if any(arrays[position].nesting is None for position in self.updated):
            return None
        pairs = zip(self.graph.inputs, self.sources, strict=True)
        read = [source for node, source in pairs if isinstance(node, Input)]
        graph, read_layouts = self.graph, tuple(layouts[source] for source in read)

        @lru_cache(maxsize=4096)
        def accepts(*integers: int) -> bool:
            return graph.accepts(Signature(read_layouts, integers))

        scalars = self.specialize([info and info.shape for info in infos], accepts)
        neighbours = tuple(
            (written, other, arrays[written].near_distances(arrays[other]), self._distance(written, other))
            for written in self.updated
            for other in read
            if other != written
        )
        plan = Plan(scalars, neighbours) if scalars else None
        return plan if plan and plan.same_overlap([info and info.address for info in infos]) else None

    def _distance(self, first: int, second: int) -> int | None:
        a, b = self.infos[first], self.infos[second]
        return b.address - a.address if a and b and a.is_near(b) else None


def kind_of(leaf: Any, info: ArrayInfo | None) -> Any:
    """What a trace takes for granted about an argument."""
    return (info.dtype, len(info.shape), info.on_host) if info else type(leaf)
