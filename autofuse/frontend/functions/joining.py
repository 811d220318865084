"""Joining, splitting and repeating."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements, run_now
from autofuse.frontend.functions.conversion import laid_out
from autofuse.frontend.functions.creation import span
from autofuse.frontend.functions.indexing import along
from autofuse.frontend.functions.views import sliced
from autofuse.frontend.operands import as_array, as_axis, as_extents, as_node, as_operand, cast_node
from autofuse.frontend.promotion import common_element, element_of, kind_of, require_castable
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import is_number
from autofuse.frontend.trees import leaves_of
from autofuse.ir.extents import Extent, ceil_div, floor_div, mod


@implements(np.concatenate)
def _concatenate(
    recording: Recording, arrays: Any, axis: Any = 0, out: None = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    parts = [as_array(recording, part) for part in arrays]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if not parts or not parts[0].ndim:
        raise ValueError("need at least one array to concatenate, and it must have an axis")
    element = common_element(*(part.dtype for part in parts)) if dtype is None else element_of(dtype)
    for part in parts:
        require_castable(part.element, element, "unsafe" if dtype is None else casting)
    nodes = [(as_node if dtype is None else cast_node)(recording, part, element) for part in parts]
    return recording.fresh(recording.builder.concatenate(nodes, as_axis(axis, parts[0].ndim)), *parts)


@implements(np.stack)
def _stack(recording: Recording, arrays: Any, axis: Any = 0, out: None = None, **options: Any) -> Array:
    parts = [np.expand_dims(as_array(recording, part), axis) for part in arrays]
    return _concatenate(recording, parts, axis, **options)


@implements(np.hstack)
def _hstack(recording: Recording, tup: Any, **options: Any) -> Array:
    parts = [np.atleast_1d(as_array(recording, part)) for part in tup]
    return _concatenate(recording, parts, 0 if parts[0].ndim == 1 else 1, **options)


@implements(np.vstack)
def _vstack(recording: Recording, tup: Any, **options: Any) -> Array:
    return _concatenate(recording, [np.atleast_2d(as_array(recording, part)) for part in tup], 0, **options)


@implements(np.dstack)
def _dstack(recording: Recording, tup: Any) -> Array:
    return _concatenate(recording, [np.atleast_3d(as_array(recording, part)) for part in tup], 2)


@implements(np.column_stack)
def _column_stack(recording: Recording, tup: Any) -> Array:
    parts = [as_array(recording, part) for part in tup]
    return _concatenate(recording, [part if part.ndim > 1 else np.atleast_2d(part).T for part in parts], 1)


@implements(np.append)
def _append(recording: Recording, arr: Any, values: Any, axis: Any = None) -> Array:
    return _concatenate(recording, [arr, values], axis)


@implements(np.block)
def _block(recording: Recording, arrays: Any) -> Any:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def joined(part: Any, axis: int) -> Any:
        if isinstance(part, list):
            return _concatenate(recording, [joined(item, axis + 1) for item in part], axis)
        return recording.call(np.array, part, ndmin=rank)

    rank = max(depth(arrays), *map(np.ndim, leaves_of(arrays)))
    return joined(arrays, -depth(arrays))


def _bracketed(as_columns: bool, recording: Recording, key: Any) -> Any:
    """np.r_[...] and np.c_[...]. Their Python numbers are weak."""
    items = key if isinstance(key, tuple) else [key]
    if any(isinstance(item, str) for item in items):
        raise UnsupportedError("does not take directives", "Use np.concatenate")
    parts = [span(recording, item) if isinstance(item, slice) else as_operand(recording, item) for item in items]
    element = common_element(*map(kind_of, parts))
    arrays = [np.atleast_1d(as_array(recording, part, element)) for part in parts]
    return _column_stack(recording, arrays) if as_columns else _concatenate(recording, arrays)


implements(np.r_.__getitem__, creates=True)(partial(_bracketed, False))
implements(np.c_.__getitem__, creates=True)(partial(_bracketed, True))


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    if not is_number(obj):
        raise UnsupportedError("needs a single position", "Use np.concatenate")
    if not -arr.shape[axis] <= obj <= arr.shape[axis]:
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {arr.shape[axis]}")
    values = np.moveaxis(arr.recording.call(np.array, values, arr.dtype, ndmin=arr.ndim), 0, axis)
    values = np.broadcast_to(values, (*arr.shape[:axis], values.shape[axis], *arr.shape[axis + 1 :]))
    return np.concatenate([along(arr, axis, slice(obj)), values, along(arr, axis, slice(obj, None))], axis)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    if not is_number(obj):
        return np.take(
            arr, run_now(arr.recording, np.delete, (np.arange(operator.index(arr.shape[axis])), obj), {}), axis
        )
    if not -arr.shape[axis] <= obj < arr.shape[axis]:
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {arr.shape[axis]}")
    return np.concatenate(
        [along(arr, axis, slice(obj)), along(arr, axis, slice(obj + 1 or arr.shape[axis], None))], axis
    )


@implements(np.unstack)
def _unstack(x: Any, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@implements(np.array_split)
def _array_split(ary: Array, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    axis = as_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        return [along(ary, axis, slice(*ends)) for ends in pairwise([None, *indices_or_sections, None])]
    count = int(indices_or_sections)
    if count <= 0:
        raise ValueError("number sections must be larger than 0.")
    total = ary.extents[axis]
    if ary.recording.sizes.equal(mod(total, count), 0):
        lengths = [floor_div(total, count)] * count
    else:
        lengths = [ceil_div(total - part, count) for part in range(count)]
    return [sliced(ary, axis, start, length) for start, length in zip(accumulate([0, *lengths]), lengths, strict=False)]


@implements(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return _array_split(ary, indices_or_sections, axis)


implements(np.vsplit)(partial(_split, axis=0))
implements(np.dsplit)(partial(_split, axis=2))
implements(np.hsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(ary.ndim - 1, 1)))


def _repeated(a: Array, outside: Sequence[Extent], inside: Sequence[Extent]) -> Array:
    """Each axis `outside` times as a whole, and each of its elements `inside` times."""
    builder, node = a.recording.builder, a.node
    for axis, (outer, inner) in enumerate(zip(outside, inside, strict=True)):
        if (outer, inner) != (1, 1):
            before, extent, after = node.shape[:axis], node.shape[axis], node.shape[axis + 1 :]
            node = builder.reshape(node, [*before, 1, extent, 1, *after])
            node = builder.broadcast(node, [*before, outer, extent, inner, *after])
            node = builder.reshape(node, [*before, outer * extent * inner, *after])
    return a.recording.fresh(node)


@implements(np.tile, creates=True)
def _tile(A: Array, reps: Any) -> Array:
    counts = as_extents(A.recording, reps)
    A = A[(*[None] * (len(counts) - A.ndim), ...)]
    if all(count == 1 for count in counts):
        return laid_out(A.node, A, "K")
    return _repeated(A, [1] * (A.ndim - len(counts)) + counts, [1] * A.ndim)


@implements(np.repeat, creates=True)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    recording = a.recording
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, as_axis(axis, a.ndim))
    if np.shape(repeats) == (1,):
        repeats = repeats[0]
    elif np.ndim(repeats):
        counts = recording.known_value(as_array(recording, repeats), "computing the shape")
        return np.take(a, np.repeat(np.arange(operator.index(a.shape[axis])), counts), axis)
    count = recording.host.extent(repeats)
    return _repeated(a, [1] * a.ndim, [count if other == axis else 1 for other in range(a.ndim)])


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    recording, builder, sizes = a.recording, a.recording.builder, a.recording.sizes
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts, axes = as_extents(recording, shift), list(normalize_axis_tuple(axis, a.ndim, allow_duplicate=True))
    count, node = max(len(shifts), len(axes)), a.node
    for distance, axis in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        length = node.shape[axis]
        if node.is_empty or distance == 0:
            continue
        if sizes.less(length, distance) or sizes.less(distance, -length):
            distance = mod(distance, length)
        cut = -distance if sizes.less(distance, 0) else length - distance
        node = builder.concatenate(
            [builder.slice(node, axis, cut, length - cut), builder.slice(node, axis, 0, cut)], axis
        )
    return laid_out(node, a, "K")
