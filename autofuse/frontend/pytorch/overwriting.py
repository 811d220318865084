"""Results that go where an operand was: updates of the graph's inputs, and the memory of dead intermediates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import fx

from autofuse.frontend.pytorch.lowering import LOWERINGS, REDUCTION
from autofuse.frontend.pytorch.partition import Cluster
from autofuse.frontend.pytorch.region import Region
from autofuse.frontend.pytorch.support import is_library_result, is_view, only_reads, readers_of, root_of
from autofuse.frontend.pytorch.tensors import aten, element_count, example, have_one_layout, is_dense, is_tensor
from autofuse.ir.concretize import concretize
from autofuse.ir.partition import partition


def fold_updates(graph: fx.Graph, clusters: Sequence[Cluster]) -> None:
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


class Recycler:
    """Lets an elementwise region overwrite a tensor that nothing reads after it. That spares memory and the cache."""

    def __init__(self, tasks: Sequence[fx.Node | Cluster]) -> None:
        self._last_reader: dict[fx.Node, fx.Node | Cluster] = {}
        self._escaped: set[fx.Node] = set()
        self._owned = {node for task in tasks if isinstance(task, Cluster) for node in task.outputs}
        self._is_one_kernel: dict[str, bool] = {}
        for task in tasks:
            roots = map(root_of, task.operands if isinstance(task, Cluster) else task.all_input_nodes)
            if isinstance(task, Cluster) or is_view(task) or only_reads(task):
                self._last_reader.update(dict.fromkeys(roots, task))
            else:
                self._escaped.update(roots)

    def recycled(self, cluster: Cluster, region: Region, inputs: Sequence[fx.Node], examples: Sequence[Any]) -> Region:
        if any(LOWERINGS[step.target].kind == REDUCTION for step in region.steps):
            return region
        dead = {position: node for position, node in enumerate(inputs) if self._dies_in(cluster, node)}
        results = list(region.results)
        for number, output in enumerate(cluster.outputs):
            if (position := next((at for at, node in dead.items() if _can_hold(node, output)), None)) is not None:
                results[number] = replace(results[number], order=None, into=position)
                del dead[position]
        in_place = replace(region, results=tuple(results))
        return in_place if in_place != region and self._needs_no_copy(in_place, examples) else region

    def _dies_in(self, cluster: Cluster, node: fx.Node) -> bool:
        is_private = (node in self._owned or is_library_result(node)) and node not in self._escaped
        return is_private and self._last_reader[node] is cluster and example(node).device == cluster.device

    def _needs_no_copy(self, region: Region, examples: Sequence[Any]) -> bool:
        """A kernel that reads an element elsewhere than it writes it would go through a second buffer."""
        if (key := repr((region, examples))) not in self._is_one_kernel:
            concrete = concretize(region.trace(*examples), region.signature(examples))
            self._is_one_kernel[key] = len(partition(concrete.writes, concrete.examples)) == 1
        return self._is_one_kernel[key]


def _can_hold(buffer: fx.Node, value: fx.Node) -> bool:
    old, new = example(buffer), example(value)
    if not is_tensor(buffer) or old.dtype != new.dtype or not is_dense(old):
        return False
    is_static = all(type(extent) is int for extent in (*old.shape, *new.shape, *old.stride(), *new.stride()))
    is_reshape = is_static and element_count(buffer) == element_count(value) and old.is_contiguous()
    return have_one_layout(buffer, value) or (is_reshape and new.is_contiguous())
