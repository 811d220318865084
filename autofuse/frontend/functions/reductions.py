"""Reductions and statistics."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.functions.special import logsumexp
from autofuse.frontend.memory import memory_order
from autofuse.frontend.operands import as_array, as_axes, as_axis, as_mask, cast_node
from autofuse.frontend.promotion import element_of
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import Scalar
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import product
from autofuse.ir.graph import Node
from autofuse.ir.reducers import REDUCERS

_COMBINING = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def accumulator(a: Array, dtype: Any) -> DType:
    """The dtype of a sum or product. Small integers widen."""
    if dtype is not None:
        return element_of(dtype)
    return {"b": DType.INT64, "i": DType.INT64, "u": DType.UINT64}.get(a.element.kind, a.element)


def _axes(a: Array, axis: Any) -> tuple[int, ...]:
    """A scalar may be reduced along axis 0 or -1."""
    return as_axes(None if not a.ndim and axis in (0, -1) else axis, a.ndim)


def _result(node: Node, a: Array, axes: tuple[int, ...]) -> Array:
    kept = [axis for axis in range(a.ndim) if axis not in axes or len(node.shape) == a.ndim]
    order = memory_order(a.ndim, [(a.example_shape, a.example_strides)])
    return a.recording.computed(node, order=[kept.index(axis) for axis in order if axis in kept])


def _reduce(reducer: str, a: Array, element: DType, axis: Any, keepdims: Any, initial: Any, where: Any) -> Array:
    recording, builder, axes = a.recording, a.recording.builder, _axes(a, axis)
    node = cast_node(recording, a, element)
    identity = builder.constant(REDUCERS[reducer].identity(element)[0], element)
    if where is not True:
        if initial is None and reducer in ("max", "min"):
            raise ValueError(f"{reducer} has no identity, so to use a where mask one has to specify 'initial'")
        node = builder.apply("where", builder.broadcast(as_mask(recording, where), node.shape), node, identity)
    if initial is None:
        return _result(builder.reduce(reducer, node, axes, bool(keepdims)), a, axes)
    start = cast_node(recording, initial, element)
    if node.is_empty:
        node = builder.broadcast(start, builder.reduce("sum", node, axes, bool(keepdims)).shape)
    else:
        node = builder.apply(_COMBINING[reducer], start, builder.reduce(reducer, node, axes, bool(keepdims)))
    return _result(node, a, axes)


def _accumulate(
    reducer: str,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(reducer, a, accumulator(a, dtype), axis, keepdims, initial, where)


def _extreme(
    reducer: str,
    a: Array,
    axis: Any = None,
    out: None = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(reducer, a, a.element, axis, keepdims, initial, where)


def _logical(
    reducer: str, a: Array, axis: Any = None, out: None = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return _reduce(reducer, a, DType.BOOL, axis, keepdims, None, where)


def _position(reducer: str, a: Array, axis: Any = None, out: None = None, *, keepdims: Any = False) -> Any:
    axes = _axes(a, axis if axis is None else as_axis(axis, a.ndim or 1))
    node = a.recording.builder.arg_reduce(reducer, a.node, axes, bool(keepdims))
    return a.recording.computed(node)


implements(np.sum)(partial(_accumulate, "sum"))
implements(np.prod)(partial(_accumulate, "prod"))
implements(np.max, np.amax)(partial(_extreme, "max"))
implements(np.min, np.amin)(partial(_extreme, "min"))
implements(np.any)(partial(_logical, "sum"))
implements(np.all)(partial(_logical, "prod"))
implements(np.argmax)(partial(_position, "argmax"))
implements(np.argmin)(partial(_position, "argmin"))


@implements("ufunc.reduce")
def _ufunc_reduce(
    recording: Recording, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, **options: Any
) -> Any:
    if ufunc is np.logaddexp and dtype is None and options.keys() <= {"keepdims"}:
        return logsumexp(as_array(recording, array), axis, **options)
    function = _REDUCED_BY.get(ufunc)
    if not function:
        raise UnsupportedError("is not supported")
    return recording.call(function, array, axis, **options, **({} if dtype is None else {"dtype": dtype}))


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return a.astype(bool).sum(axis, keepdims=keepdims)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: None = None, keepdims: Any = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


def _as_float(a: Array, dtype: Any) -> Array:
    element = element_of(dtype) if dtype is not None else a.element if a.element.kind == "f" else DType.FLOAT64
    if element.kind != "f":
        raise UnsupportedError("needs a floating dtype=")
    return a.recording.fresh(cast_node(a.recording, a, element), a)


def _count(a: Array, axis: Any, keepdims: Any, where: Any) -> Any:
    """The number of elements that a reduction of `a` takes in, in the dtype of `a`, unrounded."""
    builder = a.recording.builder
    if where is True:
        count = builder.size(product(a.extents[axis] for axis in _axes(a, axis)))
    else:
        mask = a.recording.fresh(builder.broadcast(as_mask(a.recording, where), a.extents))
        count = mask.sum(axis, keepdims=keepdims).node
    return a.recording.computed(builder.relabel(count, a.element))


@implements(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = _as_float(a, dtype)
    if where is not True:
        return a.sum(axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)
    axes = _axes(a, axis)
    return _result(a.recording.builder.mean(a.node, axes, bool(keepdims)), a, axes)


@implements(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a, axes, correction = _as_float(a, dtype), _axes(a, axis), ddof if correction is None else correction
    if where is True and mean is None and not isinstance(correction, Scalar):
        return _result(a.recording.builder.variance(a.node, axes, correction, bool(keepdims)), a, axes)
    deviation = a - (_mean(a, axis, keepdims=True, where=where) if mean is None else mean)
    freedom = np.maximum(_count(a, axis, keepdims, where) - a.recording.host.apply(float, correction), 0)
    return (deviation * deviation).sum(axis, keepdims=keepdims, where=where) / freedom


@implements(np.std)
def _std(a: Any, axis: Any = None, dtype: Any = None, out: None = None, *args: Any, **options: Any) -> Any:
    return np.sqrt(_var(a, axis, dtype, None, *args, **options))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False) -> Any:
    if weights is None:
        mean = _mean(a, axis, keepdims=keepdims)
        total = _count(_as_float(a, None), axis, keepdims, True)
    else:
        weights = as_array(a.recording, weights)
        if weights.shape != a.shape:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ.")
            axes = as_axes(axis, a.ndim)
            weights = np.moveaxis(weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes)
        dtype = np.result_type(a, weights, *([] if a.element.kind == "f" else [np.float64]))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape).copy()) if returned else mean


def _skipping_nan(function: Any, recording: Recording, a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
    a = as_array(recording, a)
    return function(a, *args, where=~np.isnan(a) & where if a.element.kind == "f" else where, **options)


def _nan_spread(
    function: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False, **options: Any
) -> Any:
    """Too few numbers give NaN here, where `var` gives infinity."""
    spread = _skipping_nan(function, a.recording, a, axis, ddof=ddof, keepdims=keepdims, **options)
    if a.element.kind != "f":
        return spread
    return np.where((~np.isnan(a)).sum(axis, keepdims=keepdims) > ddof, spread, math.nan)[()]


def _nan_extreme(reducer: str, a: Any, axis: Any = None, out: None = None, keepdims: Any = False) -> Any:
    if a.element.kind != "f":
        return _extreme(reducer, a, axis, keepdims=keepdims)
    is_nan = np.isnan(a)
    numbers: Any = np.where(is_nan, REDUCERS[reducer].identity(a.element)[0], a)
    extreme = _extreme(reducer, numbers, axis, keepdims=keepdims)
    return np.where(is_nan.all(axis, keepdims=keepdims), math.nan, extreme)[()]


implements(np.nansum)(partial(_skipping_nan, np.sum))
implements(np.nanprod)(partial(_skipping_nan, np.prod))
implements(np.nanmean)(partial(_skipping_nan, np.mean))
implements(np.nanvar)(partial(_nan_spread, np.var))
implements(np.nanstd)(partial(_nan_spread, np.std))
implements(np.nanmax)(partial(_nan_extreme, "max"))
implements(np.nanmin)(partial(_nan_extreme, "min"))

_REDUCED_BY: dict[np.ufunc, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_or: np.any,
    np.logical_and: np.all,
}


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = _as_float(x, None)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord is None or ord == 2:
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(x.dtype).sum(axis, keepdims=keepdims)
    ord = x.recording.host.apply(float, ord)
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if ord in (None, "fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise UnsupportedError(f"cannot take the matrix norm of order {ord!r}, which needs singular values")
    sums = abs(_as_float(x, None)).sum(axes[0] if ord in (1, -1) else axes[1], keepdims=True)
    return sums.max(axes, keepdims=keepdims, initial=0) if ord > 0 else sums.min(axes, keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
