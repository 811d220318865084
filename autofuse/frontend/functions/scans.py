"""Running totals and differences along an axis."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.functions.creation import positions
from autofuse.frontend.functions.indexing import along
from autofuse.frontend.functions.reductions import accumulator
from autofuse.frontend.operands import as_array, as_axes, as_axis, cast_node
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import is_number
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import ceil_div
from autofuse.ir.reducers import REDUCERS

BLOCK = 16  # a scan costs this many operations an element, and one level for each such factor in its length
_SCANS: dict[np.ufunc, str] = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}


def _scan(ufunc: np.ufunc, a: Any, axis: Any, element: DType, include_initial: bool = False) -> Any:
    recording, axis = a.recording, as_axis(axis, a.ndim)
    rows = np.moveaxis(recording.fresh(cast_node(recording, a, element)), axis, -1)
    totals = _scan_rows(ufunc, rows)
    totals = _after_identity(ufunc, totals) if include_initial else totals
    return recording.fresh(np.moveaxis(totals, -1, axis).node, a)


def _scan_rows(ufunc: np.ufunc, rows: Any) -> Any:
    """The graph has no scan. A short one is a reduction under a triangular mask; a long one, a tree of short ones."""
    recording, builder = rows.recording, rows.recording.builder
    *outer, length = rows.extents
    if rows.node.is_empty:
        return rows
    if not recording.sizes.less(BLOCK, length):
        index = positions(recording, length)
        is_earlier = index <= index[:, None]
        masked = builder.apply("where", is_earlier.node, rows[..., None, :].node, _identity(ufunc, rows))
        return recording.fresh(builder.reduce(_SCANS[ufunc], masked, [rows.ndim]))
    count = ceil_div(length, BLOCK)
    room = builder.broadcast(_identity(ufunc, rows), [*outer, BLOCK])
    padded = builder.slice(builder.concatenate([rows.node, room], len(outer)), len(outer), 0, count * BLOCK)
    blocks = recording.fresh(builder.reshape(padded, [*outer, count, BLOCK]))
    totals = recording.fresh(builder.reduce(_SCANS[ufunc], blocks.node, [rows.ndim]))
    before = _after_identity(ufunc, _scan_rows(ufunc, totals))[..., :-1, None]
    joined = builder.reshape(ufunc(before, _scan_rows(ufunc, blocks)).node, padded.shape)
    return recording.fresh(builder.slice(joined, len(outer), 0, length))


def _identity(ufunc: np.ufunc, rows: Array) -> Any:
    return rows.recording.builder.constant(REDUCERS[_SCANS[ufunc]].identity(rows.element)[0], rows.element)


def _after_identity(ufunc: np.ufunc, rows: Array) -> Any:
    return rows.recording.fresh(rows.recording.builder.pad(rows.node, rows.ndim - 1, 1, 0, _identity(ufunc, rows)))


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    return _scan(ufunc, a.ravel() if axis is None or not a.ndim else a, axis or 0, accumulator(a, dtype))


def _cumulative(
    ufunc: np.ufunc, x: Any, *, axis: Any = None, dtype: Any = None, out: None = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    return _scan(ufunc, np.atleast_1d(x), axis or 0, accumulator(x, dtype), include_initial)


implements(np.cumsum)(partial(_running, np.add))
implements(np.cumprod)(partial(_running, np.multiply))
implements(np.cumulative_sum)(partial(_cumulative, np.add))
implements(np.cumulative_prod)(partial(_cumulative, np.multiply))


@implements("ufunc.accumulate")
def _accumulate(
    recording: Recording, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: None = None
) -> Any:
    a = as_array(recording, array)
    if ufunc in (np.logical_or, np.logical_and):
        return _scan(np.maximum if ufunc is np.logical_or else np.minimum, a, axis, DType.BOOL)
    if ufunc not in _SCANS:
        raise UnsupportedError("is not supported")
    keeps_dtype = dtype is None and ufunc in (np.maximum, np.minimum)
    return _scan(ufunc, a, axis, a.element if keeps_dtype else accumulator(a, dtype))


@implements(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n, axis = operator.index(n), as_axis(axis, a.ndim)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(a.recording, part) for part in (prepend, a, append) if part is not None]
        a = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    difference = np.not_equal if a.element is DType.BOOL else np.subtract
    for _ in range(n):
        a = difference(along(a, axis, slice(1, None)), along(a, axis, slice(-1)))
    return a


@implements(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if edge_order != 1 or not all(map(is_number, spacings)):
        raise UnsupportedError("supports only uniform spacings and edge_order=1")
    f, axes = f if f.element.kind == "f" else f.astype(np.float64), as_axes(axis, f.ndim)
    slopes = []
    for axis, spacing in zip(axes, spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes), strict=True):
        if f.shape[axis] < 2:
            raise ValueError("Shape of array too small to calculate a numerical gradient, at least 2 are required.")
        inside = (along(f, axis, slice(2, None)) - along(f, axis, slice(-2))) / (2.0 * spacing)
        first, last = (_diff(along(f, axis, end), axis=axis) / spacing for end in (slice(2), slice(-2, None)))
        slopes.append(np.concatenate([first, inside, last], axis, dtype=f.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    if x is not None:
        x = as_array(y.recording, x)
        dx = np.diff(x) if x.ndim == 1 else np.moveaxis(np.diff(x, axis=axis), axis, -1)
    y = np.moveaxis(y, axis, -1)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)
