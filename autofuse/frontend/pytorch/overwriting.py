"""Results that go where an operand was: updates of the graph's inputs, and the memory of dead intermediates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from autofuse.frontend.pytorch.batching import batch_updates
from autofuse.frontend.pytorch.lowering import LOWERINGS, REDUCTION
from autofuse.frontend.pytorch.partition import Cluster
from autofuse.frontend.pytorch.region import Region
from autofuse.frontend.pytorch.support import is_library_result, is_view, only_reads, readers_of, root_of
from autofuse.frontend.pytorch.tensors import aten, example, have_one_layout, is_dense, is_tensor, layout_of
from autofuse.ir.concretize import concretize
from autofuse.ir.partition import partition
from autofuse.ir.signature import Layout


def fold_updates(graph: fx.Graph, clusters: Sequence[Cluster]) -> None:
    """Lets a region write an input's new value in place, if nothing else reads the old one."""
    producers = {node: cluster for cluster in clusters for node in cluster.outputs}
    users: dict[fx.Node, list[Cluster]] = defaultdict(list)
    for cluster in clusters:
        for node in cluster.body:
            users[node].append(cluster)
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    updates = [copy for copy in copies if copy.args[0].op == "placeholder" and copy.args[1] in producers]
    # A kernel with a reduction cannot overwrite what it reads, so each of these would take a launch of its own.
    costly = [update for update in updates if _reduces(producers[update.args[1]])]
    for update in [*(update for update in updates if update not in costly), *batch_updates(graph, costly)]:
        destination, value = update.all_input_nodes
        producer = producers[value]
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

    def recycled(self, cluster: Cluster, region: Region, operands: Sequence[Any], examples: Sequence[Any]) -> Region:
        if _reduces(cluster):
            return region
        inputs = operands[: len(region.inputs)]
        dead = {position: node for position, node in enumerate(inputs) if self._dies_in(cluster, node)}
        results = list(region.results)
        for number, output in enumerate(cluster.outputs):
            position = next((at for at, node in dead.items() if _can_hold(node, output, operands)), None)
            if position is not None:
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


def _reduces(cluster: Cluster) -> bool:
    return any(LOWERINGS[node.target].kind == REDUCTION for node in cluster.body)


def _can_hold(buffer: fx.Node, value: fx.Node, sizes: Sequence[Any]) -> bool:
    old, new = example(buffer), example(value)
    if not is_tensor(buffer) or old.dtype != new.dtype or not is_dense(old):
        return False
    are_row_major = all(layout_of(x) == Layout.dense(layout_of(x).shape) for x in (old, new))
    is_reshape = are_row_major and statically_known_true(old.numel() == new.numel())
    return have_one_layout(buffer, value) or (is_reshape and shape_argument(value, sizes).count(-1) <= 1)


def shape_argument(node: fx.Node, sizes: Sequence[Any]) -> list[Any]:
    """The shape of `node` in numbers and in the nodes among `sizes`, with -1 for an extent that none of them holds."""
    known = {str(example(size)): size for size in sizes if isinstance(size, fx.Node) and not is_tensor(size)}
    return [extent if type(extent) is int else known.get(str(extent), -1) for extent in example(node).shape]
