"""Conditions on indices. A condition is an `Index` that is claimed to be at least zero; a mask is a set of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

from autofuse.ir.extents import Extent, at_most, known_factor, span
from autofuse.ir.index import Index, Quotient, Var

Mask = tuple[Index, ...]
NEVER = Index.of(-1)


def always(condition: Index) -> bool:
    return at_most(0, condition.bounds[0])


def never(condition: Index) -> bool:
    return at_most(condition.bounds[1], -1)


@lru_cache(maxsize=1 << 16)
def canonical(condition: Index) -> Index:
    """An equivalent condition, without an outer division and without lanes that cannot change the outcome.

    With 0 <= lane < 4, both `4*t + lane < 4*k` and `4*t < 4*k` become `t < k`.
    """
    if len(condition.terms) == 1:
        [(atom, scale)] = condition.terms.items()
        if isinstance(atom, Quotient) and scale in (1, -1):
            shifted = atom.dividend * scale + condition.offset * atom.divisor
            return canonical(shifted if scale == 1 else shifted + (atom.divisor - 1))
    factor, factors = 0, []
    for _, scale in condition.sorted_terms:
        factor = math.gcd(factor, known_factor(scale))
        factors.append(factor)
    for factor in dict.fromkeys(factors):
        coarse = condition // factor
        if factor > 1 and coarse.terms.keys() <= condition.terms.keys():
            return canonical(coarse)
    return condition


def mask_of(conditions: Iterable[Index]) -> Mask:
    """The conditions that are not proved, each once."""
    open_ones = [condition for condition in dict.fromkeys(map(canonical, conditions)) if not always(condition)]
    return (NEVER,) if any(map(never, open_ones)) else tuple(open_ones)


def inside(index: Index, extent: Extent) -> tuple[Index, Index]:
    """The conditions for 0 <= index < extent."""
    return index, -index + (extent - 1)


def negation(condition: Index) -> Index:
    return -condition - 1


def over(condition: Index, variables: Iterable[Var], *, every: bool) -> Index | None:
    """The condition that `condition` holds for every (or for some) value of `variables`; None if it is not linear."""
    extremes = {}
    for variable in condition.variables.intersection(variables):
        stride = condition.stride(variable)
        if stride is None or not (at_most(0, stride) or at_most(stride, 0)):
            return None
        extremes[variable] = Index.of(0 if at_most(0, stride) == every else variable.extent - 1)
    return canonical(condition.substitute(extremes))


def interior_along(condition: Index, loop: Var) -> Index | None:
    """A condition on `loop` alone that implies `condition`, if there is one that can hold."""
    stride = condition.stride(loop)
    if not isinstance(stride, int) or stride == 0 or len(condition.terms) == 1:
        return None
    interior = canonical(Index.of(loop) * stride + span(condition.without([loop]).bounds[0])[0])
    return None if never(interior) else interior
