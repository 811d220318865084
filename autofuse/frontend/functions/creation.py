"""Functions that make an array from a shape."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.functions.conversion import in_order, laid_out
from autofuse.frontend.operands import as_array, as_extents, cast_node, without_leading_ones
from autofuse.frontend.promotion import element_of
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import Scalar, is_number
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, ceil_div
from autofuse.ir.graph import Node


def positions(recording: Recording, extent: Extent) -> Any:
    """0, 1, ..., extent - 1."""
    return recording.fresh(recording.builder.iota(extent))


def count_between(recording: Recording, start: Extent, stop: Extent, step: int) -> Extent:
    """len(range(start, stop, step))."""
    distance = stop - start if step > 0 else start - stop
    return ceil_div(distance, abs(step)) if recording.sizes.less(0, distance) else 0


def _filled(recording: Recording, shape: Any, value: Any, element: DType) -> Node:
    value = value if is_number(value) else as_array(recording, value, element)
    node = without_leading_ones(recording, cast_node(recording, value, element), len(shape))
    return recording.builder.broadcast(node, shape)


@implements(np.full, creates=True)
def _full(
    recording: Recording,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    element = as_array(recording, fill_value).element if dtype is None else element_of(dtype)
    return in_order(recording, _filled(recording, as_extents(recording, shape), fill_value, element), order)


@implements(np.full_like)
def _full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    element = a.element if dtype is None else element_of(dtype)
    extents = a.extents if shape is None else as_extents(a.recording, shape)
    return laid_out(_filled(a.recording, extents, fill_value, element), a, order)


def _uniform(
    value: int, recording: Recording, shape: Any, dtype: Any = None, order: str = "C", **options: Any
) -> Array:
    return _full(recording, shape, value, element_of(dtype).numpy, order, **options)


def _uniform_like(value: int, a: Array, *args: Any, **options: Any) -> Array:
    return _full_like(a, value, *args, **options)


implements(np.zeros, np.empty, creates=True)(partial(_uniform, 0))
implements(np.ones, creates=True)(partial(_uniform, 1))
implements(np.zeros_like, np.empty_like)(partial(_uniform_like, 0))
implements(np.ones_like)(partial(_uniform_like, 1))


@implements(np.arange, creates=True)
def _arange(
    recording: Recording,
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    bounds = (0, start) if stop is None else (0 if start is None else start, stop)
    given = [*bounds, 1 if step is None else step]
    if any(type(number) is float for number in given):
        given = [
            int(number) if type(number) is float and abs(number) < 2**53 and number.is_integer() else number
            for number in given
        ]
        dtype = np.float64 if dtype is None else dtype
    if not all(isinstance(number, int | np.signedinteger) for number in given):
        raise UnsupportedError("needs bounds that are known while tracing")  # NumPy itself computes the floats
    step = operator.index(given[2])
    if not step:
        raise ZeroDivisionError("division by zero")
    first, last = map(recording.host.extent, given[:2])
    builder = recording.builder
    count = count_between(recording, first, last, step)
    # A slice of the positions is an index expression, about which the compiler can prove things.
    if step > 0 and not recording.sizes.less(first, 0) and count != 0:
        result = recording.fresh(builder.slice(builder.iota(last), 0, first, count, step))
    else:
        result = positions(recording, count) * step + recording.host.size(first)
    return result if dtype is None else result.astype(dtype, copy=False)


@implements(np.linspace)
def _linspace(
    recording: Recording,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    **options: Any,
) -> Any:
    if options.keys() - {"device"} or np.ndim(start) or np.ndim(stop):
        raise UnsupportedError("supports only scalars as its bounds, and neither retstep= nor axis=")
    index = positions(recording, recording.host.extent(num))
    result = index.astype(recording.call(np.result_type, start, stop, 1.0))
    if num > 1:
        result = result * ((stop - start) / (num - 1 if endpoint else num)) + start
        result = np.where(index == num - 1, stop, result) if endpoint else result
    else:
        result = result + start
    if dtype is None:
        return result
    return (result if element_of(dtype).kind == "f" else np.floor(result)).astype(dtype)


def _rows_and_columns(recording: Recording, rows: Any, columns: Any) -> Any:
    down, across = as_extents(recording, (rows, rows if columns is None else columns))
    return positions(recording, down)[:, None], positions(recording, across)


@implements(np.eye, creates=True)
def _eye(
    recording: Recording, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", **_: Any
) -> Any:
    row, column = _rows_and_columns(recording, N, M)
    return (column == _shifted(row, k)).astype(np.dtype(dtype), order)


@implements(np.identity, creates=True)
def _identity(recording: Recording, n: Any, dtype: Any = None) -> Any:
    return _eye(recording, n, dtype=dtype)


@implements(np.tri, creates=True)
def _tri(recording: Recording, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    row, column = _rows_and_columns(recording, N, M)
    return (column <= _shifted(row, k)).astype(dtype)


def _shifted(row: Any, k: Any) -> Any:
    return row + k if isinstance(k, Scalar) or k else row


@implements(np.tril)
def _tril(m: Any, k: Any = 0) -> Any:
    return np.where(_lower(m, k), m, m.dtype.type(0))


@implements(np.triu)
def _triu(m: Any, k: Any = 0) -> Any:
    return np.where(_lower(m, k - 1), m.dtype.type(0), m)


def _lower(m: Array, k: Any) -> Any:
    rows, columns = (m.shape * 2)[-2:]
    return _tri(m.recording, rows, columns, k, bool)


@implements(np.meshgrid)
def _meshgrid(recording: Recording, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids: Any = [
        as_array(recording, x).reshape([-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


@implements(np.indices, creates=True)
def _indices(recording: Recording, dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    axes = (_arange(recording, extent, dtype=dtype) for extent in dimensions)
    grids = _meshgrid(recording, *axes, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


def span(recording: Recording, bounds: slice) -> Any:
    """A slice in the brackets of np.r_ or np.mgrid. An imaginary step is a number of points."""
    start = 0 if bounds.start is None else bounds.start
    if isinstance(bounds.step, complex):
        return recording.call(np.linspace, start, bounds.stop, int(abs(bounds.step)))
    return recording.call(np.arange, start, bounds.stop, bounds.step)


def _grid(sparse: bool, recording: Recording, key: Any) -> Any:
    if isinstance(key, slice):
        return span(recording, key)
    axes = [span(recording, bounds) for bounds in key]
    dtype = np.result_type(*axes)
    grids = _meshgrid(recording, *(axis.astype(dtype) for axis in axes), sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


implements(np.mgrid.__getitem__, creates=True)(partial(_grid, False))
implements(np.ogrid.__getitem__, creates=True)(partial(_grid, True))
