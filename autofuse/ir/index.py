"""Indices: quasi-affine expressions over bounded variables, kept simplified as they are built.

Every variable knows its range and every extent its axioms, so each rule here is sound without any context.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from autofuse.ir import extents
from autofuse.ir.extents import Extent, Size, at_most, exact_div, floor_div, known_factor, peel, product, tidy


class Atom:
    """A term of an index. Atoms with equal `identity` are interchangeable."""

    variables: frozenset[Var]
    bounds: tuple[Extent, Extent]
    weight = 1  # the size of the expression when written out

    def __init__(self, text: str, *identity: object) -> None:
        self.text = text
        self._identity = (type(self), *identity)
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self._identity == other._identity)

    def __repr__(self) -> str:
        return self.text


class Var(Atom):
    """An axis or a loop counter: 0 <= value < extent."""

    def __init__(self, name: str, extent: Extent) -> None:
        super().__init__(name, name, extent)
        self.name, self.extent = name, extent
        self.variables = frozenset([self])
        self.bounds = (0, tidy(extent - 1))


class Lookup(Atom):
    """An index read from data. `source` says which; it depends on `variables` and is clamped into [0, extent)."""

    def __init__(self, name: str, source: object, extent: Extent, variables: frozenset[Var]) -> None:
        super().__init__(name, source, extent)
        self.source, self.variables = source, variables
        self.bounds = (0, tidy(extent - 1))


class Division(Atom):
    symbol: str

    def __init__(self, dividend: Index, divisor: Extent) -> None:
        super().__init__(f"({dividend.grouped} {self.symbol} {_grouped(divisor)})", dividend, divisor)
        self.dividend, self.divisor = dividend, divisor
        self.variables = dividend.variables
        self.weight = dividend.weight + 1


class Quotient(Division):
    symbol = "//"

    def __init__(self, dividend: Index, divisor: Extent) -> None:
        super().__init__(dividend, divisor)
        self.bounds = (floor_div(dividend.bounds[0], divisor), floor_div(dividend.bounds[1], divisor))


class Remainder(Division):
    symbol = "%"

    def __init__(self, dividend: Index, divisor: Extent) -> None:
        super().__init__(dividend, divisor)
        self.bounds = (0, tidy(divisor - 1))


class Index:
    """offset + the sum of coefficient * atom. Immutable; `//` and `%` floor, and take positive divisors."""

    def __init__(self, terms: Mapping[Atom, Extent], offset: Extent = 0) -> None:
        self.terms, self.offset = terms, offset

    @staticmethod
    def of(value: Index | Atom | Extent) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, Atom):
            low, high = value.bounds
            return Index({}, low) if low == high else Index({value: 1})
        return Index({}, tidy(value))

    @staticmethod
    def sum(parts: Iterable[tuple[Index, Extent]], offset: Extent = 0) -> Index:
        """The sum of index * scale over `parts`."""
        terms: dict[Atom, Extent] = {}
        for part, scale in parts:
            offset += part.offset * scale
            for atom, coefficient in part.terms.items():
                terms[atom] = tidy(terms.get(atom, 0) + coefficient * scale)
        return _recombined(Index({atom: scale for atom, scale in terms.items() if scale != 0}, tidy(offset)))

    def __add__(self, other: Index | Extent) -> Index:
        return Index.sum([(self, 1), (Index.of(other), 1)])

    def __sub__(self, other: Index | Extent) -> Index:
        return Index.sum([(self, 1), (Index.of(other), -1)])

    def __mul__(self, scale: Extent) -> Index:
        return Index.sum([(self, scale)])

    def __neg__(self) -> Index:
        return self * -1

    def __floordiv__(self, divisor: Extent) -> Index:
        return _divmod(self, tidy(divisor))[0]

    def __mod__(self, divisor: Extent) -> Index:
        return _divmod(self, tidy(divisor))[1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset))

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(atom.variables for atom in self.terms))

    @cached_property
    def weight(self) -> int:
        return sum(atom.weight for atom in self.terms)

    @cached_property
    def bounds(self) -> tuple[Extent, Extent]:
        """The least and greatest value, or wider."""
        low = high = self.offset
        for atom, scale in self.terms.items():
            first, last = atom.bounds
            if at_most(0, scale):
                low, high = low + scale * first, high + scale * last
            elif at_most(scale, 0):
                low, high = low + scale * last, high + scale * first
            else:  # of unknown sign, but no larger than its square
                reach = scale * scale * (last - first)
                low, high = low + scale * first - reach, high + scale * first + reach
        return tidy(low), tidy(high)

    @property
    def atom(self) -> Atom | None:
        """The atom, if this index is nothing more."""
        if len(self.terms) == 1 and self.offset == 0 and 1 in self.terms.values():
            return next(iter(self.terms))
        return None

    @property
    def known_factor(self) -> int:
        """A number that divides every value; 0 if the index is always 0."""
        return math.gcd(known_factor(self.offset), *map(known_factor, self.terms.values()))

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones first."""
        for atom in self.terms:
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()
            yield atom

    def stride(self, variable: Var) -> Extent | None:
        """The change for each step of `variable`, or None if it is not the same for every step."""
        if any(atom != variable and variable in atom.variables for atom in self.terms):
            return None
        return self.terms.get(variable, 0)

    def without(self, atoms: Container[Atom]) -> Index:
        return Index({atom: scale for atom, scale in self.terms.items() if atom not in atoms}, self.offset)

    @property
    def constant(self) -> int:
        """The part of the offset that is a plain number."""
        return self.offset if isinstance(self.offset, int) else int(self.offset.as_coeff_Add()[0])

    @property
    def has_lookups(self) -> bool:
        return any(isinstance(atom, Lookup) for atom in self.atoms())

    def substitute(self, values: Mapping[Any, Index], sizes: Mapping[Size, Extent] | None = None) -> Index:
        """This index with variables, and optionally sizes, replaced."""

        def resized(extent: Extent) -> Extent:
            return extents.substitute(extent, sizes) if sizes else extent

        def replaced(atom: Atom) -> Index:
            if isinstance(atom, Division):
                parts = _divmod(atom.dividend.substitute(values, sizes), resized(atom.divisor))
                return parts[isinstance(atom, Remainder)]
            return values.get(atom) or Index.of(atom)

        if not sizes and not any(atom in values for atom in self.atoms()):
            return self
        return Index.sum([(replaced(atom), resized(scale)) for atom, scale in self.terms.items()], resized(self.offset))

    def evaluate(self, values: Mapping[Any, Any]) -> Any:
        """The value for numbers or integer arrays in place of the variables. All extents must be numbers."""
        total = self.offset
        for atom, scale in self.terms.items():
            if isinstance(atom, Division):
                dividend = atom.dividend.evaluate(values)
                value = dividend // atom.divisor if isinstance(atom, Quotient) else dividend % atom.divisor
            else:
                value = values[atom]
            total = total + value * scale
        return total

    @cached_property
    def sorted_terms(self) -> list[tuple[Atom, Extent]]:
        """Largest coefficient first, in an order that is the same in every process."""
        return sorted(self.terms.items(), key=lambda term: (-abs(extents.greatest(term[1])), term[0].text))

    @property
    def grouped(self) -> str:
        return str(self) if self.atom or not self.terms else f"({self})"

    def __repr__(self) -> str:
        parts = [atom.text if scale == 1 else f"{_grouped(scale)}*{atom.text}" for atom, scale in self.sorted_terms]
        if self.offset != 0 or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts).replace("+ -", "- ").replace("-1*", "-").replace("- 1*", "- ")


