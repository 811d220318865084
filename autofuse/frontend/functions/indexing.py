"""Reading and writing through an index."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.functions.creation import positions
from autofuse.frontend.functions.keys import Selection, completed, is_mask, items_of, require_mask_shape, select
from autofuse.frontend.functions.lookups import Lookups
from autofuse.frontend.functions.views import permuted
from autofuse.frontend.masked import Masked
from autofuse.frontend.memory import Step, memory_order
from autofuse.frontend.operands import as_array, as_axis, as_extents, assign, cast_node, without_leading_ones
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import is_number


def along(a: Array, axis: int, item: Any) -> Any:
    return a[(*[slice(None)] * axis, item)]


@implements(operator.getitem)
def _getitem(a: Array, key: Any) -> Array | Masked:
    items = items_of(a.recording, key)
    if (masked := _masked(a, items)) is not None and not a.recording.is_known(masked.mask):
        return masked.copy()
    selection = select(a, items)
    result = _looked_up(selection) if selection.lookups else selection.view
    if selection.is_element:
        return a.recording.computed(result.node)
    result.is_scalar = False
    return result


def _looked_up(selection: Selection) -> Array:
    view, lookups = selection.view, Lookups(selection)
    others = [(view.example_shape[axis], view.example_strides[axis]) for axis in lookups.others]
    shape, strides = [extent for extent, _ in others], [stride for _, stride in others]
    if all(index.is_scalar for index in selection.lookups.values()):  # as with a Python int, this is a view
        return view.viewed(Step(lookups.gather, lookups.scatter), strides)
    # NumPy puts the looked-up axes outermost in memory, wherever they stand.
    rest = [lookups.result_axis(lookups.others[number]) for number in memory_order(len(others), [(shape, strides)])]
    return view.recording.fresh(lookups.gather(view.node), order=[*lookups.result_axes, *rest])


@implements(operator.setitem)
def _setitem(a: Array, key: Any, value: Any) -> None:
    recording, items = a.recording, items_of(a.recording, key)
    if a.is_scalar:
        raise TypeError(f"'numpy.{a.dtype}' object does not support item assignment")
    value = value if is_number(value) or isinstance(value, Masked) else as_array(recording, value, a.element)
    if (masked := _masked(a, items)) is not None and (spread := masked.spread(value)) is not None:
        assign(masked.values, spread, where=masked.mask[(..., *[None] * masked.inner)])
        return
    if isinstance(value, Masked):
        raise value.refusal()
    selection = select(a, items)
    if not selection.lookups:
        assign(selection.view, value)
        return
    lookups = Lookups(selection)
    node = without_leading_ones(recording, cast_node(recording, value, a.element), len(lookups.shape))
    selection.view.store(lookups.scatter(selection.view.node, node))


def _masked(a: Array, items: list[Any]) -> Masked | None:
    """A view of what a key selects, if its only array is a mask."""
    arrays = [item for item in items if isinstance(item, Array)]
    if len(arrays) != 1 or not is_mask(mask := arrays[0]):
        return None
    items = completed(items, a.ndim)
    place = next(place for place, item in enumerate(items) if item is mask)
    before, after = items[:place], items[place + 1 :]
    inner = sum(item is None or isinstance(item, slice) for item in after)
    view = select(a, [*before, *[slice(None)] * mask.ndim, *after]).view
    axes = range(view.ndim - inner - mask.ndim, view.ndim - inner)
    require_mask_shape(view, axes.start, mask)
    advanced = [place for place, item in enumerate(items) if item is mask or is_number(item)]
    if advanced[-1] - advanced[0] < len(advanced):
        return Masked(view, mask, inner)
    # Next to a distant integer, the selected elements move to the front.
    others = [axis for axis in range(view.ndim) if axis not in axes]
    return Masked(permuted(view, [*axes, *others]), mask, len(others))


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: None = None, mode: str = "raise") -> Any:
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, as_axis(axis, a.ndim))
    [index] = items_of(a.recording, (indices,))
    index = index.astype(np.int64) if is_mask(index) else index
    if mode != "raise":
        if mode not in ("wrap", "clip"):
            raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
        index, length = as_array(a.recording, index).astype(np.int64), a.shape[axis]
        index = np.mod(index, length) if mode == "wrap" else np.clip(index, 0, length - 1)
    return a.recording.computed(along(a, axis, index).node)


def _key_along(arr: Array, indices: Any, axis: int) -> tuple[Any, ...]:
    indices = as_array(arr.recording, indices)
    if indices.element.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(
        indices if other == axis else positions(arr.recording, extent)[(..., *[None] * (arr.ndim - other - 1))]
        for other, extent in enumerate(arr.extents)
    )


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    return arr[_key_along(arr, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Array, indices: Any, values: Any, axis: Any) -> None:
    arr[_key_along(arr, indices, as_axis(axis, arr.ndim))] = values


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Any) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    a[(positions(a.recording, a.recording.host.extent(min(a.shape))),) * a.ndim] = val


@implements(np.ix_)
def _ix(recording: Recording, *args: Any) -> tuple[Any, ...]:
    indices = items_of(recording, args)
    if any(is_mask(index) or np.ndim(index) != 1 for index in indices):
        raise UnsupportedError("needs vectors of integers")
    return tuple(np.meshgrid(*indices, indexing="ij", sparse=True, copy=False))


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    lengths = list(map(indices.recording.host.size, as_extents(indices.recording, shape)))
    rest, parts = indices.astype(np.intp), []
    for length in reversed(lengths[1:]):
        rest, part = divmod(rest, length)
        parts.append(part)
    # Looking the first part up checks the range.
    return np.take(positions(indices.recording, indices.recording.host.extent(lengths[0])), rest), *reversed(parts)
