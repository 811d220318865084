"""Evaluates a traced graph one operation at a time, in float64, with NumPy or CuPy.

Every operation runs on flat, contiguous blocks, and a reduction is a tree of such operations. That makes sums
pairwise along any axis and keeps temporaries small. It also leaves CuPy, which compiles a kernel for each new
combination of operation, rank and layout, only a few dozen kernels to compile for all graphs together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from autofuse.ir import extents
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Size
from autofuse.ir.graph import (
    Constant,
    Elementwise,
    Gather,
    Graph,
    Input,
    Node,
    Parameter,
    Position,
    Reduce,
    Select,
    View,
)
from autofuse.ir.index import Index, axis_variables, identity, linearize
from autofuse.ir.nodes import at
from autofuse.ir.ops import CAST, OPS, RELABEL
from autofuse.ir.signature import Layout, Signature

Array: TypeAlias = Any
Value: TypeAlias = tuple[Array, ...]
"""One array. A subclass of `Evaluator` may carry several side by side, such as a lower and an upper bound."""

FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "argmax": "maximum", "argmin": "minimum"}
HOST_BLOCK, DEVICE_BLOCK = 2**14, 2**24  # elements: within a CPU's cache; enough to hide a GPU's launches


def evaluate(graph: Graph, arguments: Sequence[Any], integers: Sequence[int] = (), xp: Any = np) -> list[Array]:
    """Every output of `graph`, those with `into` too, from an array or a scalar for each of its inputs.

    Floats come back as float64, rounded only where the graph casts. The arguments are left unchanged.

    Raises:
        IndexError: a gather is out of range.
    """
    layouts = tuple(Layout.dense(arguments[node.position].shape) for node in graph.arrays)
    return [array for (array,) in Evaluator(graph, Signature(layouts, tuple(integers)), xp).run(arguments)]


def wide(dtype: DType) -> np.dtype[Any]:
    """The type in which the reference holds values of `dtype`."""
    return np.dtype(np.float64) if dtype.kind == "f" else dtype.numpy


def rounded(xp: Any, x: Array, dtype: DType) -> Array:
    """The float64 values `x`, rounded once to the nearest `dtype`, and still float64."""
    if dtype.itemsize >= 4:
        return x.astype(dtype.numpy).astype(np.float64)
    info = ml_dtypes.finfo(dtype.numpy)
    _, exponent = xp.frexp(x)
    shift = (info.nmant + 1) - xp.maximum(exponent, info.minexp + 1)
    nearest = xp.ldexp(xp.rint(xp.ldexp(x, shift)), -shift)
    overflow = math.nan if dtype is DType.FLOAT8_E4M3FN else math.inf
    return xp.where(xp.absolute(nearest) > float(info.max), x * overflow, nearest)


def strided(xp: Any, flat: Array, start: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view of the contiguous vector `flat`. `start` and `strides` count elements."""
    first = start + sum(min(stride, 0) * (extent - 1) for extent, stride in zip(shape, strides, strict=True))
    forward = [abs(stride) * flat.itemsize for stride in strides]
    view = xp.lib.stride_tricks.as_strided(flat[first:], tuple(shape), tuple(forward))
    return view[(*(slice(None, None, -1 if stride < 0 else 1) for stride in strides), ...)]


