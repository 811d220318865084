"""Ufuncs: promotion, `out=` and `where=`, and formulas for those that are not scalar operations of the graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.functions.conversion import laid_out
from autofuse.frontend.operands import arrays_among, as_node, as_operand, cast_node, exceeds, store_result
from autofuse.frontend.promotion import float_info, kind_of, loop_elements
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import Scalar
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Constant, Node
from autofuse.ir.ops import OPS

MAX_PRODUCT_POWER = 16  # its rounding errors add up to about 1e-6 in float32
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_FORMULAS: dict[str, Callable[..., Any]] = {}


def formula(*ufuncs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Defines ufuncs by a function of arrays that already have the loop's dtypes."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _FORMULAS.update({getattr(ufunc, "__name__", ufunc).split(".")[-1]: function for ufunc in ufuncs})
        implements(*ufuncs)(call_ufunc)
        return function

    return register


@implements(*(getattr(np, name) for name in OPS if isinstance(getattr(np, name, None), np.ufunc)))
@implements(*(f"scipy.special.{name}" for name in ("erf", "erfc", "cbrt", "exp2", "expm1", "log1p")))
def call_ufunc(
    recording: Recording,
    ufunc: np.ufunc,
    *args: Any,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    outs = options.pop("out", args[ufunc.nin :])
    outs = (*outs, None, None) if isinstance(outs, tuple) else (outs, None)
    if options:
        raise UnsupportedError(f"does not support {', '.join(options)}=")
    if ufunc in (np.equal, np.not_equal) and any(arg is None for arg in args[:2]):
        return np.full_like(arrays_among(args)[0], ufunc is np.not_equal, bool)
    operands = [as_operand(recording, arg) for arg in args[: ufunc.nin]]
    if ufunc is np.power and isinstance(operands[1], Scalar) and isinstance(exponent := operands[1], int | np.integer):
        # A small integer is worth a kernel of its own, and a negative one may be an error.
        operands[1] = exponent.fixed() if exponent <= MAX_PRODUCT_POWER else exponent
    elements = loop_elements(ufunc, list(map(kind_of, operands)), dtype, casting)
    if ufunc in _COMPARISONS:
        nodes = [_compared(recording, ufunc, operands, elements)]
    else:
        inputs = [
            (cast_node if dtype is not None and isinstance(operand, Array) else as_node)(recording, operand, element)
            for operand, element in zip(operands, elements, strict=False)
        ]
        nodes = _applied(recording, ufunc.__name__, inputs)
    results = []
    for node, element, out in zip(nodes, elements[ufunc.nin :], outs, strict=False):
        result = recording.computed(recording.builder.relabel(node, element), *arrays_among(operands))
        if out is ...:
            result.is_scalar = False
        elif out is not None:
            result = store_result(out, result, casting, where)
        elif order != "K" and result.ndim:
            result = laid_out(result.node, result, order)
        results.append(result)
    return results[0] if len(results) == 1 else tuple(results)


def _applied(recording: Recording, name: str, inputs: list[Node]) -> list[Node]:
    if name not in _FORMULAS:
        return [recording.builder.apply(name, *inputs)]
    results = _FORMULAS[name](*map(recording.fresh, inputs))
    return [result.node for result in (results if isinstance(results, tuple) else [results])]


def _compared(recording: Recording, ufunc: np.ufunc, operands: list[Any], elements: list[DType]) -> Node:
    """Comparisons of integers are exact whatever their types. A number is rounded to the array's dtype first."""
    builder, name = recording.builder, ufunc.__name__
    for side in (0, 1):
        if exceeds(recording, operands[side], elements[side]):
            signs = [0, 0]
            signs[side] = 1 if operands[side] > 0 else -1
            other = as_node(recording, operands[1 - side], elements[1 - side])
            return builder.broadcast(builder.constant(bool(ufunc(*signs)), DType.BOOL), other.shape)
    first, second = (
        (as_node if isinstance(operand, Array) else cast_node)(recording, operand, element)
        for operand, element in zip(operands, elements, strict=False)
    )
    if first.dtype is second.dtype:
        return builder.apply(name, first, second)
    signed, signs = (first, [-1, 0]) if first.dtype is DType.INT64 else (second, [0, -1])
    is_negative = builder.apply("less", signed, builder.constant(0, DType.INT64))
    as_unsigned = builder.apply(name, builder.cast(first, DType.UINT64), builder.cast(second, DType.UINT64))
    return builder.apply("where", is_negative, builder.constant(bool(ufunc(*signs)), DType.BOOL), as_unsigned)


