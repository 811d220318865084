"""The products that are bound by memory: those in which one operand is a vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.operands import as_array, as_axis
from autofuse.frontend.recording import Recording


def _contracted(a: Array, b: Array, a_axis: Any = -1, b_axis: Any = -1) -> Any:
    first, second = np.moveaxis(a, a_axis, -1), np.moveaxis(b, b_axis, -1)
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(f"shapes {a.example_shape} and {b.example_shape} are not aligned")
    products = first * second
    return products.sum(-1, products.dtype)


def _with_vector(a: Array, b: Array, b_axis: int) -> Any:
    if a.ndim > 1 and b.ndim > 1:
        raise UnsupportedError(
            "of two matrices is bound by arithmetic, not by memory. Call it outside the function or, if one is "
            "small, write (a[..., None] * b).sum(-2)"
        )
    return _contracted(a, b, -1, b_axis if b.ndim > 1 else -1)


@implements(np.matmul)
def _matmul(recording: Recording, ufunc: np.ufunc, a: Any, b: Any, out: None = None) -> Any:
    return _with_vector(as_array(recording, a), as_array(recording, b), -2)


@implements(np.dot)
def _dot(a: Any, b: Any, out: None = None) -> Any:
    b = as_array(a.recording, b)
    return _with_vector(a, b, -2) if a.ndim and b.ndim else a * b


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    b = as_array(a.recording, b)
    return _with_vector(a, b, -1) if a.ndim and b.ndim else a * b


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
    u, v = (np.moveaxis(as_array(a.recording, operand), axis, 0) for operand in (a, b))
    if u.shape[0] != 3 or v.shape[0] != 3:
        raise UnsupportedError("needs vectors of length 3")
    return np.stack([u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))], axis)


@implements(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: None = None) -> Any:
    return np.diagonal(a, offset, as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)).sum(-1, dtype)
