"""Lowerings of views, and of the operators that move elements without changing them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from autofuse.frontend.pytorch.lowering import VIEW, Call, Operand, axis_of, lowers, overloads
from autofuse.frontend.pytorch.tensors import aten, example, prims
from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, ceil_div, floor_div, product
from autofuse.ir.graph import Node
from autofuse.ir.index import delinearize, identity, linearize

UNBOUNDED = 2**62  # PyTorch spells the open end of a slice as the largest int64


@lowers(aten.alias.default, aten.detach.default, kind=VIEW)
def _alias(call: Call, x: Node) -> Node:
    return x


@lowers(aten.view.default, aten._unsafe_view.default, kind=VIEW)
def _view(call: Call, x: Node, shape: Sequence[Extent]) -> Node:
    return reshape(call.builder, x, shape)


def reshape(builder: Builder, x: Node, shape: Sequence[Extent]) -> Node:
    """Equates each run of old axes with the new axes that it becomes, which keeps symbolic indices simple."""
    sizes, result = builder.sizes, list(shape)
    old_values, new_values = [sizes.value(extent) for extent in x.shape], [sizes.value(extent) for extent in shape]
    if -1 in new_values:
        new_values[new_values.index(-1)] = math.prod(old_values) // -math.prod(new_values)
    runs = _matching_runs(old_values, new_values)
    for old, new in runs:
        count, known = product(x.shape[old]), product(extent for extent in shape[new] if extent != -1)
        if -1 in shape[new]:
            result[shape.index(-1)] = floor_div(sizes.simplify(count), sizes.simplify(known))
        sizes.equal(count, product(result[new]))
    source, result = ([sizes.simplify(extent) for extent in extents] for extents in (x.shape, result))
    at = identity(tuple(result))
    index = [part for old, new in runs for part in delinearize(linearize(at[new], result[new]), source[old])]
    return builder.view(x, tuple(result), index)


def _matching_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold equally many elements in two shapes of one array."""
    ends = [{math.prod(shape[:end]): end for end in range(len(shape) + 1)} for shape in (old, new)]
    shared = [count for count in ends[0] if count in ends[1] and 1 < count < math.prod(old)]
    cuts = [(0, 0), *((ends[0][count], ends[1][count]) for count in shared), (len(old), len(new))]
    return [(slice(a, b), slice(c, d)) for (a, c), (b, d) in itertools.pairwise(cuts)]


@lowers(aten.permute.default, kind=VIEW)
def _permute(call: Call, x: Node, dims: Sequence[int]) -> Node:
    return call.builder.permute(x, [axis_of(x, dim) for dim in dims])


@lowers(aten.expand.default, kind=VIEW)
def _expand(call: Call, x: Node, shape: Sequence[Extent], implicit: bool = False) -> Node:
    kept = [x.shape[axis] if extent == -1 else extent for axis, extent in enumerate(shape, -len(shape))]
    return call.builder.broadcast(x, kept)


@lowers(aten.unsqueeze.default, kind=VIEW)
def unsqueeze(call: Call, x: Node, dim: int) -> Node:
    rank = len(x.shape)
    order = list(range(1, rank + 1))
    order.insert(dim % (rank + 1), 0)
    return call.builder.permute(call.builder.broadcast(x, (1, *x.shape)), order)


@lowers(*overloads(aten.squeeze, "default dim dims"), kind=VIEW)
def _squeeze(call: Call, x: Node, dims: int | Sequence[int] | None = None) -> Node:
    listed = range(len(x.shape)) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = {axis_of(x, dim) for dim in listed}
    kept = [e for axis, e in enumerate(x.shape) if axis not in axes or not call.builder.sizes.equal(e, 1)]
    return call.builder.reshape(x, kept)


def _wrapped(builder: Builder, position: Extent, extent: Extent) -> Extent:
    return position + extent if builder.sizes.less(position, 0) else position


def _span(builder: Builder, extent: Extent, start: Extent | None, end: Extent | None) -> tuple[Extent, Extent]:
    """The bounds of a slice, clamped as Python clamps them."""

    def clamped(position: Extent, low: Extent) -> Extent:
        if isinstance(position, int) and position >= UNBOUNDED:
            return extent
        position = _wrapped(builder, position, extent)
        return (
            low if builder.sizes.less(position, low) else extent if builder.sizes.less(extent, position) else position
        )

    first = clamped(start or 0, 0)
    return first, extent if end is None else clamped(end, first)


@lowers(aten.slice.Tensor, kind=VIEW)
def _slice(
    call: Call, x: Node, dim: int = 0, start: Extent | None = None, end: Extent | None = None, step: Extent = 1
) -> Node:
    axis, step = axis_of(x, dim), call.builder.sizes.fix(step)
    start, end = _span(call.builder, x.shape[axis], start, end)
    return call.builder.slice(x, axis, start, ceil_div(end - start, step), step)


@lowers(aten.select.int, kind=VIEW)
def _select(call: Call, x: Node, dim: int, index: Extent) -> Node:
    axis = axis_of(x, dim)
    return _squeeze(call, call.builder.slice(x, axis, _wrapped(call.builder, index, x.shape[axis]), 1), axis)