ZERO = Index({})


def _grouped(extent: Extent) -> str:
    return str(extent) if isinstance(extent, int | Size) else f"({extent})"


def _peeled(index: Index, divisor: Extent) -> tuple[Index, Index]:
    """(whole, rest) with index = whole * divisor + rest."""
    whole = {atom: part for atom, scale in index.terms.items() if (part := exact_div(scale, divisor)) is not None}
    rest = {atom: scale for atom, scale in index.terms.items() if atom not in whole}
    whole_offset, rest_offset = peel(index.offset, divisor)
    return Index(whole, whole_offset), Index(rest, rest_offset)


def _constant_quotient(index: Index, divisor: Extent) -> Extent | None:
    low, high = index.bounds
    quotient = floor_div(low, divisor)
    return quotient if at_most(high + 1, (quotient + 1) * divisor) else None


@lru_cache(maxsize=1 << 16)
def _divmod(index: Index, divisor: Extent) -> tuple[Index, Index]:
    whole, rest = _peeled(index, divisor)
    if not rest.terms:
        return whole + floor_div(rest.offset, divisor), Index.of(extents.mod(rest.offset, divisor))
    if (constant := _constant_quotient(rest, divisor)) is not None:
        return whole + constant, rest - constant * divisor
    # (g*big + small) // (g*m) is big // m while 0 <= small < g: this keeps a vector's lanes out of divisions.
    for factor in _shared_factors(rest, divisor):
        big, small = _peeled(rest, factor)
        if (carry := _constant_quotient(small, factor)) is not None:
            quotient, remainder = _divmod(big + carry, exact_div(divisor, factor))
            return whole + quotient, remainder * factor + (small - carry * factor)
    (atom, scale), *others = rest.terms.items()
    if not others and scale == 1 and isinstance(atom, Quotient):
        nested = (atom.dividend + rest.offset * atom.divisor) // (atom.divisor * divisor)
        return whole + nested, Index.of(Remainder(rest, divisor))
    inner = rest.atom
    if isinstance(inner, Remainder) and (times := exact_div(inner.divisor, divisor)) is not None:
        return whole + inner.dividend // divisor % times, inner.dividend % divisor
    return whole + Index.of(Quotient(rest, divisor)), Index.of(Remainder(rest, divisor))


