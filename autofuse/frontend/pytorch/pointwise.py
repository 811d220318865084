"""Lowerings of elementwise operators, conversions and tensors made from nothing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from autofuse.frontend.pytorch.lowering import CHEAP, COSTLY, Call, Operand, lowers, overloads
from autofuse.frontend.pytorch.tensors import aten, example, prims
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent
from autofuse.ir.graph import Node

BINARY = "Tensor Scalar"
REFLECTED = "Tensor Scalar Scalar_Tensor"

_RENAMED = {"abs": "absolute", "neg": "negative", "bitwise_not": "invert", "atan2": "arctan2", "round": "rint"}
_RENAMED |= {f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
_RENAMED |= {"mul": "multiply", "bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift"}
_RENAMED |= {"__lshift__": "left_shift", "__rshift__": "right_shift", "eq": "equal", "ne": "not_equal"}
_RENAMED |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}


def _smooth(op: str, call: Call, *operands: Operand) -> Node:
    return call.apply(op, *operands)


def _jumping(op: str, call: Call, *operands: Operand) -> Node:
    return call.builder.apply(op, *map(call.rounded, operands))


def _register(names: str, forms: str = "default", lowering: Any = _smooth, kind: str = CHEAP) -> list[Any]:
    """Registers operators that are one entry of `OPS` each."""
    registered: list[Any] = []
    for name in names.split():
        operators = overloads(getattr(aten, name), forms)
        lowers(*operators, kind=kind)(functools.partial(lowering, _RENAMED.get(name, name)))
        registered += operators
    return registered


_register("abs neg bitwise_not maximum minimum fmax fmin logical_and logical_or logical_xor logical_not")
_register("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc atan2 hypot", kind=COSTLY)
_register("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh", kind=COSTLY)
_register("mul copysign __lshift__ __rshift__", BINARY)
_register("bitwise_and bitwise_or bitwise_xor", REFLECTED)
_register("bitwise_left_shift bitwise_right_shift", "Tensor Tensor_Scalar Scalar_Tensor")
_register("floor ceil trunc round", lowering=_jumping)
_register("fmod", BINARY, _jumping, COSTLY)
_register("remainder", REFLECTED, _jumping, COSTLY)
_register("floor_divide", "default Scalar", _jumping, COSTLY)

# These give bool, so the type that they compute in is not their result's.
PREDICATES = {*_register("eq ne lt le gt ge", BINARY, _jumping), *_register("isnan isinf", lowering=_jumping)}
PREDICATES.add(aten.signbit.default)


@lowers(aten.signbit.default)
def _signbit(call: Call, x: Node) -> Node:
    return call.apply("signbit", x) if call.dtype.kind == "f" else call.apply("less", x, 0)


def _scaled(call: Call, x: Operand, alpha: Operand) -> Operand:
    return x if alpha == 1 else call.apply("multiply", x, alpha)


@lowers(*overloads(aten.add, BINARY))
def _add(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Node:
    return call.apply("add", x, _scaled(call, y, alpha))


@lowers(*overloads(aten.sub, BINARY))
def _subtract(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Node:
    return call.apply("subtract", x, _scaled(call, y, alpha))


@lowers(*overloads(aten.rsub, BINARY))
def _subtract_from(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Node:
    return _subtract(call, y, x, alpha)


@lowers(*overloads(aten.div, "Tensor Scalar Tensor_mode Scalar_mode"), *overloads(aten.true_divide, BINARY))
def _divide(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return call.apply("divide", x, y)
    x, y = call.rounded(x), call.rounded(y)
    if rounding_mode == "floor":
        return call.apply("floor_divide", x, y)
    if call.dtype.kind == "f":
        return call.apply("trunc", call.rounded(call.apply("divide", x, y)))
    return call.apply("floor_divide", call.apply("subtract", x, call.apply("fmod", x, y)), y)


@lowers(aten.reciprocal.default)
def _reciprocal(call: Call, x: Node) -> Node:
    return call.apply("divide", 1, x)


def _integer_power(node: fx.Node) -> str | None:
    is_plain = example(node).is_floating_point() or (example(node).dtype != torch.bool and type(node.args[1]) is int)
    return None if is_plain else "an integer exponent may be negative"


@lowers(aten.pow.Tensor_Tensor, aten.pow.Scalar, kind=COSTLY, unless=_integer_power)
@lowers(aten.pow.Tensor_Scalar, unless=_integer_power)
def _power(call: Call, base: Operand, exponent: Operand) -> Node:
    """The same special exponents as PyTorch's kernels have."""
    if isinstance(exponent, Node) or exponent not in (-2, -1, -0.5, 0.5, 1, 2, 3, 4):
        return call.apply("power", base, exponent)
    if abs(exponent) == 0.5:
        return call.apply("sqrt" if exponent > 0 else "rsqrt", base)
    result = functools.reduce(functools.partial(call.apply, "multiply"), [call.operand(base)] * int(abs(exponent)))
    return result if exponent > 0 else _reciprocal(call, result)


