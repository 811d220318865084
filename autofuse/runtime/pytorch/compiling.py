"""What `torch.compile` sees of a traced function: one operator where it can be, and otherwise a graph break."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._dynamo.exc import Unsupported
from torch._subclasses.fake_tensor import is_fake
from torch.fx.immutable_collections import immutable_dict, immutable_list

from autofuse.frontend.arguments import ArrayInfo
from autofuse.frontend.trace import Trace
from autofuse.frontend.trees import flatten, map_leaves
from autofuse.ir.concretize import concretize
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, Size
from autofuse.ir.graph import Input
from autofuse.runtime.arrays import describe
from autofuse.runtime.function import functions
from autofuse.runtime.pytorch import operators
from autofuse.runtime.routes import signature_of

_GRAPH_VALUES = (Tensor, int, float, str, type(None))
_NUMBERS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_THAWED: dict[type, type] = {immutable_dict: dict, immutable_list: list}
_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}


def call_while_compiling(handle: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Dynamo interprets this function, and none of those that it calls here but `flatten`."""
    leaves, _ = flatten((args, kwargs))
    if all(isinstance(leaf, _GRAPH_VALUES) for leaf in leaves) and any(isinstance(leaf, Tensor) for leaf in leaves):
        return autofuse_function(handle, args, kwargs)
    return _call_outside_dynamo(handle, args, kwargs)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def autofuse_function(handle: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return _call_outside_dynamo(handle, args, kwargs)


@torch.compiler.disable(reason="an af.jit function got something other than tensors, numbers and strings")  # type: ignore[no-untyped-call, untyped-decorator]
def _call_outside_dynamo(handle: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    function = functions[handle]
    args, kwargs = _thawed((args, kwargs))
    if not any(map(is_fake, flatten((args, kwargs))[0])):
        return function.call(args, kwargs)
    try:
        return _add_to_graph(handle, args, kwargs)
    except Exception as error:  # the plain call after the break works, or else raises the error as it is
        raise Unsupported(f"The af.jit function {function.name} must run outside the graph: {error}") from error


def _thawed(tree: Any) -> Any:
    """FX hands lists and dicts over as immutable subclasses, which a trace would take for other objects."""

    def thawed(leaf: Any) -> Any:
        kind = _THAWED.get(type(leaf))
        return _thawed(kind(leaf)) if kind else leaf

    return map_leaves(thawed, tree)


def _add_to_graph(handle: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    leaves, structure = flatten((args, kwargs))
    leaves = [_NUMBERS[type(leaf)](leaf) if type(leaf) in _NUMBERS else leaf for leaf in leaves]
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    kept, _, scalars = functions[handle].find_trace(structure, leaves, _describe_example)
    trace = kept.trace
    if trace.updated:
        raise NotImplementedError("it updates an array in place.")
    if any(isinstance(array, Tensor) for array in trace.captured):
        raise NotImplementedError("it reads a tensor that is not an argument.")
    stand_ins = [object() for _ in trace.graph.outputs]
    results, _ = flatten(trace.rebuild(stand_ins, leaves, scalars))
    if not stand_ins or not {*map(id, results)} <= {*map(id, stand_ins), *map(id, tensors)}:
        raise NotImplementedError("it returns something other than arrays.")

    signature = signature_of(trace, list(map(_describe_example, leaves)), scalars)
    buffers = [write.buffer for write in concretize(trace.graph, signature).writes]
    outputs = [(getattr(torch, buffer.dtype.value), _memory_order(buffer.shape, buffer.strides)) for buffer in buffers]
    constants = [operators.TENSOR if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    site = operators.Site(handle, structure, constants, outputs, torch.is_grad_enabled())
    return trace.rebuild(operators.call(site, tensors, _output_sizes(trace, leaves, scalars)), leaves, scalars)


def _describe_example(value: Any) -> ArrayInfo | None:
    """Takes the example values of symbolic sizes, which adds no guard to the model."""
    if not is_fake(value):
        return describe(value)

    def examples(sizes: Sequence[Any]) -> tuple[int, ...]:
        return tuple(operator.index(size if isinstance(size, int) else size.node.hint) for size in sizes)

    dtype = DType(str(value.dtype).removeprefix("torch."))
    return ArrayInfo(dtype, examples(value.shape), examples(value.stride()), on_host=value.device.type == "cpu")


def _memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def _output_sizes(trace: Trace, leaves: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """In terms of the model's symbolic sizes. Each question about one becomes a guard of the model."""
    graph, values = trace.graph, (*leaves, *trace.captured, *scalars)
    shapes = [getattr(value, "shape", ()) for value in (*leaves, *trace.captured)]
    declared = [(extent, values[at]) for extent, at in zip(graph.integers, trace.integers, strict=True)]
    for node, at in zip(graph.inputs, trace.sources, strict=True):
        declared += zip(node.shape, shapes[at], strict=True) if isinstance(node, Input) else ()
    sizes = {extent: size for extent, size in reversed(declared) if isinstance(extent, Size)}

    def accepts(*integers: int) -> bool:
        guards_hold = all(_RELATIONS[guard.relation](_evaluate(guard.extent, sizes), 0) for guard in graph.guards)
        return guards_hold and all(_evaluate(extent, sizes) == size for extent, size in declared)

    host = trace.specialize(list(map(_FixingShape, shapes)), accepts)
    if host is None or host(leaves) is None:
        raise NotImplementedError("its trace does not hold for these sizes.")
    return [_evaluate(extent, sizes) for output in graph.outputs for extent in output.node.shape]


class _FixingShape:
    """A shape for the function's own Python code. The sizes that it reads stop being symbolic, and no others do."""

    def __init__(self, sizes: Sequence[Any]) -> None:
        self._sizes = sizes

    def __getitem__(self, axis: int) -> int:
        return int(self._sizes[axis])


def _evaluate(extent: Extent, sizes: Mapping[Size, Any]) -> Any:
    if isinstance(extent, int):
        return extent
    return sympy.lambdify(list(sizes), extent, [{"FloorDiv": operator.floordiv}])(*sizes.values())
