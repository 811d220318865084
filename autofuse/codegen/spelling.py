"""How types, numbers, extents and indices are written. The text is both C and CUDA."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, FloorDiv, Size, at_most, floor_div, span, tidy
from autofuse.ir.index import Atom, Division, Index, Lookup, Quotient

INT32_MAX = 2**31 - 1
_TYPES = {DType.BOOL: "bool", DType.FLOAT32: "float", DType.FLOAT64: "double"}


def value_type(dtype: DType) -> str:
    return _TYPES.get(dtype.compute, f"{dtype}_t")


def storage_type(dtype: DType) -> str:
    """Narrow floats are stored as their bits."""
    return f"uint{8 * dtype.itemsize}_t" if dtype.compute is not dtype or dtype is DType.BOOL else value_type(dtype)


def from_storage(text: str, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return f"({text} != 0)"
    return text if dtype.compute is dtype else f"af_from_{dtype}({text})"


def to_storage(text: str, dtype: DType) -> str:
    return text if dtype.compute is dtype else f"af_to_{dtype}({text})"


def conversion(text: str, source: DType, target: DType) -> str:
    if target is DType.BOOL:
        return f"{text} != 0"
    if source is DType.BOOL and target.compute is DType.FLOAT32:
        return f"af_where_f32({text}, 1, 0)"
    if target.compute is not target:
        is_wide = source.itemsize > 2 and source is not DType.FLOAT32
        return from_storage(to_storage(f"af_narrow_double({text})" if is_wide else f"(float){text}", target), target)
    if source.kind == "f" and target.kind in "iu" and target not in (DType.INT32, DType.INT64):
        # By way of a wider signed type, so that a value out of range wraps around, as it does in NumPy.
        if target is DType.UINT64:
            return f"{text} < 0 ? (uint64_t)(int64_t){text} : (uint64_t){text}"
        text = f"({'int64_t' if target is DType.UINT32 else 'int32_t'}){text}"
    return f"({value_type(target)}){text}"


def placeholders(dtype: DType) -> dict[str, str]:
    """For the spellings in `OPS`."""
    bits = max(32, 8 * dtype.itemsize)
    wrapping = f"af_wrapping{bits}" if dtype.kind == "i" else f"uint{bits}_t"
    return {"f": "f" if dtype is DType.FLOAT32 else "", "t": f"{dtype.kind}{bits}", "u": wrapping}


def literal(number: float, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return str(bool(number)).lower()
    if dtype.kind == "f" and not math.isfinite(number):
        text = "AF_NAN" if math.isnan(number) else "AF_INFINITY" if number > 0 else "-AF_INFINITY"
        return f"(({value_type(dtype)}){text})"
    if dtype.kind == "f":
        text = f"{np.float32(number)!s}f" if dtype is DType.FLOAT32 else repr(number)
    elif dtype is DType.INT32 and number >= -INT32_MAX:
        text = str(number)
    else:
        return (
            f"(({value_type(dtype)}){int(number) % 2**64}ull)"
            if abs(number) > INT32_MAX
            else f"(({value_type(dtype)}){number})"
        )
    return f"({text})" if text.startswith("-") else text


def magnitude(extent: Extent) -> int:
    """A bound on every partial sum that evaluating `extent` makes."""
    terms = extent.args if not isinstance(extent, int) and extent.is_Add else [extent]
    return sum(max(map(abs, span(term))) for term in terms)


def integer_type(largest: int) -> str:
    return "int" if largest <= INT32_MAX else "int64_t"


def extent_text(extent: Extent) -> str:
    """Computed in 32 bits only where that is proved safe."""
    if isinstance(extent, int) or extent.is_Integer or isinstance(extent, Size):
        return str(extent)
    if isinstance(extent, FloorDiv):
        dividend, divisor = extent.args
        return _division(extent_text(dividend), magnitude(dividend), at_most(0, dividend), divisor, is_quotient=True)
    parts = [extent.base] * int(extent.exp) if extent.is_Pow else extent.args
    widen = "(int64_t)" if magnitude(extent) > INT32_MAX else ""
    return f"({(' + ' if extent.is_Add else ' * ').join(widen + extent_text(part) for part in parts)})"


def index_magnitude(index: Index) -> int:
    terms = (magnitude(scale) * max(1, *map(magnitude, atom.bounds)) for atom, scale in index.terms.items())
    return magnitude(index.offset) + sum(terms)


def index_text(index: Index, lookup: Callable[[Lookup], str]) -> str:
    widen = "(int64_t)" if index_magnitude(index) > INT32_MAX else ""
    parts = []
    for atom, scale in index.sorted_terms:
        text = widen + _atom_text(atom, lookup)
        parts.append(text if scale == 1 else f"-{text}" if scale == -1 else f"{extent_text(scale)} * {text}")
    if index.offset != 0 or not parts:
        parts.append(extent_text(index.offset))
    return " + ".join(parts).replace("+ -", "- ")


def condition_text(condition: Index, lookup: Callable[[Lookup], str]) -> str:
    if all(at_most(scale, 0) for scale in condition.terms.values()):
        return f"{index_text(-Index(condition.terms), lookup)} < {extent_text((condition + 1).offset)}"
    return f"{index_text(condition, lookup)} >= 0"


def _atom_text(atom: Atom, lookup: Callable[[Lookup], str]) -> str:
    if isinstance(atom, Division):
        dividend, divisor, is_quotient = atom.dividend, atom.divisor, isinstance(atom, Quotient)
        # Multiples of the divisor lift a dividend that may be negative, as that of a reversed loop is.
        is_slow = isinstance(divisor, int) and divisor.bit_count() > 1 and not at_most(0, dividend.bounds[0])
        lift = -floor_div(dividend.bounds[0], divisor) if is_slow else 0
        dividend += lift * divisor
        text = index_text(dividend, lookup) if dividend.atom else f"({index_text(dividend, lookup)})"
        text = _division(text, index_magnitude(dividend), at_most(0, dividend.bounds[0]), divisor, is_quotient)
        return f"({text} - {extent_text(tidy(lift))})" if is_quotient and is_slow else text
    return lookup(atom) if isinstance(atom, Lookup) else atom.text


def _division(dividend: str, largest: int, is_nonnegative: bool, divisor: Extent, is_quotient: bool) -> str:
    if (
        (isinstance(divisor, int) or divisor.is_Integer)
        and (power := int(divisor)).bit_count() == 1
        and power <= largest
    ):
        return f"({dividend} >> {power.bit_length() - 1})" if is_quotient else f"({dividend} & {power - 1})"
    bits = 32 if max(largest, magnitude(divisor)) <= INT32_MAX else 64
    if is_nonnegative:  # unsigned division is the cheaper one
        unsigned, symbol = f"(uint{bits}_t)", "/" if is_quotient else "%"
        return f"(int{bits}_t)({unsigned}{dividend} {symbol} {unsigned}{extent_text(divisor)})"
    return f"af_{'floor_divide' if is_quotient else 'remainder'}_i{bits}({dividend}, {extent_text(divisor)})"
