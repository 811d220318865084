"""Extents, and the prover that answers questions about them.

An extent is a Python int or a SymPy polynomial over `Size` symbols and floor divisions. The axioms are part of the
expression: a size carries its range, and a size known to be a multiple of 8 is written `8*k`. So an answer never
depends on context and can be memoised. "False" always means "not proved".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import sympy

Extent: TypeAlias = "int | sympy.Expr"

LARGEST = 2**48  # no address space holds more elements
_memoised = lru_cache(maxsize=1 << 16)


class Size(sympy.Symbol):  # type: ignore[misc]
    """An integer unknown until the call, with 1 <= low <= value <= high."""

    __slots__ = ("high", "low")
    low: int
    high: int

    def __new__(cls, name: str, low: int = 1, high: int = LARGEST) -> Size:
        size: Size = sympy.Symbol.__xnew__(cls, name, integer=True, positive=True)
        size.low, size.high = low, high
        return size

    def __getnewargs_ex__(self) -> tuple[tuple[str, int, int], dict[str, Any]]:
        return (self.name, self.low, self.high), {}

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.name, self.low, self.high


class FloorDiv(sympy.Function):  # type: ignore[misc]
    """Floor division by a positive divisor, built by `floor_div`. SymPy's own `floor` and `Mod` are unsound."""

    is_integer = True

    def _eval_is_nonnegative(self) -> bool | None:
        return True if self.args[0].is_nonnegative else None

    def _sympystr(self, printer: Any) -> str:
        dividend, divisor = (printer.parenthesize(arg, 60) for arg in self.args)
        return f"({dividend}//{divisor})"


def tidy(extent: Extent) -> Extent:
    """The canonical form, in which equal polynomials compare equal and numbers are Python ints."""
    return extent if type(extent) is int else _expanded(extent)


@_memoised
def _expanded(extent: Extent) -> Extent:
    expanded = sympy.expand(extent)
    return int(expanded) if expanded.is_Integer else expanded


def product(extents: Iterable[Extent]) -> Extent:
    return tidy(math.prod(extents))


def sizes_in(extent: Extent) -> frozenset[Size]:
    return frozenset() if isinstance(extent, int) else frozenset(extent.free_symbols)


def exact_div(dividend: Extent, divisor: Extent) -> Extent | None:
    """The quotient, if the division provably leaves no remainder."""
    if type(dividend) is int and type(divisor) is int:
        return None if dividend % divisor else dividend // divisor
    return _symbolic_exact_div(dividend, divisor)


@_memoised
def _symbolic_exact_div(dividend: Extent, divisor: Extent) -> Extent | None:
    ratio = sympy.sympify(dividend) / divisor
    quotient = sympy.expand(sympy.cancel(ratio) if isinstance(divisor, sympy.Add) else ratio)
    return tidy(quotient) if quotient.is_integer and sympy.denom(sympy.together(quotient)) == 1 else None


def divides(divisor: Extent, dividend: Extent) -> bool:
    return exact_div(dividend, divisor) is not None


def peel(dividend: Extent, divisor: Extent) -> tuple[Extent, Extent]:
    """(whole, rest) with dividend = whole * divisor + rest, taking as many terms as possible into whole."""
    if type(dividend) is int and type(divisor) is int:
        return divmod(dividend, divisor)
    return _symbolic_peel(dividend, divisor)


@_memoised
def _symbolic_peel(dividend: Extent, divisor: Extent) -> tuple[Extent, Extent]:
    constant, varying = sympy.sympify(dividend).as_coeff_Add()
    for part in (dividend, varying):
        if not isinstance(divisor, int) and (quotient := exact_div(part, divisor)) is not None:
            return quotient, tidy(dividend - part)
    whole = sum(exact_div(term, divisor) or 0 for term in sympy.Add.make_args(varying))
    if isinstance(divisor, int):
        whole += int(constant) // divisor
    return tidy(whole), tidy(dividend - whole * divisor)


def floor_div(dividend: Extent, divisor: Extent) -> Extent:
    """dividend // divisor, for a divisor that is positive or a negative number."""
    if type(dividend) is int and type(divisor) is int:
        return dividend // divisor
    return _symbolic_floor_div(tidy(dividend), tidy(divisor))


