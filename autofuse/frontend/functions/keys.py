"""Reads what stands between the brackets of `x[...]`."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.functions.creation import count_between
from autofuse.frontend.functions.views import rearranged, sliced
from autofuse.frontend.masked import Positions, Unsized
from autofuse.frontend.operands import as_array
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import is_number
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent
from autofuse.ir.graph import Constant


@dataclass
class Selection:
    """A key, applied as far as views go. Integer arrays remain to be looked up along some axes of `view`."""

    view: Array
    lookups: dict[int, Array] = field(default_factory=dict)
    place: int = 0  # where the lookups' common shape stands among the result's axes
    is_element: bool = False  # whether the key is an integer for each axis, which gives a scalar and not a view


def items_of(recording: Recording, key: Any) -> list[Any]:
    """Slices, None, Ellipsis, integers, and arrays of integers or booleans."""

    def item(part: Any) -> Any:
        if part is None or part is ... or isinstance(part, slice):
            return part
        if isinstance(part, Positions) and part is key:
            return part.mask
        if is_number(part) and isinstance(part, int | np.integer) and not isinstance(part, bool):
            return part
        is_empty_list = isinstance(part, list | tuple | range) and not part
        array = as_array(recording, part, DType.INT64 if is_empty_list else None)
        if array.element.kind == "f":
            raise IndexError("only integers, slices, ellipsis, None and integer or boolean arrays are valid indices")
        if array.is_scalar and array.element.kind != "b" and isinstance(array.node, Constant):
            return array.node.value
        return array

    return list(map(item, key if isinstance(key, tuple) else [key]))


def is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.element is DType.BOOL


def completed(items: list[Any], rank: int) -> list[Any]:
    """With slices after the ellipsis, or at the end, for the axes that the key leaves out. An ellipsis stays."""
    used = sum(item.ndim if is_mask(item) else item is not None and item is not ... for item in items)
    ellipses = [place + 1 for place, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > rank:
        raise IndexError(f"too many indices for array: array is {rank}-dimensional, but {used} were indexed")
    [place] = ellipses or [len(items)]
    return [*items[:place], *[slice(None)] * (rank - used), *items[place:]]


def select(a: Array, items: list[Any]) -> Selection:
    view, axis, items = a, 0, completed(items, a.ndim)
    kept: list[int | None] = []
    lookups: dict[int, Array] = {}
    advanced: list[int] = []  # places in the key; next to an array, an integer counts as one too
    place = 0
    for number, item in enumerate(items):
        if item is None:
            kept.append(None)
        elif isinstance(item, slice):
            view = _slice(view, axis, item)
            kept.append(axis)
            axis += 1
        elif item is not ...:
            place = place if advanced else len(kept)
            advanced.append(number)
            if not isinstance(item, Array):
                view = sliced(view, axis, _position(a, axis, item), 1)
                axis += 1
                continue
            for index in _nonzero(a, axis, item) if is_mask(item) else [item]:
                lookups[len(kept)] = index
                kept.append(axis if item.ndim or not is_mask(item) else None)
                axis += kept[-1] is not None
    is_adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
    is_element = len(advanced) == len(items) and not any(index.ndim for index in lookups.values())
    return Selection(rearranged(view, kept), lookups, place if is_adjacent else 0, is_element)


def require_mask_shape(a: Array, axis: int, mask: Array) -> None:
    if not all(map(a.recording.sizes.equal, a.extents[axis:], mask.extents)):
        raise IndexError(f"a boolean index of shape {mask.example_shape} does not match {a!r} from axis {axis}")


def _nonzero(a: Array, axis: int, mask: Array) -> list[Array]:
    recording = a.recording
    require_mask_shape(a, axis, mask)
    if not recording.is_known(mask):
        raise Unsized(mask, "indexing with a boolean array").refusal()
    known = np.atleast_1d(recording.known_value(mask, "a boolean index"))
    return [recording.constant(index) for index in known.nonzero()]


def _position(a: Array, axis: int, item: Any) -> Extent:
    sizes, index, length = a.recording.sizes, a.recording.host.extent(item), a.extents[axis]
    position = index + length if sizes.less(index, 0) else index
    if sizes.less(position, 0) or not sizes.less(position, length):
        raise IndexError(f"index {sizes.value(index)} is out of bounds for axis {axis} with size {sizes.value(length)}")
    return position


def _slice(a: Array, axis: int, bounds: slice) -> Array:
    """Python's `slice.indices`, with a guard for each choice that it makes."""
    recording, sizes, length = a.recording, a.recording.sizes, a.extents[axis]
    step = 1 if bounds.step is None else operator.index(bounds.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    if step == 1 and bounds.start is None and bounds.stop is None:
        return a
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Extent) -> Extent:
        if bound is None:
            return default
        position = recording.host.extent(bound)
        if sizes.less(position, 0):
            return low if sizes.less(position + length, low) else position + length
        return high if sizes.less(high, position) else position

    start, stop = clamped(bounds.start, low if step > 0 else high), clamped(bounds.stop, high if step > 0 else low)
    return sliced(a, axis, start, count_between(recording, start, stop, step), step)
