"""The range in which each element of a correct result lies, whatever the schedule.

A fixed tolerance fails both ways: it rejects a correct sum that cancels, or a `round` that falls on the other side
of a tie, and it accepts wrong values that happen to be small. So the reference runs on intervals. Each operation is
evaluated at the ends of its operands' intervals, then widened by the error that the numerics allow it.

A bound of NaN means that the element is not known, and any value passes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import ml_dtypes
import numpy as np

from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Elementwise, Gather, Graph, Node, Reduce
from autofuse.ir.ops import CAST
from autofuse.ir.reference import FOLDS, Array, Evaluator, Value, rounded, wide
from autofuse.ir.signature import Signature

FUNCTION_ERROR = 64  # in units of epsilon. float32 functions may be off by 4e-6, and the reference is not exact either
QUOTIENT_ERROR = 4
SUM_ERROR = 32  # relative to the sum of magnitudes
SMOOTH_WIDTH = 1e-3  # over a narrower interval, a sine's turning point hides within FUNCTION_ERROR

_ROUNDED_ONCE = {"add", "subtract", "multiply", "fma"}
_QUOTIENTS = {"divide", "floor_divide", "remainder", "sqrt"}
_EXACT = {"negative", "absolute", "sign", "maximum", "minimum", "fmax", "fmin", "floor", "ceil", "trunc", "rint"}
_EXACT |= {"copysign", "nextafter", "fmod", "where", CAST}
_TURNS_AT_ZERO = {"absolute", "cosh", "hypot", "copysign", "power"}
_TURNS_AT_ZERO |= {"logical_and", "logical_or", "logical_xor", "logical_not"}
_SCRAMBLES = {"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "random_bits"}


def enclose(graph: Graph, signature: Signature, arguments: Sequence[Any], xp: Any = np) -> list[tuple[Array, Array]]:
    """The least and the greatest correct value of each output, in the compute type of its dtype.

    Raises:
        IndexError: a gather is out of range.
    """
    evaluator = _IntervalEvaluator(graph, signature, xp)
    bounds = []
    with np.errstate(all="ignore"):
        for output, value in zip(graph.outputs, evaluator.run(arguments), strict=True):
            low, high = (evaluator.blockwise(partial(_stored, xp, output.node.dtype), value[end])[0] for end in (0, -1))
            bounds.append((low, high))
    return bounds


def is_outside(values: Array, low: Array, high: Array) -> Array:
    """Which of `values`, in the type of the bounds, are wrong."""
    return ~((low <= values) & (values <= high)) & (low == low) & (high == high)


class _IntervalEvaluator(Evaluator):
    """A value is one array while it is exact, and a lower and an upper bound once it is not."""

    def __init__(self, graph: Graph, signature: Signature, xp: Any) -> None:
        super().__init__(graph, signature, xp)
        self._needed = _precision_needed(graph)

    def elementwise(self, node: Elementwise, operands: Sequence[Value]) -> Value:
        def on_block(*flat: Array) -> Value:
            arrays = iter(flat)
            return self._enclosed(node, [tuple(next(arrays) for _ in operand) for operand in operands])

        return self.blockwise(on_block, *itertools.chain(*operands))

    def reduce(self, node: Reduce, operands: Sequence[Value]) -> Value:
        x = operands[0]
        if node.component:
            return self._arg_extremum(node, x, operands[1][0])
        if node.reducer == "prod" and node.dtype.kind != "b" and (len(x) > 1 or node.dtype.kind == "f"):
            return self._product(node, x)
        ends = tuple(self.fold(FOLDS[node.reducer], end, node.axes) for end in x)
        if node.reducer != "sum" or node.dtype.kind != "f":
            return ends
        xp, error = self.xp, SUM_ERROR * _epsilon(node.dtype.compute)
        magnitude = self.fold("add", self.blockwise(partial(_magnitude, xp), *x)[0], node.axes)

        def widened(low: Array, high: Array, size: Array) -> Value:
            return _with_rounding(xp, low - size * error, high + size * error, node.dtype)

        return self.blockwise(widened, ends[0], ends[-1], magnitude)

    def gather(self, node: Gather, source: Value, indices: Sequence[Value]) -> Value:
        if all(len(index) == 1 for index in indices):
            return super().gather(node, source, indices)
        xp = self.xp
        doubts = [self.blockwise(lambda low, high: (low != high,), index[0], index[-1])[0] for index in indices]
        certain = [xp.where(doubt, 0, index[0]) for doubt, index in zip(doubts, indices, strict=True)]
        return _forgotten(xp, self.take(node, source, certain), reduce(xp.logical_or, doubts), node.dtype)

    def _enclosed(self, node: Elementwise, operands: Sequence[Value]) -> Value:
        xp = self.xp
        probes = operands
        if node.op in _TURNS_AT_ZERO or (node.op == CAST and node.dtype.kind == "b"):
            probes = [(*x, _nearest_zero(xp, x)) if len(x) > 1 else x for x in operands]
        if node.op == CAST and node.dtype.kind == "f":  # it may round by way of float32
            probes = [tuple(x.astype(np.float64, copy=False) for x in operands[0])]
            if node.dtype.itemsize < 4 and node.operands[0].dtype.compute is not DType.FLOAT32:
                probes = [_with_rounding(xp, probes[0][0], probes[0][-1], node.dtype)]
        points: Iterable[tuple[Array, ...]] = itertools.product(*probes)
        if node.op == "multiply" and node.operands[0] is node.operands[1] and len(probes[0]) > 1:
            points = ((x, x) for x in (*probes[0], _nearest_zero(xp, probes[0])))  # a square is never negative
        corners = [self.operate(node, *point) for point in points]
        value = (corners[0],) if len(corners) == 1 else (reduce(xp.minimum, corners), reduce(xp.maximum, corners))
        if node.dtype.kind == "f" and node.op not in _EXACT:
            value = _with_rounding(xp, *_widened(xp, value[0], value[-1], *self._error(node)), node.dtype)
        doubts = list(self._doubts(node, operands))
        return _forgotten(xp, value, reduce(xp.logical_or, doubts), node.dtype) if doubts else value

    def _error(self, node: Elementwise) -> tuple[float, float]:
        """The relative and the absolute error allowed, besides one rounding."""
        compute = node.dtype.compute
        if node.op in _ROUNDED_ONCE:
            return (_epsilon(compute) if compute is DType.FLOAT64 else 0.0), 0.0
        units = QUOTIENT_ERROR if node.op in _QUOTIENTS else FUNCTION_ERROR
        coarse = self._needed.get(node, 0.0) if node.op not in _QUOTIENTS and compute is DType.FLOAT32 else 0.0
        return max(units * _epsilon(compute), coarse), float(np.finfo(compute.numpy).tiny)

    def _doubts(self, node: Elementwise, operands: Sequence[Value]) -> Iterator[Array]:
        """Masks of the elements whose result the ends of the operands' intervals do not bound."""
        xp, op = self.xp, node.op
        first, last = operands[0], operands[-1]
        is_float = node.operands[-1].dtype.kind == "f"
        if op == CAST and is_float and node.dtype.kind in "iu":  # out of range, the conversion is undefined
            least, greatest = map(float, node.dtype.limits)
            yield ~((first[0] > least - 1) & (first[-1] < greatest + 1))
        inexact = [x for x in operands if len(x) > 1]
        if not inexact:
            return
        if is_float and (node.dtype.kind != "f" or op in ("fmax", "fmin", "copysign", "power", "hypot")):
            yield from (xp.isnan(end) for x in inexact for end in x)  # these can turn NaN into a number
        if op in ("divide", "floor_divide", "remainder", "fmod") and len(last) > 1:
            yield _spans_zero(last)
        if op == "power" and len(first) > 1:
            yield _spans_zero(first) & (last[0] < 0)
        if op in ("remainder", "fmod"):
            quotients = [xp.floor_divide(a, b) for a, b in itertools.product(first, last)]
            yield reduce(xp.minimum, quotients) != reduce(xp.maximum, quotients)
        if op in ("sin", "cos", "tan"):
            yield first[1] - first[0] > SMOOTH_WIDTH
        if op == "tan":
            yield xp.tan(first[0]) > xp.tan(first[1])
        if op in ("equal", "not_equal"):
            yield (first[0] <= last[-1]) & (last[0] <= first[-1]) & ((first[0] != last[-1]) | (last[0] != first[-1]))
        if op in _SCRAMBLES and node.dtype.kind != "b":
            yield from (low != high for low, high in inexact)

    def _arg_extremum(self, node: Reduce, x: Value, positions: Array) -> Value:
        """From the first to the last position whose interval reaches the value that the winner is sure to have."""
        xp = self.xp
        worst, best = (x[0], x[-1]) if node.reducer == "argmax" else (x[-1], x[0])
        falls_short = xp.less if node.reducer == "argmax" else xp.greater
        sure = self.fold(FOLDS[node.reducer], worst, node.axes)
        [may_win] = self.blockwise(lambda a, b: (~falls_short(a, b),), best, xp.expand_dims(sure, node.axes))
        first, last = (self.position_of(op, may_win, positions, node.axes) for op in ("minimum", "maximum"))
        if len(x) > 1:
            return first, last
        return first, self.blockwise(lambda a, b, peak: (xp.where(peak != peak, b, a),), first, last, sure)[0]

    def _product(self, node: Reduce, x: Value) -> Value:
        xp, dtype = self.xp, node.dtype
        signed = self.fold("multiply", x[0], node.axes)
        if dtype.kind != "f":
            doubt = self.fold("logical_or", x[0] != x[-1], node.axes)
            return self.blockwise(lambda value, mask: _forgotten(xp, (value,), mask, dtype), signed, doubt)
        most = self.fold("multiply", self.blockwise(partial(_magnitude, xp), *x)[0], node.axes)
        least = self.fold("multiply", xp.absolute(_nearest_zero(xp, x)), node.axes)
        error = math.expm1(x[0].size // signed.size * _epsilon(dtype.compute))

        def signed_range(sign: Array, small: Array, large: Array) -> Value:
            low, high = xp.where(sign * small > 0, small, -large), xp.where(sign * small < 0, -small, large)
            tiny = float(np.finfo(dtype.compute.numpy).tiny)
            return _with_rounding(xp, *_widened(xp, low, high, error, tiny), dtype)

        return self.blockwise(signed_range, signed, least, most)


def _precision_needed(graph: Graph) -> dict[Node, float]:
    """For each node, the epsilon of the finest output that it feeds, if all of those are 16-bit floats, and else 0."""
    needed: dict[Node, float] = {}
    for output in graph.outputs:
        dtype = output.node.dtype
        needed[output.node] = _epsilon(dtype) if dtype.kind == "f" and dtype.itemsize == 2 else 0.0
    for node in reversed(graph.nodes):
        for operand in node.operands:
            needed[operand] = min(needed.get(operand, math.inf), needed[node])
    return needed


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)


