"""A fusible region as plain data, apart from the FX graph, and its import into an autofuse graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import fx
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from autofuse.frontend.pytorch.lowering import LOWERINGS, Call
from autofuse.frontend.pytorch.movement import reshape
from autofuse.frontend.pytorch.partition import Cluster
from autofuse.frontend.pytorch.pointwise import PREDICATES
from autofuse.frontend.pytorch.support import named_arguments, origin_of
from autofuse.frontend.pytorch.tensors import DTYPES, example, hint, is_tensor, layout_of, memory_order
from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Graph, Node, Output
from autofuse.ir.signature import Layout, Signature

_NUMBER_DTYPES = {bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT64}
_PARAMETER_DTYPES = {"b": DType.BOOL, "i": DType.INT64, "u": DType.INT64, "f": DType.FLOAT64}
_SHAPES = ("size", "length")  # the names of the arguments that give a result's shape


@dataclass(frozen=True)
class Argument:
    """A tensor, or a number: a Python one, or a CPU tensor of rank 0 beside CUDA tensors."""

    dtype: DType
    is_tensor: bool


@dataclass(frozen=True)
class Value:
    """An input of the region, one of its size arguments, or the result of one of its steps."""

    among: Literal["inputs", "sizes", "steps"]
    number: int


@dataclass(frozen=True)
class Step:
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtype: DType
    promoted: DType
    is_written_by_user: bool


@dataclass(frozen=True)
class Result:
    step: int
    order: tuple[int, ...] | None
    into: int | None = None  # the input that it overwrites


@dataclass(frozen=True)
class Region:
    """Equal layers give regions that print alike. The sizes of results are arguments, so batch sizes do too."""

    inputs: tuple[Argument, ...]
    steps: tuple[Step, ...]
    results: tuple[Result, ...]

    def trace(self, *examples: Any) -> Graph:
        """The graph for one call: the inputs, then the sizes. Anything with a `shape` stands for a tensor."""
        builder = Builder()
        values: dict[str, list[Any]] = {
            "inputs": [_declare(builder, *pair) for pair in zip(self.inputs, examples, strict=False)],
            "sizes": [builder.size_argument(size) for size in examples[len(self.inputs) :]],
            "steps": [],
        }

        def resolved(arg: Any) -> Any:
            if isinstance(arg, Value):
                return values[arg.among][arg.number]
            return tuple(map(resolved, arg)) if isinstance(arg, tuple) else arg

        for step in self.steps:
            call, lower = Call(builder, step.promoted, step.is_written_by_user), LOWERINGS[step.target].function
            value = lower(call, *resolved(step.args), **{name: resolved(arg) for name, arg in step.kwargs.items()})
            values["steps"].append(builder.relabel(value, step.dtype))
        outputs = []
        for result in self.results:
            value = values["steps"][result.step]
            value = value if result.into is None else reshape(builder, value, values["inputs"][result.into].shape)
            outputs.append(Output(value, result.order, result.into))
        return builder.finish(outputs)

    def signature(self, examples: Sequence[Any]) -> Signature:
        """For a call with a `Layout` in place of each tensor."""
        layouts = tuple(example for example in examples if isinstance(example, Layout))
        return Signature(layouts, tuple(examples[len(self.inputs) :]))


def _declare(builder: Builder, argument: Argument, value: Any) -> Node:
    if argument.is_tensor:
        return builder.input(argument.dtype, tuple(value.shape))
    return builder.relabel(builder.parameter(_PARAMETER_DTYPES[argument.dtype.kind]), argument.dtype)


def extract(cluster: Cluster) -> tuple[Region, list[fx.Node], list[fx.Node | int]]:
    """The region, and the inputs and sizes to call it with."""
    device = cluster.device
    computed = {node: Value("steps", number) for number, node in enumerate(cluster.body)}
    inputs: dict[fx.Node, Value] = {}
    sizes: dict[fx.Node | int, Value] = {}

    def converted(name: str, schema_type: str, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return tuple(converted(name, schema_type, item) for item in arg)
        is_node = isinstance(arg, fx.Node)
        if "int" in schema_type.lower() and (is_node or (name in _SHAPES and type(arg) is int and arg > 1)):
            return sizes.setdefault(arg, Value("sizes", len(sizes)))
        return computed.get(arg) or inputs.setdefault(arg, Value("inputs", len(inputs))) if is_node else arg

    def argument(node: fx.Node) -> Argument:
        if is_tensor(node):
            return Argument(DTYPES[example(node).dtype], example(node).device == device)
        return Argument(_NUMBER_DTYPES[type(hint(example(node)))], False)

    steps = []
    for node in cluster.body:
        named = [(name, converted(name, schema_type, arg)) for name, schema_type, arg in named_arguments(node)]
        args, kwargs = tuple(arg for _, arg in named[: len(node.args)]), dict(named[len(node.args) :])
        is_written_by_user = origin_of(node) in ("_to_copy", "copy")
        steps.append(Step(node.target, args, kwargs, DTYPES[example(node).dtype], _promoted(node), is_written_by_user))
    results = [Result(computed[node].number, memory_order(*layout_of(example(node))[:2])) for node in cluster.outputs]
    for destination, node in cluster.updates.items():
        results.append(Result(computed[node].number, None, converted("", "Tensor", destination).number))
    return Region(tuple(map(argument, inputs)), tuple(steps), tuple(results)), list(inputs), list(sizes)


def _promoted(node: fx.Node) -> DType:
    dtype: torch.dtype = example(node).dtype
    if node.target in PREDICATES:
        operands = fx.map_arg(node.args, example)
        _, dtype = elementwise_dtypes(*operands, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH)
    return DTYPES[dtype]
