"""Lowerings of reductions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from autofuse.frontend.pytorch.lowering import REDUCTION, Call, axis_of, lowers, overloads
from autofuse.frontend.pytorch.tensors import aten, prims
from autofuse.ir.graph import Node

Dims = int | Sequence[int] | None


def _axes(x: Node, dims: Dims) -> list[int]:
    """No dimensions means all of them."""
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return [axis_of(x, dim) for dim in listed] if x.shape else []


def _summand(call: Call, x: Node, dtype: Any) -> Node:
    return call.operand(x if dtype is None or x.dtype is call.dtype else call.rounded(x))


def _reduce(reducer: str, call: Call, x: Node, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Node:
    return call.builder.reduce(reducer, _summand(call, x, dtype), _axes(x, dims), keepdim)


def _locate(reducer: str, call: Call, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    """Rounds first, so that the values that tie are those that tie in eager PyTorch."""
    return call.builder.arg_reduce(reducer, call.builder.cast(x, x.dtype), _axes(x, dim), keepdim)


def _test(reducer: str, call: Call, x: Node, dims: Dims = None, keepdim: bool = False) -> Node:
    """For `any` and `all` alone, an empty list of dimensions means none of them."""
    return call.builder.reduce(reducer, x, [] if dims == () else _axes(x, dims), keepdim)


for _lowering, _reducer, _operators in [
    (_reduce, "sum", [*overloads(aten.sum, "default dim_IntList"), prims.sum.default]),
    (_reduce, "prod", overloads(aten.prod, "default dim_int")),
    (_reduce, "max", [aten.amax.default, aten.max.default]),
    (_reduce, "min", [aten.amin.default, aten.min.default]),
    (_test, "any", overloads(aten.any, "default dim dims")),
    (_test, "all", overloads(aten.all, "default dim dims")),
    (_locate, "argmax", [aten.argmax.default]),
    (_locate, "argmin", [aten.argmin.default]),
]:
    lowers(*_operators, kind=REDUCTION)(functools.partial(_lowering, _reducer))


@lowers(*overloads(aten.mean, "default dim"), kind=REDUCTION)
def _mean(call: Call, x: Node, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Node:
    """Divides where the variance of the same tensor does, so that the two share their mean."""
    axes = _axes(x, dims)
    mean = call.builder.mean(_summand(call, x, dtype), axes, keepdims=True)
    return mean if keepdim else call.builder.reshape(mean, [e for axis, e in enumerate(x.shape) if axis not in axes])


@lowers(aten.var.correction, kind=REDUCTION)
def _variance(call: Call, x: Node, dims: Dims = None, correction: float | None = None, keepdim: bool = False) -> Node:
    return call.builder.variance(call.operand(x), _axes(x, dims), 1 if correction is None else correction, keepdim)