def _stored(xp: Any, dtype: DType, x: Array) -> Value:
    is_narrow = dtype.compute is not dtype
    return ((rounded(xp, x, dtype) if is_narrow else x).astype(dtype.compute.numpy, copy=False),)


def _widened(xp: Any, low: Array, high: Array, relative: float, absolute: float) -> tuple[Array, Array]:
    if relative:  # by multiplying, which leaves an infinity as it is
        low = xp.minimum(low * (1 - relative), low * (1 + relative))
        high = xp.maximum(high * (1 - relative), high * (1 + relative))
    if not absolute:
        return low, high
    # Underflow loses a value's size but not its sign, so a later root or logarithm stays defined.
    floor, ceiling = xp.where(low >= 0, 0.0, -math.inf), xp.where(high < 0, 0.0, math.inf)
    return xp.maximum(low - absolute, floor), xp.minimum(high + absolute, ceiling)


def _with_rounding(xp: Any, low: Array, high: Array, dtype: DType) -> Value:
    """Admits the value both rounded to its compute type and not, as inside a fused multiply-add."""
    if dtype.compute is DType.FLOAT64:
        return low, high
    return xp.minimum(low, rounded(xp, low, dtype.compute)), xp.maximum(high, rounded(xp, high, dtype.compute))


def _forgotten(xp: Any, value: Value, mask: Array, dtype: DType) -> Value:
    """`value`, but unknown where `mask` holds."""
    least, greatest = map(wide(dtype).type, (math.nan, math.nan) if dtype.kind == "f" else dtype.limits)
    return xp.where(mask, least, value[0]), xp.where(mask, greatest, value[-1])


def _magnitude(xp: Any, *ends: Array) -> Value:
    return (reduce(xp.maximum, map(xp.absolute, ends)),)


def _nearest_zero(xp: Any, x: Value) -> Array:
    return xp.minimum(xp.maximum(x[0], x[0].dtype.type(0)), x[-1])


def _spans_zero(x: Value) -> Array:
    return (x[0] <= 0) & (x[-1] >= 0)
