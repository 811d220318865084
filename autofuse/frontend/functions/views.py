"""Functions that show the same elements in another arrangement."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import implements
from autofuse.frontend.functions.conversion import copy_of, resolved_order
from autofuse.frontend.memory import Step, memory_order
from autofuse.frontend.operands import as_array, as_axes, as_axis, as_extents
from autofuse.frontend.recording import Recording
from autofuse.ir.extents import Extent, floor_div, product, tidy
from autofuse.ir.graph import Node
from autofuse.ir.index import identity


def permuted(a: Array, order: Sequence[int]) -> Array:
    builder, inverse = a.recording.builder, [order.index(axis) for axis in range(a.ndim)]
    step = Step(lambda node: builder.permute(node, order), lambda _, value: builder.permute(value, inverse))
    return a.viewed(step, [a.example_strides[axis] for axis in order])


def sliced(a: Array, axis: int, start: Extent, length: Extent, stride: int = 1) -> Array:
    builder = a.recording.builder
    step = Step(
        lambda node: builder.slice(node, axis, start, length, stride),
        lambda source, value: builder.assign(source, axis, start, stride, value),
    )
    return a.viewed(step, [s * stride if other == axis else s for other, s in enumerate(a.example_strides)])


def rearranged(a: Array, axes: Sequence[int | None]) -> Array:
    """Keeps the listed axes, in their order, with a new axis for each None. Those left out have length one."""
    shape = [1 if axis is None else a.extents[axis] for axis in axes]
    return _reshaped(a, shape, [0 if axis is None else a.example_strides[axis] for axis in axes])


def _reshaped(a: Array, shape: Sequence[Extent], example_strides: Sequence[int]) -> Array:
    builder = a.recording.builder
    step = Step(lambda node: builder.reshape(node, shape), lambda source, value: builder.reshape(value, source.shape))
    return a.viewed(step, example_strides)


@implements(np.reshape)
def _reshape(a: Array, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Array:
    recording, extents = a.recording, as_extents(a.recording, shape)
    if resolved_order(order, a) == "F":
        return _transpose(_reshape(_transpose(a), list(map(recording.host.size, extents))[::-1], copy=copy))
    unknown = [axis for axis, extent in enumerate(extents) if recording.sizes.less(extent, 0)]
    if unknown:
        rest = product(extent for axis, extent in enumerate(extents) if axis not in unknown)
        if len(unknown) > 1 or not recording.sizes.less(0, rest):
            raise ValueError(f"cannot infer the shape {tuple(map(recording.sizes.value, extents))} for {a!r}")
        extents[unknown[0]] = floor_div(product(a.extents), rest)
    result = recording.fresh(recording.builder.reshape(a.node, extents))
    if copy:
        return result
    try:
        strides = a.outline().reshape(result.example_shape, copy=False).strides
        result = _reshaped(a, extents, [stride // a.itemsize for stride in strides])
    except ValueError:
        if copy is False:
            raise
    a.storage.shared_by_layout = result.storage.shared_by_layout = True
    return result


@implements(np.ravel)
def _ravel(a: Array, order: str | None = "C") -> Array:
    order = resolved_order(order or "C", a)
    if order == "K":
        a = permuted(a, memory_order(a.ndim, [(a.example_shape, a.strides)]))
    elif order == "F":
        a = _transpose(a)
    result = _reshape(a, -1, copy=not a.outline().flags.c_contiguous)
    a.storage.shared_by_layout = result.storage.shared_by_layout = True
    return result


@implements(np.ndarray.flatten)
def _flatten(a: Array, order: str = "C") -> Array:
    return copy_of(_ravel(copy_of(a), order))


@implements(np.transpose)
def _transpose(a: Array, axes: Any = None) -> Array:
    order = tuple(reversed(range(a.ndim))) if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return permuted(a, order)


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: Any, axis2: Any) -> Array:
    order, first, second = list(range(a.ndim)), as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return permuted(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Array) -> Array:
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    moved = dict(zip(as_axes(destination, a.ndim), as_axes(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return permuted(a, [moved[place] if place in moved else next(others) for place in range(a.ndim)])


@implements(np.rollaxis)
def _rollaxis(a: Array, axis: Any, start: Any = 0) -> Array:
    axis, start = as_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    return _moveaxis(a, axis, start - 1 if axis < start else start)


@implements(np.expand_dims)
def _expand_dims(a: Array, axis: Any = 0) -> Array:
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = as_axes(axis, rank), iter(range(a.ndim))
    return rearranged(a, [None if place in new else next(old) for place in range(rank)])


@implements(np.squeeze)
def _squeeze(a: Array, axis: Any = None) -> Array:
    asked = as_axes(axis, a.ndim)
    ones = [other for other in asked if a.recording.sizes.equal(a.extents[other], 1)]
    if axis is not None and len(ones) < len(asked):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return rearranged(a, [other for other in range(a.ndim) if other not in ones])


def _at_least(rank: int, recording: Recording, *arrays: Any) -> Any:
    def widened(a: Array) -> Array:
        if a.ndim >= rank:
            return a
        trailing = [None] * (rank == 3)
        return rearranged(a, [*[None] * (rank - a.ndim - len(trailing)), *range(a.ndim), *trailing])

    results = tuple(widened(as_array(recording, array)) for array in arrays)
    return results[0] if len(results) == 1 else results


implements(np.atleast_1d)(partial(_at_least, 1))
implements(np.atleast_2d)(partial(_at_least, 2))
implements(np.atleast_3d)(partial(_at_least, 3))


@implements(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if other in axes else 1) for other in range(m.ndim))]


implements(np.flipud)(lambda m: _flip(m, 0))
implements(np.fliplr)(lambda m: _flip(m, 1))


@implements(np.rot90)
def _rot90(m: Array, k: Any = 1, axes: Any = (0, 1)) -> Array:
    first, second = as_axes(axes, m.ndim)
    for _ in range(k % 4):
        m = _swapaxes(_flip(m, second), first, second)
    return m[...]


def _broadcast(a: Array, shape: Sequence[Extent]) -> Array:
    kept = [stride if extent != 1 else 0 for extent, stride in zip(a.example_shape, a.example_strides, strict=True)]
    step = Step(lambda node: a.recording.builder.broadcast(node, shape), None)
    return a.viewed(step, [0] * (len(shape) - a.ndim) + kept)


@implements(np.broadcast_to, creates=True)
def _broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    return _broadcast(array, as_extents(array.recording, shape))


@implements(np.broadcast_arrays)
def _broadcast_arrays(recording: Recording, *args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(recording, arg) for arg in args]
    shape = recording.builder.broadcast_shapes(*(a.extents for a in arrays))
    return tuple(a if a.extents == shape else _broadcast(a, shape) for a in arrays)


@implements(np.diagonal)
def _diagonal(a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    builder, sizes = a.recording.builder, a.recording.sizes
    a = _moveaxis(a, (axis1, axis2), (-2, -1))
    a = a[..., offset:] if offset > 0 else a[..., -offset:, :]
    *outer, rows, columns = a.extents
    length = rows if sizes.less(rows, columns) else columns
    shape = (*outer, length)
    step = Step(lambda node: builder.view(node, shape, [*identity(shape), identity(shape)[-1]]), None)
    return a.viewed(step, [*a.example_strides[:-2], sum(a.example_strides[-2:])])


@implements(np.linalg.diagonal)
def _linalg_diagonal(x: Array, *, offset: Any = 0) -> Array:
    return _diagonal(x, offset, -2, -1)


@implements(np.broadcast_shapes)
def _broadcast_shapes(recording: Recording, *args: Any) -> tuple[Any, ...]:
    shapes = (tuple(as_extents(recording, shape)) for shape in args)
    return tuple(map(recording.host.size, recording.builder.broadcast_shapes(*shapes)))


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    if v.ndim != 1:
        return _diagonal(v[:, :], k)
    k = operator.index(k)
    by_column = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(v.recording.call(np.eye, by_column.shape[0], k=k, dtype=bool), by_column, v.dtype.type(0))


@implements(sliding_window_view)
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Array:
    sizes = x.recording.sizes
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for along, width in zip(axes, as_extents(x.recording, window_shape), strict=True):
        if sizes.less(width, 0) or sizes.less(x.extents[along], width):
            raise ValueError("window shape cannot be negative, or larger than input array shape")
        width = width if sizes.less(0, width) else sizes.fix(width)
        step = Step(partial(_windows, x.recording, along, width), None)
        x = x.viewed(step, [*x.example_strides, x.example_strides[along]])
    return x


def _windows(recording: Recording, axis: int, width: Extent, node: Node) -> Node:
    shape = (*node.shape[:axis], tidy(node.shape[axis] - width + 1), *node.shape[axis + 1 :], width)
    *index, offset = identity(shape)
    index[axis] += offset
    return recording.builder.view(node, shape, index)
