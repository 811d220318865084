"""Random integer expressions as Python text, which the compiler's algebra and plain arrays can both evaluate."""

from dataclasses import dataclass

import numpy as np

from autofuse.ir import extents
from autofuse.ir.extents import Size
from autofuse.ir.index import Index, Var

NUMBERS = (1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16)
DIVISORS = (*map(str, NUMBERS), "n", "m", "(2*n)", "(4*m)", "(n*m)", "(n+1)")
LOOP_EXTENTS = ("1", "2", "3", "4", "4", "6", "8", "n", "m", "2*n", "n+1", "(n+3)//4")


@dataclass(frozen=True)
class Whole:
    """An extent under Python's integer operators."""

    extent: object

    def _lift(function):
        def forward(self, other):
            return NotImplemented if isinstance(other, Linear) else Whole(function(self.extent, plain(other)))

        return forward, lambda self, other: Whole(function(other, self.extent))

    __add__, __radd__ = _lift(lambda a, b: extents.tidy(a + b))
    __sub__, __rsub__ = _lift(lambda a, b: extents.tidy(a - b))
    __mul__, __rmul__ = _lift(lambda a, b: extents.tidy(a * b))
    __floordiv__, __rfloordiv__ = _lift(extents.floor_div)
    __mod__, __rmod__ = _lift(extents.mod)


@dataclass(frozen=True)
class Linear:
    """An index under Python's integer operators. It stands on their left."""

    index: Index

    def _lift(name):
        return lambda self, other: Linear(getattr(self.index, name)(plain(other)))

    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(
        _lift, ["__add__", "__sub__", "__mul__", "__floordiv__", "__mod__"]
    )


def plain(value):
    return value.extent if isinstance(value, Whole) else value.index if isinstance(value, Linear) else value


class World:
    """Two sizes with small ranges and some loop variables, with every combination of their values."""

    def __init__(self, random, variables=""):
        lows = {name: random.choice([1, 1, 2, 5]) for name in "nm"}
        self.sizes = {name: Size(name, low, low + random.randint(1, 6)) for name, low in lows.items()}
        self._symbols = {name: Whole(size) for name, size in self.sizes.items()}
        limits = {name: random.choice(LOOP_EXTENTS) for name in variables}
        self.variables = {name: Var(name, self.symbolic(limit)) for name, limit in limits.items()}
        self._symbols |= {name: Linear(Index.of(variable)) for name, variable in self.variables.items()}
        ranges = [range(size.low, size.high + 1) for size in self.sizes.values()]
        self.points = []  # for each value of the sizes, every value of the variables
        for n in ranges[0]:
            for m in ranges[1]:
                grid = np.indices([eval(limit, {"n": n, "m": m}) for limit in limits.values()])
                self.points.append({"n": n, "m": m, **dict(zip(variables, grid, strict=True))})

    def symbolic(self, text):
        return plain(eval(text, dict(self._symbols)))

    def value(self, expression, point):
        """What the compiler's form of an expression is worth at a point."""
        sizes = {size: point[name] for name, size in self.sizes.items()}
        if not isinstance(expression, Index):
            return extents.evaluate(expression, sizes)
        total = extents.evaluate(expression.offset, sizes)
        for atom, scale in expression.terms.items():
            if isinstance(atom, Var):
                term = point[atom.name]
            else:
                parts = np.divmod(self.value(atom.dividend, point), self.value(atom.divisor, point))
                term = parts[atom.symbol == "%"]
            total = total + term * extents.evaluate(scale, sizes)
        return total

    def __repr__(self):
        sizes = [f"{size.low} <= {name} <= {size.high}" for name, size in self.sizes.items()]
        return ", ".join([*sizes, *(f"{name} < {variable.extent}" for name, variable in self.variables.items())])


def extent_text(random, depth):
    if depth == 0:
        return random.choice(["n", "m", "n", str(random.choice(NUMBERS))])
    left, operator = extent_text(random, depth - 1), random.choice(["+", "-", "*", "//", "%"])
    if operator in "+-":
        return f"({left} {operator} {extent_text(random, random.randrange(depth))})"
    return f"({left} {operator} {random.choice(DIVISORS)})"


def index_text(random, depth):
    if depth == 0:
        return random.choice("ijk")
    left, factor = index_text(random, depth - 1), random.choice(DIVISORS)
    right = index_text(random, random.randrange(depth))
    return random.choice(
        [
            f"({left} * {factor} + {right})",
            f"({left} // {factor})",
            f"({left} % {factor})",
            f"({left} - {right})",
            f"({left} + {extent_text(random, 1)})",
            f"({left} * -1)",
            f"({left} // {factor} * {factor} + {left} % {factor})",
            f"({left} // {factor} % {random.choice(DIVISORS)} * {factor} + {left} % {factor})",
        ]
    )
