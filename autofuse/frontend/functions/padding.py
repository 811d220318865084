"""np.pad."""

from __future__ import annotations

from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.functions.creation import positions
from autofuse.frontend.functions.indexing import along
from autofuse.frontend.operands import as_array, as_axis, cast_node, exceeds
from autofuse.frontend.scalar import is_number
from autofuse.ir.extents import Extent

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean}


@implements(np.pad)
def _pad(
    array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0, reflect_type: str = "even"
) -> Array:
    recording, builder = array.recording, array.recording.builder
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1)[0] for axis in range(array.ndim)]
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric", *_STATISTICS):
        raise UnsupportedError(f"does not support mode={mode!r}")
    if reflect_type != "even":
        raise UnsupportedError(f"does not support reflect_type={reflect_type!r}")
    x, fills = array, _pairs(constant_values, array.ndim)
    for axis, widths in enumerate(_pairs(pad_width, array.ndim)):
        before, after = map(recording.host.extent, widths)
        if recording.sizes.less(before, 0) or recording.sizes.less(after, 0):
            raise ValueError("index can't contain negative values")
        if (before, after) == (0, 0):
            continue
        if mode in ("constant", "empty"):
            first, last = (cast_node(recording, _wrapped(x, fill), x.element) for fill in fills[axis])
            x = recording.fresh(builder.pad(builder.pad(x.node, axis, before, 0, first), axis, 0, after, last))
        elif x.extents[axis] == 0:
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
        else:
            x = _extended(x, axis, before, after, mode)
    return recording.fresh(x.node, order=range(x.ndim)[:: -1 if array.outline().flags.fnc else 1])


def _wrapped(x: Array, fill: Any) -> Any:
    """Unlike an assignment, np.pad takes -1 for an unsigned array."""
    return as_array(x.recording, fill) if exceeds(x.recording, fill, x.element) else fill


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """`value` broadcast to a (before, after) for each axis."""

    def items(part: Any) -> list[Any]:
        return [part] if is_number(part) or getattr(part, "ndim", 1) == 0 else list(part)

    rows = items(value)
    rows = [rows] if all(items(row)[0] is row for row in rows) else list(map(items, rows))
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"np.pad needs one or two values for each of {rank} axes")
    return [row * (2 // len(row)) for row in rows] * (rank // len(rows))


def _extended(x: Any, axis: int, before: Extent, after: Extent, mode: str) -> Any:
    recording, builder, length = x.recording, x.recording.builder, x.extents[axis]
    if mode in _STATISTICS:
        value = _STATISTICS[mode](x, axis, keepdims=True)
        fill = cast_node(
            recording, value if x.element.kind == "f" else np.rint(value) if mode == "mean" else value, x.element
        )
        return recording.fresh(builder.pad(x.node, axis, before, after, fill))
    if mode == "edge" or recording.sizes.equal(length, 1):
        node = builder.pad(x.node, axis, before, 0, along(x, axis, slice(1)).node)
        return recording.fresh(builder.pad(node, axis, 0, after, along(x, axis, slice(-1, None)).node))
    skipped = int(mode == "reflect")  # it does not repeat the edge
    if recording.sizes.less(length - skipped, before) or recording.sizes.less(length - skipped, after):
        return np.take(x, _folded(x, length, before, after, mode), axis)
    if mode == "wrap":
        head, tail = builder.slice(x.node, axis, length - before, before), builder.slice(x.node, axis, 0, after)
    else:
        head = builder.slice(x.node, axis, before - 1 + skipped, before, -1)
        tail = builder.slice(x.node, axis, length - 1 - skipped, after, -1)
    return recording.fresh(builder.concatenate([head, x.node, tail], axis))


def _folded(x: Array, length: Extent, before: Extent, after: Extent, mode: str) -> Any:
    """The source of each element, for borders wider than the array."""
    size = x.recording.host.size
    position = positions(x.recording, before + length + after) - size(before)
    if mode == "wrap":
        return position % size(length)
    period = size(2 * length - 2 * (mode == "reflect"))
    position %= period
    return np.minimum(position, period - position - (mode == "symmetric"))
