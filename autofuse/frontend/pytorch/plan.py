"""Turns an ATen graph into one that calls fused regions, and records what was left to PyTorch and why."""

from __future__ import annotations

import heapq
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from autofuse.frontend.pytorch.cleanup import clean
from autofuse.frontend.pytorch.partition import Cluster, find_clusters
from autofuse.frontend.pytorch.region import Region, extract
from autofuse.frontend.pytorch.seeds import draw_seeds
from autofuse.frontend.pytorch.support import is_view, obstacle, readers_of
from autofuse.frontend.pytorch.tensors import DTYPES, SYMBOLIC, aten, example, hint, is_tensor, layout_of

MAX_NAME_PARTS = 4


@dataclass(frozen=True)
class Fusion:
    """A region at one place in a graph. `examples` are the traced call's arguments, with a `Layout` for a tensor."""

    name: str
    region: Region
    device: torch.device
    examples: tuple[Any, ...]
    operators: tuple[str, ...]  # as the model called them, before they were decomposed

    @cached_property
    def key(self) -> str:
        """Equal for fusions that can share their kernels."""
        return repr((self.region, self.device, self.examples))


@dataclass(frozen=True)
class Plan:
    module: fx.GraphModule
    fusions: list[Fusion]
    left: Counter[tuple[str, str]]  # the operators that PyTorch runs, each with the reason


def plan(module: fx.GraphModule, launcher: Callable[[Fusion], Callable[..., Sequence[torch.Tensor]]]) -> Plan:
    """`launcher` gives the function that runs a fusion. `module` is used up."""
    graph = module.graph
    clean(graph)
    reasons = _reasons(graph)
    fused = [node for node, reason in reasons.items() if not reason and not is_view(node)]
    draw_seeds(graph, fused)
    follows = _sequence_of_effects(graph, set(fused))
    clusters = find_clusters(graph, set(fused), follows)
    _fold_updates(graph, clusters)

    rewritten, fusions = fx.Graph(), []
    values: dict[fx.Node, fx.Node] = {}
    for task in _schedule(graph, set(fused), clusters, follows):
        if isinstance(task, fx.Node):
            values[task] = rewritten.node_copy(task, values.__getitem__)
            continue
        region, inputs, sizes = extract(task)
        fusions.append(_fusion(task, region, inputs, sizes))
        arguments = [values[node] if isinstance(node, fx.Node) else node for node in [*inputs, *sizes]]
        for position, (node, kind) in enumerate(zip(inputs, region.inputs, strict=True)):
            if is_tensor(node) and not kind.is_tensor:
                arguments[position] = rewritten.call_method("item", (values[node],))
        results = rewritten.call_function(launcher(fusions[-1]), tuple(arguments), name="fusion")
        for position, node in enumerate(task.outputs):
            values[node] = rewritten.call_function(operator.getitem, (results, position), name=node.name)
            values[node].meta = node.meta
    left = Counter((str(node.target), reason) for node in values if (reason := reasons.get(node)) and _does_work(node))
    return Plan(fx.GraphModule(module, rewritten), fusions, left)