@lowers(aten.sigmoid.default, kind=COSTLY)
def _sigmoid(call: Call, x: Node) -> Node:
    return _reciprocal(call, call.apply("add", 1, call.apply("exp", call.apply("negative", x))))


@lowers(aten.relu.default)
def _relu(call: Call, x: Node) -> Node:
    return call.apply("maximum", x, 0)


@lowers(aten.sign.default, aten.sgn.default)
def _sign(call: Call, x: Node) -> Node:
    """Unlike NumPy's, the sign of NaN is 0."""
    if call.dtype is DType.BOOL:
        return x
    return call.apply("subtract", call.apply("greater", x, 0), call.apply("less", x, 0))


@lowers(*overloads(aten.clamp, "default Tensor"), *overloads(aten.clamp_min, "default Tensor"))
def _clamp(call: Call, x: Node, low: Operand | None = None, high: Operand | None = None) -> Node:
    x = x if low is None else call.apply("maximum", x, low)
    return x if high is None else call.apply("minimum", x, high)


@lowers(*overloads(aten.clamp_max, "default Tensor"))
def _clamp_above(call: Call, x: Node, high: Operand) -> Node:
    return _clamp(call, x, None, high)


@lowers(aten.where.self)
def _where(call: Call, condition: Node, chosen: Operand, other: Operand) -> Node:
    condition = call.builder.cast(condition, DType.BOOL)
    return call.builder.apply("where", condition, call.operand(chosen), call.operand(other))


@lowers(*overloads(aten.masked_fill, BINARY))
def _masked_fill(call: Call, x: Node, mask: Node, value: Operand) -> Node:
    return _where(call, mask, call.rounded(value), x)


@functools.cache
def _saturates_float8() -> bool:
    """Versions of PyTorch differ in whether a value too large for float8_e4m3fn becomes 448 or NaN."""
    with _disable_current_modes():
        return not torch.tensor(1e4, device="cpu").to(torch.float8_e4m3fn).float().isnan()


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def _convert(call: Call, x: Node, *_: Any, **options: Any) -> Node:
    """A decomposition narrows its result only because eager PyTorch has to store it, so that cast is free."""
    if call.dtype is DType.FLOAT8_E4M3FN and _saturates_float8():
        x = _clamp(call, x, -448, 448)
    is_free = x.dtype is call.dtype or (not call.is_written_by_user and call.dtype.itemsize > 1)
    return x if is_free else call.builder.cast(x, call.dtype)


@lowers(aten.clone.default, aten.lift_fresh_copy.default)
def _clone(call: Call, x: Node, **options: Any) -> Node:
    return x


@lowers(aten.copy.default)
def _copy(call: Call, destination: Node, source: Operand, non_blocking: bool = False) -> Node:
    value = _convert(call, source) if isinstance(source, Node) else call.rounded(source)
    return call.builder.broadcast(value, destination.shape)


@lowers(aten.full.default)
def _full(call: Call, shape: Sequence[Extent], value: Operand, **options: Any) -> Node:
    return call.builder.broadcast(call.rounded(value), shape)


@lowers(aten.scalar_tensor.default)
def _scalar_tensor(call: Call, value: Operand, **options: Any) -> Node:
    return call.rounded(value)


@lowers(prims.iota.default)
def _iota(call: Call, length: Extent, *, start: Extent, step: Extent, **options: Any) -> Node:
    builder = call.builder
    position = builder.iota(length)
    if step != 1:
        position = builder.apply("multiply", position, builder.size(step))
    return position if start == 0 else builder.apply("add", position, builder.size(start))
