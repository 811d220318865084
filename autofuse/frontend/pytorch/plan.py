"""Turns an ATen graph into one that calls fused regions, and records what was left to PyTorch and why."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.graph import _BoxedCodeGen

from autofuse.frontend.pytorch.batching import batch_casts, convert_together
from autofuse.frontend.pytorch.cleanup import clean
from autofuse.frontend.pytorch.ordering import in_order, sequence_of_effects
from autofuse.frontend.pytorch.overwriting import Recycler, fold_updates, shape_argument
from autofuse.frontend.pytorch.partition import Cluster, find_clusters
from autofuse.frontend.pytorch.passes import split_passes
from autofuse.frontend.pytorch.region import Region, extract
from autofuse.frontend.pytorch.scatters import is_in_place, scatter_in_place
from autofuse.frontend.pytorch.seeds import draw_seeds
from autofuse.frontend.pytorch.shortcuts import copy_call
from autofuse.frontend.pytorch.support import is_view, mutates, obstacle, origin_of
from autofuse.frontend.pytorch.tensors import (
    DTYPES,
    SYMBOLIC,
    aten,
    example,
    have_one_layout,
    hint,
    is_tensor,
    layout_of,
)

MAX_NAME_PARTS = 4
BATCHED = "one launch copies many small tensors"
IN_PLACE = "it writes a part of a tensor in place"

Boxed = Callable[[list[Any]], Any]
"""Takes its arguments as a list and empties it, so that saved tensors are freed early."""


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
    """A graph as the text of a `Boxed` function."""

    source: str
    names: dict[str, Any]  # the function's globals
    attributes: dict[str, Any]  # the constants and subgraphs that it reads from `self`
    fusions: list[Fusion]
    left: Counter[tuple[str, str]]  # the operators that PyTorch runs, each with the reason

    def function(self, launchers: Sequence[Callable[..., Sequence[torch.Tensor]]]) -> Boxed:
        """`launchers` run the fusions, one each."""
        names, calls = dict(self.names), {_label(number): launch for number, launch in enumerate(launchers)}
        exec(compile(self.source, "<autofuse plan>", "exec"), names)
        return partial(names["forward"], SimpleNamespace(**self.attributes, **calls))


def plan(module: fx.GraphModule) -> Plan:
    """`module` is used up."""
    graph = module.graph
    clean(graph)
    scatter_in_place(graph)
    batch_casts(graph)
    reasons = _reasons(graph)
    fused = [node for node, reason in reasons.items() if not reason and not is_view(node)]
    draw_seeds(graph, fused)
    follows = sequence_of_effects(graph, set(fused))
    clusters = [part for whole in find_clusters(graph, set(fused), follows) for part in split_passes(whole)]
    fold_updates(graph, clusters)

    rewritten, fusions = fx.Graph(), list[Fusion]()
    values: dict[fx.Node, fx.Node] = {}
    tasks = in_order(graph, set(fused), clusters, follows)
    recycler = Recycler(tasks)
    for task in tasks:
        if isinstance(task, fx.Node):
            values[task] = copy_call(rewritten, task, values)
            continue
        region, inputs, sizes = extract(task)
        examples = _examples(region, inputs, sizes)
        region = recycler.recycled(task, region, [*inputs, *sizes], examples)
        _emit(rewritten, _label(len(fusions)), region, [*inputs, *sizes], task.outputs, values)
        fusions.append(_fusion(task, region, examples))
    left = Counter((_name(node), reason) for node in values if (reason := reasons.get(node)) and _does_work(node))
    left.update((str(aten._foreach_copy_.default), BATCHED) for node in values if _is_batch(node))
    attributes = {str(node.target): getattr(module, str(node.target)) for node in graph.find_nodes(op="get_attr")}
    rewritten.set_codegen(_BoxedCodeGen())
    code = rewritten.python_code("self")
    return Plan(code.src, code.globals, attributes, fusions, left)


def _label(number: int) -> str:
    return f"fusion{number}"


def _emit(
    graph: fx.Graph,
    label: str,
    region: Region,
    operands: Sequence[Any],
    outputs: Sequence[fx.Node],
    values: dict[fx.Node, fx.Node],
) -> None:
    """Adds the call of a region to `graph`, and its results to `values`."""
    arguments: list[Any] = [values[node] if isinstance(node, fx.Node) else node for node in operands]
    for position, kind in enumerate(region.inputs):
        if is_tensor(operands[position]) and not kind.is_tensor:
            arguments[position] = graph.call_method("item", (arguments[position],))
    fresh, positions = graph.call_module(label, tuple(arguments)), itertools.count()
    for node, result in zip(outputs, region.results, strict=False):
        if result.into is None:
            values[node] = graph.call_function(operator.getitem, (fresh, next(positions)))
        elif have_one_layout(node, operands[result.into]):
            values[node] = arguments[result.into]
        else:
            shape = fx.map_arg(shape_argument(node, operands), values.__getitem__)
            values[node] = graph.call_function(aten._unsafe_view.default, (arguments[result.into], shape))


def _reasons(graph: fx.Graph) -> dict[fx.Node, str | None]:
    """For each call, why it stays with PyTorch, or None."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    has_gpu = any(example(node).is_cuda for node in graph.nodes if is_tensor(node))
    reasons: dict[fx.Node, str | None] = {}
    has_mutated = False
    for node in calls:
        has_mutated |= mutates(node)
        reason = "it updates a tensor that others read" if mutates(node) else obstacle(node)
        if is_in_place(node):
            reason = IN_PLACE
        elif not reason and not is_view(node):
            if has_mutated:
                reason = "it follows an update in place"
            elif has_gpu and not example(node).is_cuda:
                reason = "it runs on the CPU, in a graph for a GPU"
        reasons[node] = reason
    return reasons


def _name(node: fx.Node) -> str:
    target = node.meta.get("original_aten", node.target) if is_in_place(node) else node.target
    return str(target if isinstance(target, torch._ops.OperatorBase) else getattr(target, "__name__", target))


def _does_work(node: fx.Node) -> bool:
    is_alias = node.target is operator.getitem or (isinstance(node.target, OpOverload) and node.target.is_view)
    is_empty = is_tensor(node) and hint(example(node).numel()) == 0
    return not (is_alias or is_empty or _is_batch(node) or isinstance(example(node), (*SYMBOLIC, int, float)))


def _is_batch(node: fx.Node) -> bool:
    return node.target in (convert_together, aten._foreach_copy_.default)


def _examples(region: Region, inputs: Sequence[fx.Node], sizes: Sequence[fx.Node | int]) -> tuple[Any, ...]:
    def example_of(node: fx.Node, is_array: bool) -> Any:
        if is_array:
            return layout_of(example(node))
        return DTYPES[example(node).dtype].convert(1) if is_tensor(node) else hint(example(node))

    examples = [example_of(node, kind.is_tensor) for node, kind in zip(inputs, region.inputs, strict=True)]
    return (*examples, *(hint(example(size)) if isinstance(size, fx.Node) else size for size in sizes))


def _fusion(cluster: Cluster, region: Region, examples: tuple[Any, ...]) -> Fusion:
    weights = Counter(_short_name(origin_of(node)) for node in cluster.body if not is_view(node))
    chief = dict(weights.most_common(MAX_NAME_PARTS))  # an operator that was broken into many parts says the most
    name = "+".join(name for name in weights if name in chief)
    return Fusion(name, region, cluster.device, examples, tuple(weights))


def _short_name(name: str) -> str:
    name = name.strip("_").removeprefix("native_")
    return name.partition("_legit")[0].removesuffix("_data").removesuffix("_forward").removesuffix("_with_indices")