def _reasons(graph: fx.Graph) -> dict[fx.Node, str | None]:
    """For each call, why it stays with PyTorch, or None."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    has_gpu = any(example(node).is_cuda for node in graph.nodes if is_tensor(node))
    reasons: dict[fx.Node, str | None] = {}
    has_mutated = False
    for node in calls:
        has_mutated |= _mutates(node)
        reason = "it updates a tensor that others read" if _mutates(node) else obstacle(node)
        if not reason and not is_view(node):
            if has_mutated:
                reason = "it follows an update in place"
            elif has_gpu and not example(node).is_cuda:
                reason = "it runs on the CPU, in a graph for a GPU"
        reasons[node] = reason
    return reasons


def _mutates(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _does_work(node: fx.Node) -> bool:
    is_alias = node.target is operator.getitem or (isinstance(node.target, OpOverload) and node.target.is_view)
    is_empty = is_tensor(node) and hint(example(node).numel()) == 0
    return not is_alias and not is_empty and not isinstance(example(node), (*SYMBOLIC, int, float))


def _sequence_of_effects(graph: fx.Graph, fused: set[fx.Node]) -> dict[fx.Node, fx.Node]:
    """Keeps random draws, collectives and other libraries' operators in the order in which they were written."""

    def has_effects(target: Any) -> bool:
        if isinstance(target, OpOverload):
            return target.namespace not in ("aten", "prims") or torch.Tag.nondeterministic_seeded in target.tags
        return isinstance(target, torch._ops.HigherOrderOperator)

    ordered = [node for node in graph.nodes if node not in fused and has_effects(node.target)]
    return dict(zip(ordered[1:], ordered, strict=False))


def _fold_updates(graph: fx.Graph, clusters: Sequence[Cluster]) -> None:
    """Lets a region write an input's new value in place, if nothing else reads the old one."""
    producers = {node: cluster for cluster in clusters for node in cluster.outputs}
    users: dict[fx.Node, list[Cluster]] = defaultdict(list)
    for cluster in clusters:
        for node in cluster.body:
            users[node].append(cluster)
    for update in graph.find_nodes(op="call_function", target=aten.copy_.default):
        destination, value = update.args[:2]
        if destination.op != "placeholder" or (producer := producers.get(value)) is None:
            continue
        old, new = example(destination), example(value)
        others = (reader for reader in readers_of(destination) if reader is not update and reader.op != "output")
        is_alike = (old.dtype, old.device, *map(str, old.shape)) == (new.dtype, new.device, *map(str, new.shape))
        if is_alike and all(users[reader] == [producer] for reader in others):
            update.replace_all_uses_with(destination)
            graph.erase_node(update)
            producer.updates[destination] = value
            if all(users[reader] == [producer] for reader in readers_of(value)):
                producer.outputs.remove(value)


def _schedule(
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
        read = {operand for node in cluster.body for operand in node.all_input_nodes}.difference(cluster.body)
        tasks[first], needs[first] = cluster, [*read, *cluster.updates]
    wanted = {node for operands in needs.values() for node in operands}
    for node in reversed(nodes):
        if node not in fused and (node in wanted or not is_view(node)):
            tasks[position[node]] = node
            needs[position[node]] = [*node.all_input_nodes, *([follows[node]] if node in follows else [])]
            wanted.update(node.all_input_nodes)

    # From the first update in place on, every node is PyTorch's and waits for all that came before.
    tail = next(number for number, node in enumerate(nodes) if _mutates(node) or node.op == "output")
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


def _fusion(cluster: Cluster, region: Region, inputs: Sequence[fx.Node], sizes: Sequence[fx.Node | int]) -> Fusion:
    def example_of(node: fx.Node, is_array: bool) -> Any:
        if is_array:
            return layout_of(example(node))
        return DTYPES[example(node).dtype].convert(1) if is_tensor(node) else hint(example(node))

    examples = [example_of(node, kind.is_tensor) for node, kind in zip(inputs, region.inputs, strict=True)]
    examples += [hint(example(size)) if isinstance(size, fx.Node) else size for size in sizes]
    origins = [node.meta.get("original_aten") or node.target for node in cluster.body if not is_view(node)]
    weights = Counter(_short_name(origin) for origin in origins)
    chief = dict(weights.most_common(MAX_NAME_PARTS))  # an operator that was broken into many parts says the most
    name = "+".join(name for name in weights if name in chief)
    return Fusion(name, region, example(cluster.body[-1]).device, tuple(examples), tuple(weights))


def _short_name(target: Any) -> str:
    name = str(getattr(target, "_opname", target)).strip("_").removeprefix("native_")
    return name.partition("_legit")[0].removesuffix("_data").removesuffix("_forward").removesuffix("_with_indices")
