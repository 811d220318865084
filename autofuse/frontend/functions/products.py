"""The products that are bound by memory: those in which one operand is a vector."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.operands import as_array, as_axis
from autofuse.frontend.recording import Recording


def _contracted(a: Any, b: Any, a_axis: Any = -1, b_axis: Any = -1) -> Any:
    first, second = np.moveaxis(a, a_axis, -1), np.moveaxis(b, b_axis, -1)
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(f"shapes {a.example_shape} and {b.example_shape} are not aligned")
    products = first * second
    return products.sum(-1, products.dtype)


def _product(a: Array, b: Array, *, is_batched: bool = False) -> Any:
    """`a @ b`. Only `matmul` takes further axes for a batch."""
    if a.ndim < 2 or b.ndim < 2:
        return _contracted(a, b, -1, -2 if b.ndim > 1 else -1)
    if not (is_batched or b.ndim == 2) or 1 not in (b.shape[-1], b.shape[-2], a.shape[-2]):
        raise UnsupportedError(
            "of two matrices is bound by arithmetic, not by memory",
            "Call it outside the function or, if one is small, write (a[..., None] * b).sum(-2)",
        )
    return _contracted(a[..., None], b[..., None, :, :], -2, -2)


@implements(np.matmul)
def _matmul(recording: Recording, ufunc: np.ufunc, a: Any, b: Any, out: None = None) -> Any:
    return _product(as_array(recording, a), as_array(recording, b), is_batched=True)


@implements(np.linalg.matmul)
def _linalg_matmul(x1: Any, x2: Any) -> Any:
    return x1 @ x2


@implements(np.dot)
def _dot(a: Any, b: Any, out: None = None) -> Any:
    b = as_array(a.recording, b)
    return _product(a, b) if a.ndim and b.ndim else a * b


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    b = as_array(a.recording, b)
    return _product(a, b.mT if b.ndim > 1 else b) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _contracted(a.ravel(), as_array(a.recording, b).ravel())


@implements(np.linalg.vecdot)
def _linalg_vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Any:
    return _contracted(x1, as_array(x1.recording, x2), axis, axis)


@implements(np.vecdot)
def _vecdot(recording: Recording, ufunc: np.ufunc, x1: Any, x2: Any, out: None = None, *, axis: Any = -1) -> Any:
    return _linalg_vecdot(as_array(recording, x1), x2, axis=axis)


@implements(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any, out: None = None) -> Any:
    return a.ravel()[:, None] * as_array(a.recording, b).ravel()


@implements(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    b = as_array(a.recording, b)
    u, v = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
    if u.shape[0] not in (2, 3) or v.shape[0] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if u.shape[0] != 3 or v.shape[0] != 3:
        raise UnsupportedError("needs vectors of length 3")
    return np.stack([u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))], axis)


@implements(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: None = None) -> Any:
    return np.diagonal(a, offset, as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)).sum(-1, dtype)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = np.atleast_1d(a, as_array(a.recording, v))
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size or mode not in ("valid", "same", "full"):
        raise ValueError("need two vectors that are not empty, and the mode 'valid', 'same' or 'full'")
    if a.size < v.size:
        return np.copy(_correlate(v, a, mode)[::-1])
    border = {"valid": (0, 0), "same": (v.size // 2, (v.size - 1) // 2), "full": (v.size - 1, v.size - 1)}[mode]
    products = sliding_window_view(np.pad(a, border), v.size) * v
    # An infinite weight must not meet the padding.
    is_inside = sliding_window_view(np.pad(np.ones_like(a, bool), border), v.size) if mode != "valid" else True
    return products.sum(-1, products.dtype, where=is_inside)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(a, as_array(a.recording, v))
    return _correlate(v, a[::-1], mode) if a.size < v.size else _correlate(a, v[::-1], mode)
