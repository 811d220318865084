"""The order in which regions and PyTorch's own operators run."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from autofuse.frontend.pytorch.partition import Cluster
from autofuse.frontend.pytorch.support import is_view, mutates


def sequence_of_effects(graph: fx.Graph, fused: set[fx.Node]) -> dict[fx.Node, fx.Node]:
    """Keeps random draws, collectives and other libraries' operators in the order in which they were written."""

    def has_effects(target: Any) -> bool:
        if isinstance(target, OpOverload):
            return target.namespace not in ("aten", "prims") or torch.Tag.nondeterministic_seeded in target.tags
        return isinstance(target, torch._ops.HigherOrderOperator)

    ordered = [node for node in graph.nodes if node not in fused and has_effects(node.target)]
    return dict(zip(ordered[1:], ordered, strict=False))


def in_order(
    graph: fx.Graph, fused: set[fx.Node], clusters: Sequence[Cluster], follows: dict[fx.Node, fx.Node]
) -> list[fx.Node | Cluster]:
    """The clusters and the nodes that remain, as close to the original order as their dependences allow."""
    nodes = list(graph.nodes)
    position = {node: number for number, node in enumerate(nodes)}
    tasks: dict[int, fx.Node | Cluster] = {}
    needs: dict[int, list[fx.Node]] = {}
    for cluster in clusters:
        first = min(position[node] for node in [*cluster.outputs, *cluster.updates.values()])
        position.update(dict.fromkeys(cluster.outputs, first))
        tasks[first], needs[first] = cluster, [*cluster.operands, *cluster.updates]
    wanted = {node for operands in needs.values() for node in operands}
    for node in reversed(nodes):
        if node not in fused and (node in wanted or not is_view(node)):
            tasks[position[node]] = node
            needs[position[node]] = [*node.all_input_nodes, *([follows[node]] if node in follows else [])]
            wanted.update(node.all_input_nodes)

    # From the first update in place on, every node is PyTorch's and waits for all that came before.
    tail = next(number for number, node in enumerate(nodes) if mutates(node) or node.op == "output")
    sorter = TopologicalSorter({task: {position[node] for node in needs[task]} for task in tasks if task < tail})
    sorter.prepare()
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for task in sorter.get_ready():
            heapq.heappush(ready, task)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return [tasks[task] for task in [*order, *sorted(tasks.keys() - order)]]
