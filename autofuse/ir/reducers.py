"""Reducers: associative laws over a tuple state, written once in terms of scalar operations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from autofuse.ir.dtypes import DType

State = tuple[Any, ...]
Fold = Callable[[str, Any], Any]  # (the name of a simple reducer, a value) -> its result over a tile


class Algebra(Protocol):
    """Applies an entry of `OPS`. A Python number among the operands takes the dtype of the others."""

    def __call__(self, op: str, *operands: Any) -> Any: ...

    def dtype(self, value: Any) -> DType: ...


@dataclass(frozen=True)
class Reducer:
    name: str
    identity: Callable[[DType], tuple[float, ...]]  # from the dtype of the first component
    combine: Callable[[Algebra, State, State], State]
    accumulates: bool = False  # whether rounding errors grow with the length of a serial chain
    # Cheaper than `combine`, for a second state that is known to come later.
    append: Callable[[Algebra, State, State], State] | None = None
    # The state of a whole tile, from the elements' first components, by passes of simpler reducers.
    in_passes: Callable[[Algebra, Fold, Any], State] | None = None


def _simple(name: str, op: str, identity: Callable[[DType], float], accumulates: bool = False) -> Reducer:
    return Reducer(name, lambda dtype: (identity(dtype),), lambda do, a, b: (do(op, a[0], b[0]),), accumulates)


def _arg_extremum(name: str, no_better: str, worst: int) -> Reducer:
    """State (value, position). A NaN beats every number, and of equals the first wins."""

    def beats(do: Algebra, new: Any, old: Any) -> Any:
        return do("logical_and", do("logical_not", do(no_better, new, old)), do("equal", old, old))

    def choose(do: Algebra, take_b: Any, a: State, b: State) -> State:
        return tuple(do("where", take_b, new, old) for old, new in zip(a, b, strict=True))

    def combine(do: Algebra, a: State, b: State) -> State:
        wins_tie = do("logical_and", do("logical_not", beats(do, a[0], b[0])), do("less", b[1], a[1]))
        return choose(do, do("logical_or", beats(do, b[0], a[0]), wins_tie), a, b)

    return Reducer(
        name,
        lambda dtype: (dtype.limits[worst], np.inf),
        combine,
        append=lambda do, a, b: choose(do, beats(do, b[0], a[0]), a, b),
    )


def _finite_shift(do: Algebra, peak: Any) -> Any:
    """Keeps -inf - -inf from poisoning a part that is all -inf; such a part must weigh nothing."""
    return do("fmax", peak, float(np.finfo(do.dtype(peak).numpy).min))


def _rescale(do: Algebra, a: State, b: State) -> State:
    peak = do("maximum", a[0], b[0])
    shift = _finite_shift(do, peak)
    return peak, do("add", *(do("multiply", total, do("exp", do("subtract", top, shift))) for top, total in (a, b)))


def _rescale_in_passes(do: Algebra, fold: Fold, x: Any) -> State:
    peak = fold("max", x)
    return peak, fold("sum", do("exp", do("subtract", x, _finite_shift(do, peak))))


def _pool(do: Algebra, a: State, b: State) -> State:
    """Chan's update, on totals rather than means so that an infinity survives as it does in a plain sum."""
    (total_a, count_a, squares_a), (total_b, count_b, squares_b) = a, b
    count, pairs = do("add", count_a, count_b), do("multiply", count_a, count_b)
    cross = do("subtract", do("multiply", total_b, count_a), do("multiply", total_a, count_b))
    gap = do("multiply", cross, do("reciprocal_count", pairs))
    weighted = do("multiply", gap, do("multiply", pairs, do("reciprocal_count", count)))
    return do("add", total_a, total_b), count, do("fma", gap, weighted, do("add", squares_a, squares_b))


def _pool_in_passes(do: Algebra, fold: Fold, x: Any) -> State:
    total, count = fold("sum", x), fold("sum", 1)
    deviation = do("subtract", x, do("divide", total, do("fmax", count, 1)))
    return total, count, fold("sum", do("multiply", deviation, deviation))


def _compensate(do: Algebra, a: State, b: State) -> State:
    """Knuth's two-sum: the second component collects what the first one's additions round away."""
    total = do("add", a[0], b[0])
    from_b = do("subtract", total, a[0])
    lost = do("add", do("subtract", a[0], do("subtract", total, from_b)), do("subtract", b[0], from_b))
    return total, do("add", do("add", a[1], b[1]), lost)


REDUCERS = {
    reducer.name: reducer
    for reducer in [
        _simple("sum", "add", lambda _: 0, accumulates=True),
        _simple("prod", "multiply", lambda _: 1),
        _simple("max", "maximum", lambda dtype: dtype.limits[0]),
        _simple("min", "minimum", lambda dtype: dtype.limits[1]),
        _arg_extremum("argmax", "less_equal", 0),
        _arg_extremum("argmin", "greater_equal", 1),
        # (max x, the sum of exp(x - max x)); an element is (x, 1)
        Reducer("rescaled_sum", lambda _: (-np.inf, 0), _rescale, True, in_passes=_rescale_in_passes),
        # (the sum of x, the count, the sum of squared deviations from the mean); an element is (x, 1, 0)
        Reducer("moments", lambda _: (0, 0, 0), _pool, True, in_passes=_pool_in_passes),
        Reducer("compensated_sum", lambda _: (0, 0), _compensate),
    ]
}