def _shared_factors(index: Index, divisor: Extent) -> list[Extent]:
    """Factors of `divisor` that also divide a coefficient, largest first."""
    factors = []
    for _, scale in index.sorted_terms:
        if not isinstance(scale, int) and at_most(1, scale) and extents.divides(scale, divisor):
            factors.append(scale)
        factors.append(math.gcd(known_factor(scale), known_factor(divisor)))
    return [factor for factor in dict.fromkeys(factors) if factor != 1 and factor != divisor]


def _recombined(index: Index) -> Index:
    """Applies x == x // d * d + x % d wherever that removes a remainder.

    This is what makes contiguous axes collapse, and what shows that a window `x - x % d` is aligned.
    """
    for atom, scale in index.terms.items():
        if not isinstance(atom, Remainder):
            continue
        quotient, step = atom.dividend // atom.divisor, tidy(scale * atom.divisor)
        if all(index.terms.get(part) == tidy(-scale * by) for part, by in atom.dividend.terms.items()):
            return Index.sum([(index.without([atom]), 1), (atom.dividend, scale), (quotient, -step)])
        for partner, partner_scale in index.terms.items():
            if partner_scale != step or partner is atom:
                continue
            if quotient.atom == partner:
                joined = atom.dividend
            elif isinstance(partner, Remainder) and partner.dividend == quotient:
                joined = atom.dividend % (atom.divisor * partner.divisor)
            else:
                continue
            if atom not in joined.terms:
                return Index.sum([(index.without([atom, partner]), 1), (joined, scale)])
    return index


@lru_cache(maxsize=1 << 12)
def _axis(axis: int, extent: Extent) -> tuple[Var, Index]:
    variable = Var(f"d{axis}", extent)
    return variable, Index.of(variable)


def axis_variables(shape: Sequence[Extent]) -> tuple[Var, ...]:
    """The variables in which a tensor of this shape writes its index maps."""
    return tuple(_axis(axis, extent)[0] for axis, extent in enumerate(shape))


def identity(shape: Sequence[Extent]) -> tuple[Index, ...]:
    return tuple(_axis(axis, extent)[1] for axis, extent in enumerate(shape))


def linearize(index: Sequence[Index], shape: Sequence[Extent]) -> Index:
    """The row-major position of `index`."""
    return Index.sum((part, product(shape[axis + 1 :])) for axis, part in enumerate(index))


def delinearize(position: Index, shape: Sequence[Extent]) -> tuple[Index, ...]:
    """The inverse of `linearize`. A position past the end shows on the first axis, where a guard can see it."""
    parts = []
    for extent in reversed(shape[1:]):
        position, part = _divmod(position, tidy(extent))
        parts.append(part)
    return (position, *reversed(parts)) if shape else ()
