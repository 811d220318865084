"""Casts, copies, and questions about dtypes and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.memory import Step
from autofuse.frontend.operands import as_array, as_operand, assign
from autofuse.frontend.promotion import common_element, element_of, kind_of, require_castable
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import Traced, is_number
from autofuse.ir.graph import Node

_UNCHANGED = Step(lambda node: node, lambda _, value: value)


def resolved_order(order: str | None, like: Array) -> str:
    """ "C", "F" or "K". The answer to "A" holds for this layout only."""
    order = (order or "K").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return order if order != "A" else "F" if like.flags.fnc else "C"


def laid_out(node: Node, like: Array, order: str | None) -> Array:
    """A new array. An order other than "K" also binds the output, should it be returned."""
    order, rank = resolved_order(order, like), len(node.shape)
    if order == "K":
        is_c_order = like.ndim != rank or like.outline().flags.c_contiguous
        by_stride = sorted(range(like.ndim), key=lambda axis: -abs(like.example_strides[axis]))
        return like.recording.fresh(node, order=range(rank) if is_c_order else by_stride)
    return in_order(like.recording, node, order)


def in_order(recording: Recording, node: Node, order: str | None) -> Array:
    axes: Sequence[int] = range(len(node.shape))[:: -1 if order in ("F", "f") else 1]
    result = recording.fresh(node, order=axes)
    result.order = tuple(axes)
    return result


@implements(np.ndarray.astype)
def astype(
    x: Array, dtype: Any, order: str | None = "K", casting: str = "unsafe", *, copy: bool | None = True
) -> Array:
    element, order = element_of(dtype), resolved_order(order, x)
    require_castable(x.element, element, casting)
    if copy or element is not x.element:
        result = laid_out(x.recording.builder.cast(x.node, element), x, order)
        result.is_scalar = x.is_scalar
        return result
    return x if order == "K" else _contiguous(x, order)


def _contiguous(x: Array, order: str) -> Array:
    """`x` itself if it lies in `order`, else a copy."""
    result = in_order(x.recording, x.node, order)
    if getattr(x.outline().flags, f"{order.lower()}_contiguous"):
        result, result.order = x.viewed(_UNCHANGED, x.example_strides), result.order
    x.storage.shared_by_layout = result.storage.shared_by_layout = True
    return result


@implements(np.astype)
def _astype_function(x: Array, dtype: Any, *, copy: bool = True, device: Any = None) -> Array:
    return astype(x, dtype, copy=copy)


@implements(np.copy)
def copy_of(a: Array, order: str = "K", subok: bool = False) -> Array:
    return laid_out(a.node, a, order)


@implements(np.asarray, np.asanyarray, creates=True)
def asarray(
    recording: Recording,
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Array:
    element = None if dtype is None else element_of(dtype)
    x = as_array(recording, a, element)
    if copy is False and (x is not a or element not in (None, x.element)):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if x.is_scalar:
        x = recording.fresh(x.node)
    if element not in (None, x.element):
        return astype(x, dtype, order)
    return laid_out(x.node, x, order) if copy else astype(x, x.dtype, order, copy=False)


@implements(np.array, creates=True)
def _array(
    recording: Recording,
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Array:
    x = asarray(recording, object, dtype, order, copy=copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@implements(np.ascontiguousarray, creates=True)
def _ascontiguousarray(recording: Recording, a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return _array(recording, a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, creates=True)
def _asfortranarray(recording: Recording, a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return _array(recording, a, dtype, copy=None, order="F", ndmin=1)


@implements(np.ndarray.view)
def _view(a: Array, dtype: Any = np.ndarray) -> Array:
    builder, old = a.recording.builder, a.element
    new = old if dtype is np.ndarray else element_of(dtype)
    if new is old:
        return a.viewed(_UNCHANGED, a.example_strides)
    if old.kind == "f" or new.kind not in "iu" or new.itemsize != old.itemsize:
        raise UnsupportedError("changes the dtype only between integers of one size", "Convert with .astype")
    step = Step(lambda node: builder.cast(node, new), lambda _, value: builder.cast(value, old))
    return a.viewed(step, a.example_strides)


@implements(np.copyto)
def _copyto(recording: Recording, dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if is_number(src):
        require_castable(common_element(dst.dtype, kind_of(src)), dst.element, casting)
    assign(dst, src, casting, where)


@implements(np.result_type, creates=True)
def _result_type(recording: Recording, *operands: Any) -> np.dtype[Any]:
    def kind(operand: Any) -> Any:
        is_value = isinstance(operand, Traced | np.ndarray) or is_number(operand)
        return kind_of(as_operand(recording, operand)) if is_value else np.dtype(operand)

    return common_element(*map(kind, operands)).numpy


def _define_queries() -> None:
    queries: dict[Any, Any] = {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
        np.isscalar: lambda element: element.is_scalar,
        np.iterable: lambda y: y.ndim > 0,
        np.iscomplexobj: lambda x: False,
        np.isrealobj: lambda x: True,
        np.can_cast: lambda from_, *args, **kwargs: np.can_cast(from_.dtype, *args, **kwargs),
        np.real: lambda val: val,
        np.imag: lambda val: np.zeros_like(val),
    }
    for function, answer in queries.items():
        implements(function)(answer)


_define_queries()