@lowers(aten.slice_scatter.default)
def _slice_scatter(
    call: Call, x: Node, value: Node, dim: int = 0, start: Extent | None = None, end: Any = None, step: Extent = 1
) -> Node:
    builder, axis = call.builder, axis_of(x, dim)
    value = builder.broadcast(value, _slice(call, x, dim, start, end, step).shape)
    first, _ = _span(builder, x.shape[axis], start, end)
    return builder.assign(x, axis, first, builder.sizes.fix(step), builder.relabel(value, x.dtype))


@lowers(aten.select_scatter.default)
def _select_scatter(call: Call, x: Node, value: Node, dim: int, index: Extent) -> Node:
    start = _wrapped(call.builder, index, x.shape[dim])
    return _slice_scatter(call, x, unsqueeze(call, value, axis_of(x, dim)), dim, start, start + 1)


@lowers(aten.flip.default, prims.rev.default)
def _flip(call: Call, x: Node, dims: Sequence[int]) -> Node:
    for axis in (axis_of(x, dim) for dim in dims if x.shape):
        x = call.builder.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers(aten.cat.default)
def _concatenate(call: Call, parts: Sequence[Node], dim: int = 0) -> Node:
    parts = [part for part in parts if part.shape != (0,)] or parts  # PyTorch skips these, whatever the rank
    return call.builder.concatenate([call.builder.relabel(part, call.dtype) for part in parts], axis_of(parts[0], dim))


@lowers(aten.constant_pad_nd.default)
def _pad(call: Call, x: Node, widths: Sequence[Extent], value: Operand = 0) -> Node:
    for last, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        x = call.builder.pad(x, len(x.shape) - 1 - last, before, after, call.rounded(value))
    return x


@lowers(aten.repeat.default)
def _repeat(call: Call, x: Node, repeats: Sequence[Extent]) -> Node:
    shape = [*[1] * (len(repeats) - len(x.shape)), *x.shape]
    pairs = list(zip(repeats, shape, strict=True))
    x = call.builder.reshape(x, [extent for old in shape for extent in (1, old)])
    x = call.builder.broadcast(x, [extent for pair in pairs for extent in pair])
    return call.builder.reshape(x, [product(pair) for pair in pairs])


def _unwrapped(builder: Builder, index: Node, extent: Extent) -> Node:
    """Only subscripts count from the end in PyTorch. Elsewhere a negative index is out of range."""
    index = builder.cast(index, DType.INT64)
    is_negative = builder.apply("less", index, builder.constant(0, DType.INT64))
    return builder.apply("where", is_negative, builder.size(extent), index)


def _masked(node: fx.Node) -> str | None:
    has_mask = any(example(index).dtype in (torch.bool, torch.uint8) for index in node.all_input_nodes[1:])
    return "it is indexed by a mask" if has_mask else None


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor, unless=_masked)
def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    """The indices' axes replace the indexed axes if those are adjacent, and otherwise come first."""
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    picked = call.builder.broadcast_shapes(*(index.shape for index in indexed.values()))
    others = [axis for axis in range(len(x.shape)) if axis not in indexed]
    lead = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    shape = [x.shape[axis] for axis in others]
    shape[lead:lead] = picked
    entries: dict[int, Node | int] = {axis: at + len(picked) * (at >= lead) for at, axis in enumerate(others)}
    for axis, index in indexed.items():
        for _ in others[lead:]:
            index = unsqueeze(call, index, -1)
        entries[axis] = index
    return call.builder.gather(x, [entries[axis] for axis in range(len(x.shape))], shape)


@lowers(aten.embedding.default)
def _embedding(call: Call, weight: Node, indices: Node, *_: Any) -> Node:
    return _index(call, weight, [_unwrapped(call.builder, indices, weight.shape[0])])


def _scalar_source(node: fx.Node) -> str | None:
    return None if example(node.all_input_nodes[0]).ndim else "it indexes a tensor of rank 0"


@lowers(aten.index_select.default, unless=_scalar_source)
def _index_select(call: Call, x: Node, dim: int, index: Node) -> Node:
    index = _unwrapped(call.builder, call.builder.broadcast(index, index.shape or (1,)), x.shape[dim])
    return _index(call, x, [*[None] * axis_of(x, dim), index])


@lowers(aten.gather.default, unless=_scalar_source)
def _gather(call: Call, x: Node, dim: int, index: Node, sparse_grad: bool = False) -> Node:
    builder, axis = call.builder, axis_of(x, dim)
    positions = _unwrapped(builder, builder.broadcast(index, index.shape or (1,)), x.shape[axis])
    for other, extent in enumerate(positions.shape):
        if other != axis and not builder.sizes.equal(extent, x.shape[other]):
            x = builder.slice(x, other, 0, extent)
    entries = [positions if other == axis else other for other in range(len(x.shape))]
    return builder.reshape(builder.gather(x, entries, positions.shape), index.shape)