@_memoised
def _symbolic_floor_div(dividend: Extent, divisor: Extent) -> Extent:
    if isinstance(divisor, int) and divisor < 0:
        return floor_div(-dividend, -divisor)
    whole, rest = peel(dividend, divisor)
    if rest == 0:
        return whole
    for quotient in (0, -1, span(rest)[0] // max(greatest(divisor), 1)):
        if at_most(quotient * divisor, rest) and at_most(rest + 1, (quotient + 1) * divisor):
            return tidy(whole + quotient)
    if isinstance(divisor, int):
        constant, varying = sympy.sympify(rest).as_coeff_Add()
        common = math.gcd(known_factor(varying), divisor)
        rest, divisor = tidy(varying / common + int(constant) // common), divisor // common
    return tidy(whole + FloorDiv(rest, divisor))


def mod(dividend: Extent, divisor: Extent) -> Extent:
    return tidy(dividend - divisor * floor_div(dividend, divisor))


def ceil_div(dividend: Extent, divisor: Extent) -> Extent:
    return floor_div(dividend + divisor - 1, divisor)


def known_factor(extent: Extent) -> int:
    """The greatest number that provably divides `extent`; 0 for 0."""
    if isinstance(extent, int):
        return abs(extent)
    return math.gcd(*(int(term.as_coeff_Mul()[0]) for term in sympy.Add.make_args(extent)))


def at_most(smaller: Extent, larger: Extent) -> bool:
    """Whether smaller <= larger follows from the axioms."""
    if type(smaller) is int and type(larger) is int:
        return smaller <= larger
    return _is_nonnegative(tidy(larger - smaller))


@_memoised
def _is_nonnegative(extent: Extent) -> bool:
    least, greatest = span(extent)
    if least >= 0 or greatest < 0:
        return least >= 0
    # Counting each size from its lower bound turns most true claims into sums of nonnegative terms.
    from_low = {size: size.low + _excess(size.name) for size in sizes_in(extent)}
    # An integer above -1 is nonnegative, which absorbs the slack of the relaxation.
    return bool(sympy.expand((_without_floors(extent) + 1).xreplace(from_low)).is_positive)


def _excess(name: str) -> sympy.Symbol:
    return sympy.Symbol(f"{name}_excess", integer=True, nonnegative=True)


def _without_floors(extent: sympy.Expr) -> sympy.Expr:
    """A rational lower bound in which floor divisions by numbers are replaced by true divisions."""
    bound = sympy.Integer(0)
    for term in sympy.Add.make_args(extent):
        scale, factor = term.as_coeff_Mul()
        if isinstance(factor, FloorDiv) and factor.args[1].is_Integer:
            dividend, divisor = factor.args
            term = scale * (dividend - (divisor - 1 if scale > 0 else 0)) / divisor
        bound += term
    return bound


def span(extent: Extent) -> tuple[int, int]:
    """Numbers that bound `extent` from below and above."""
    return (extent, extent) if type(extent) is int else _symbolic_span(extent)


@_memoised
def _symbolic_span(extent: sympy.Expr) -> tuple[int, int]:
    if extent.is_Integer:
        return int(extent), int(extent)
    if isinstance(extent, Size):
        return extent.low, extent.high
    spans = [span(arg) for arg in extent.args]
    if extent.is_Add:
        return sum(low for low, _ in spans), sum(high for _, high in spans)
    if isinstance(extent, FloorDiv):
        corners = [dividend // max(divisor, 1) for dividend in spans[0] for divisor in spans[1]]
        return min(corners), max(corners)
    corners = [1]
    for factor in spans if extent.is_Mul else [spans[0]] * int(extent.exp):
        products = [corner * end for corner in corners for end in factor]
        corners = [min(products), max(products)]
    return corners[0], corners[1]


def greatest(extent: Extent) -> int:
    return span(extent)[1]


def substitute(extent: Extent, values: Mapping[Size, Extent]) -> Extent:
    """`extent` with sizes replaced. With a number for every size this is plain integer arithmetic."""
    if type(extent) is int:
        return extent
    assert not isinstance(extent, int)
    if extent.is_Integer:
        return int(extent)
    if extent.is_Symbol:
        return values.get(extent, extent)
    args = [substitute(arg, values) for arg in extent.args]
    if isinstance(extent, FloorDiv):
        return floor_div(*args)
    return tidy(sum(args) if extent.is_Add else math.prod(args) if extent.is_Mul else args[0] ** args[1])


def evaluate(extent: Extent, values: Mapping[Size, int]) -> int:
    return int(substitute(extent, values))