class Evaluator:
    """Runs one graph at one signature, with the array namespace `xp`."""

    def __init__(self, graph: Graph, signature: Signature, xp: Any) -> None:
        sizes = graph.size_values(signature)
        if sizes is None:
            raise ValueError(f"the graph was not traced for shapes {[layout.shape for layout in signature.layouts]}")
        self.graph, self.xp = graph, xp
        self._sizes: Mapping[Size, int] = sizes

    def run(self, arguments: Sequence[Any]) -> list[Value]:
        last_reader = {operand: node for node in self.graph.nodes for operand in node.operands}
        results = {output.node for output in self.graph.outputs}
        values: dict[Node, Value] = {}
        with np.errstate(all="ignore"):
            for node in self.graph.nodes:
                values[node] = self._value(node, [values[operand] for operand in node.operands], arguments)
                for operand in set(node.operands) - results:
                    if last_reader[operand] is node:
                        del values[operand]
        return [values[output.node] for output in self.graph.outputs]

    def shape(self, node: Node) -> tuple[int, ...]:
        return tuple(extents.evaluate(extent, self._sizes) for extent in node.shape)

    def holder(self, dtype: DType) -> np.dtype[Any]:
        return wide(dtype)

    def operate(self, node: Elementwise, *operands: Array) -> Array:
        """One scalar operation on flat arrays."""
        xp, first = self.xp, operands[0]
        if node.op == CAST:
            converted = first.astype(wide(node.dtype))
            return rounded(xp, converted, node.dtype) if node.dtype.kind == "f" else converted
        if node.op == "nextafter":  # the one operation whose meaning depends on the precision
            operands = tuple(operand.astype(node.dtype.compute.numpy) for operand in operands)
        return OPS[node.op].reference(xp, *operands).astype(wide(node.dtype), copy=False)

    def elementwise(self, node: Elementwise, operands: Sequence[Value]) -> Value:
        return self.blockwise(lambda *flat: (self.operate(node, *flat),), *(array for (array,) in operands))

    def reduce(self, node: Reduce, operands: Sequence[Value]) -> Value:
        (x,), *others = operands
        extreme = self.fold(FOLDS[node.reducer], x, node.axes)
        if node.component == 0:
            return (extreme,)
        [(positions,)] = others
        peak = self.xp.expand_dims(extreme, node.axes)
        [wins] = self.blockwise(lambda value, best: ((value == best) | (value != value),), x, peak)
        return (self.position_of("minimum", wins, positions, node.axes),)

    def gather(self, node: Gather, source: Value, indices: Sequence[Value]) -> Value:
        return self.take(node, source, [array for (array,) in indices])

    def blockwise(self, function: Callable[..., Value], *arrays: Array) -> Value:
        """Applies `function` to flat blocks of `arrays`, broadcast against each other."""
        xp = self.xp
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        arrays = tuple(xp.broadcast_to(array, shape) for array in arrays)
        results: list[Array] = []
        start = 0
        for block in _blocks(shape, HOST_BLOCK if xp is np else DEVICE_BLOCK):
            parts = function(*(self._flat(array[block]) for array in arrays))
            results = results or [xp.empty(math.prod(shape), part.dtype) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + part.size] = part
            start += parts[0].size
        return tuple(result.reshape(shape) for result in results)

    def fold(self, op: str, x: Array, axes: Sequence[int]) -> Array:
        """Reduces `axes` by combining the two halves of what is left, again and again."""
        combine = getattr(self.xp, op)
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = tuple(x.shape[axis] for axis in kept)
        if self.xp is np and kept == list(range(len(kept))):  # NumPy is pairwise along a row, and needs no transpose
            return combine.reduce(self._flat(x).reshape(math.prod(shape), -1), 1, x.dtype).reshape(shape)
        rows, width = self._flat(x.transpose(*axes, *kept)), math.prod(shape)
        while rows.size > width:
            half = rows.size // width // 2 * width
            rows, odd_row = combine(rows[:half], rows[half : 2 * half]), rows[2 * half :]
            if odd_row.size:
                rows[:width] = combine(rows[:width], odd_row)
        return rows.reshape(shape)

    def position_of(self, op: str, chosen: Array, positions: Array, axes: Sequence[int]) -> Array:
        """The minimum or maximum of `positions` where `chosen` holds."""
        neutral = DType.INT64.limits[op == "minimum"]
        [masked] = self.blockwise(lambda mask, value: (self.xp.where(mask, value, neutral),), chosen, positions)
        return self.fold(op, masked, axes)

    def take(self, node: Gather, source: Value, indices: Sequence[Array]) -> Value:
        xp, source_shape = self.xp, self.shape(node.operands[0])
        looked_up = iter(indices)
        parts = [next(looked_up) if part is None else self._positions(part, node) for part in node.index]

        def address(*flat: Array) -> Value:
            offset, is_outside = 0, False
            for part, extent in zip(flat, source_shape, strict=True):
                index = part.astype(np.int64)
                least = 0 if part.dtype.kind == "u" else -extent
                is_outside = (index < least) | (index >= extent) | is_outside
                offset = xp.where(index < 0, index + extent, index) + offset * extent
            return offset, is_outside

        offsets, outside = self.blockwise(address, *parts)
        if self.fold("logical_or", outside, range(outside.ndim)):
            raise IndexError(f"an index into an array of shape {source_shape} is out of range")
        return tuple(self._flat(array).take(offsets.reshape(-1)).reshape(offsets.shape) for array in source)

    def _value(self, node: Node, operands: Sequence[Value], arguments: Sequence[Any]) -> Value:
        xp, shape = self.xp, self.shape(node)
        if 0 in shape:
            return (xp.empty(shape, self.holder(node.dtype)),)
        match node:
            case Input():
                return (arguments[node.position].astype(self.holder(node.dtype), copy=False),)
            case Parameter() | Constant():
                scalar = node.value if isinstance(node, Constant) else arguments[node.position]
                return (xp.broadcast_to(xp.asarray(np.asarray(scalar, self.holder(node.dtype))), shape),)
            case Position():
                return (self._positions(node.index, node),)
            case Elementwise():
                return operands[0] if node.op == RELABEL else self.elementwise(node, operands)
            case Reduce():
                return self.reduce(node, operands)
            case View():
                return tuple(self._view(node, array) for array in operands[0])
            case Select():
                return self._select(node, *operands)
            case Gather():
                return self.gather(node, operands[0], operands[1:])
        raise NotImplementedError(type(node).__name__)

    def _select(self, node: Select, chosen: Value, other: Value) -> Value:
        def choose(position: Array, first: Array, second: Array) -> Value:
            return (self.xp.where(position >= 0, first, second),)

        condition = self._positions(node.condition, node)
        ends = (0, -1)[: max(len(chosen), len(other))]
        return tuple(self.blockwise(choose, condition, chosen[end], other[end])[0] for end in ends)

    def _view(self, node: View, source: Array) -> Array:
        """Positions outside the source yield arbitrary values, which a `Select` discards."""
        xp, shape, flat = self.xp, self.shape(node), self._flat(source)
        offset = linearize([self._sized(part, node) for part in node.index], source.shape)
        strides = [offset.stride(variable) for variable in axis_variables(shape)]
        low, high = offset.bounds
        before, after = max(-low, 0), max(high + 1 - flat.size, 0)
        if None in strides or before + after > flat.size + math.prod(shape):
            return self.blockwise(lambda part: (flat.take(part % flat.size),), self._on_grid(offset, shape))[0]
        if before or after:
            flat, inner = xp.zeros(before + flat.size + after, flat.dtype), flat
            flat[before : before + inner.size] = inner
        return strided(xp, flat, before + offset.offset, shape, [stride or 0 for stride in strides])

    def _positions(self, index: Index, node: Node) -> Array:
        return self._on_grid(self._sized(index, node), self.shape(node))

    def _on_grid(self, index: Index, shape: Sequence[int]) -> Array:
        """The value at each position. A term seldom depends on many axes, so the host evaluates the terms."""
        grid = {
            variable: np.arange(shape[axis]).reshape([-1 if other == axis else 1 for other in range(len(shape))])
            for axis, variable in enumerate(axis_variables(shape))
            if variable in index.variables
        }
        terms = [index.offset, *(Index({atom: scale}).evaluate(grid) for atom, scale in index.terms.items())]
        parts = (self.xp.asarray(np.asarray(term, np.int64)) for term in terms)
        return self.xp.broadcast_to(self.blockwise(lambda *flat: (reduce(self.xp.add, flat),), *parts)[0], shape)

    def _sized(self, index: Index, node: Node) -> Index:
        return at(index, node.shape, identity(self.shape(node)), self._sizes)

    def _flat(self, array: Array) -> Array:
        return self.xp.ascontiguousarray(array).reshape(-1)


def _blocks(shape: Sequence[int], limit: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array, in row-major order, into parts of at most `limit` elements."""
    if math.prod(shape) <= limit:
        yield (...,)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))
