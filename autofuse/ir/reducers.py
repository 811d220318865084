"""Reducers: associative laws over a tuple state, written once in terms of scalar operations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from autofuse.ir.dtypes import DType

State = tuple[Any, ...]
Term = Callable[[State], Any]
Pass = Callable[[str, Term], Any]  # the result of a simple reducer over a term of each of some states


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
    # The combination of any number of states at once, by passes of simple reducers over them.
    in_passes: Callable[[Algebra, Pass], State] | None = None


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


def _pooling(name: str, identity: tuple[float, ...], in_passes: Callable[[Algebra, Pass], State]) -> Reducer:
    def combine(do: Algebra, a: State, b: State) -> State:
        return in_passes(do, lambda simple, term: REDUCERS[simple].combine(do, (term(a),), (term(b),))[0])

    return Reducer(name, lambda _: identity, combine, accumulates=True, in_passes=in_passes)


def _rescaled_sum(do: Algebra, over: Pass) -> State:
    """State (max x, the sum of exp(x - max x)). An element is (x, 1)."""
    peak = over("max", lambda part: part[0])
    # Keeps -inf - -inf from poisoning a part that is all -inf; such a part must weigh nothing.
    shift = do("fmax", peak, float(np.finfo(do.dtype(peak).numpy).min))
    return peak, over("sum", lambda part: do("multiply", part[1], do("exp", do("subtract", part[0], shift))))


def _moments(do: Algebra, over: Pass) -> State:
    """State (the sum of x, the count, the sum of squared deviations from the mean). An element is (x, 1, 0).

    It holds totals rather than means, so that an infinity survives as it does in a plain sum.
    """
    total, count = over("sum", lambda part: part[0]), over("sum", lambda part: part[1])
    minus_mean = do("negative", do("refined_quotient", total, count, do("reciprocal_count", count)))

    def squares(part: State) -> Any:
        excess = do("fma", part[1], minus_mean, part[0])
        return do("fma", do("multiply", excess, do("reciprocal_count", part[1])), excess, part[2])

    return total, count, over("sum", squares)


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
        _pooling("rescaled_sum", (-np.inf, 0), _rescaled_sum),
        _pooling("moments", (0, 0, 0), _moments),
        Reducer("compensated_sum", lambda _: (0, 0), _compensate),
    ]
}