def primitive(name: str, *operands: Array) -> Any:
    recording = operands[0].recording
    return recording.fresh(recording.builder.apply(name, *(operand.node for operand in operands)))


@implements("ufunc.outer")
def _outer(recording: Recording, ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = (recording.call(np.asarray, operand) for operand in (a, b))
    return ufunc(a[(..., *[None] * b.ndim)], b, **options)


@implements(operator.pow)
def _power_operator(recording: Recording, base: Any, exponent: Any, **options: Any) -> Any:
    """`** 2` is `square`, which differs in the dtype that it gives to booleans."""
    is_mask = isinstance(base, Array) and base.element is DType.BOOL and base.ndim
    if is_mask and isinstance(exponent, int) and exponent == 2:
        return recording.call(np.square, base, **options)
    return recording.call(np.power, base, exponent, **options)


@formula(np.power, np.float_power)
def _power(x: Any, y: Any) -> Any:
    if not isinstance(y.node, Constant):
        return primitive("power", x, y)
    x, exponent, is_float = np.broadcast_arrays(x, y)[0], y.node.value, x.element.kind == "f"
    if exponent < 0 and not is_float and not x.node.is_empty:
        raise ValueError("Integers to negative integer powers are not allowed.")
    if exponent == 0.5:
        return np.sqrt(x)
    if exponent == -0.5 and x.element is not DType.FLOAT64:  # `pow` differs from `rsqrt` at -0.0 and -inf
        return np.where(x == -math.inf, 0, primitive("rsqrt", x + 0.0))
    if abs(exponent) <= MAX_PRODUCT_POWER and exponent == int(exponent):
        return _product(1 / x if exponent < 0 else x, abs(int(exponent)))
    return primitive("power", x, y)


def _product(x: Any, count: int) -> Any:
    if count < 2:
        return x if count else np.ones_like(x)
    half = _product(x, count // 2)
    return half * half * x if count % 2 else half * half


@formula(np.nextafter)
def _nextafter(x: Any, toward: Any) -> Any:
    if x.element.compute is x.element:
        return primitive("nextafter", x, toward)
    # A step of a little over half a unit in the last place rounds to the neighbour, even from a power of two.
    info = float_info(x.dtype)
    x, toward, half_unit = x.astype(x.dtype), toward.astype(x.dtype), float(info.eps) / 2
    step = np.maximum(abs(x) * (half_unit * (1 + 2 * half_unit)), float(info.smallest_subnormal))
    moved = np.where(np.isinf(x), float(info.max), x + np.where(x < toward, step, -step))
    moved = np.where(x == 0, moved, np.copysign(moved, x))
    return np.where(x == toward, toward, np.where(np.isnan(x) | np.isnan(toward), math.nan, moved)).astype(x.dtype)


@formula(np.hypot)
def _hypot(x: Any, y: Any) -> Any:
    if x.element is not DType.FLOAT64:
        return primitive("hypot", x, y)
    larger = np.maximum(abs(x), abs(y))  # CUDA's function rounds the largest double up to infinity
    return np.where(np.minimum(abs(x), abs(y)) < larger * 2.0**-30, larger, primitive("hypot", x, y))


@formula(np.logaddexp)
def _logaddexp(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + np.where(x == y, math.log(2), np.log1p(np.exp(-abs(x - y))))  # inf - inf is NaN


@formula(np.logaddexp2)
def _logaddexp2(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + np.where(x == y, 1, np.log1p(np.exp2(-abs(x - y))) * math.log2(math.e))


@formula(np.reciprocal)
def _reciprocal(x: Any) -> Any:
    return 1 / x if x.element.kind == "f" else np.where(abs(x) == 1, x, 0)


@formula(np.modf)
def _modf(x: Any) -> Any:
    return np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


formula(np.positive, np.conjugate)(lambda x: x)
formula(np.square)(lambda x: x * x)
formula(np.fabs)(abs)
formula(np.divmod)(lambda x, y: (x // y, x % y))
formula(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
formula(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
formula(np.heaviside)(lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)))
