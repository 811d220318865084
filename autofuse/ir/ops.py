"""The one table of scalar operations: dtype rule, reference and spelling.

All operands of an operation have one dtype, but for the condition of `where`; front ends promote.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from autofuse.ir.dtypes import DType


@dataclass(frozen=True)
class Op:
    """`spellings` maps dtype kinds ("f", "iu", ...) to text that is both C and CUDA; other kinds are refused.

    In a spelling, {0} is an operand, {f} the suffix of float32 library functions, {t} the suffix of the prelude's
    functions and {u} a type in which integer arithmetic wraps around.
    """

    name: str
    arity: int
    spellings: Mapping[str, str]
    result: DType | None = None  # None: the operands' dtype
    jumps: bool = False  # whether a tiny change of a float operand can change the result by a lot
    commutes: bool = False
    cost: int = 1  # about how many instructions it takes
    formula: Callable[..., Any] | None = None  # the reference, where NumPy has no function of this name

    def spelling(self, dtype: DType) -> str | None:
        return next((text for kinds, text in self.spellings.items() if dtype.kind in kinds), None)

    def reference(self, xp: Any, *operands: Any) -> Any:
        """The operation on arrays of the namespace `xp`, NumPy or CuPy."""
        return self.formula(xp, *operands) if self.formula else getattr(xp, self.name)(*operands)


def _special(name: str) -> Callable[..., Any]:
    def formula(xp: Any, x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return formula


def _random_bits(xp: Any, seed: Any, counter: Any) -> Any:
    """The high half of output number `counter` of SplitMix64."""
    word = xp.uint64
    z = seed.astype(word) + (counter.astype(word) + word(1)) * word(0x9E3779B97F4A7C15)
    z = (z ^ (z >> word(30))) * word(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> word(27))) * word(0x94D049BB133111EB)
    return (z >> word(32)).astype(xp.uint32)


def _reciprocal_scale(xp: Any, x: Any) -> Any:
    """A power of two that brings x to where its reciprocal is a normal float32."""
    return xp.where(abs(x) < 2.0**-100, 2.0**60, xp.where(abs(x) > 2.0**126, 0.25, 1.0))


def _library(name: str, c_name: str = "", arity: int = 1, cost: int = 20, **traits: Any) -> Op:
    return Op(name, arity, {"f": _call(f"{c_name or name}{{f}}", arity)}, cost=cost, **traits)


def _prelude(name: str, arity: int = 1, kinds: str = "f", **traits: Any) -> Op:
    return Op(name, arity, {kinds: _call(f"af_{name}_{{t}}", arity)}, **traits)


def _call(function: str, arity: int) -> str:
    return f"{function}({', '.join(f'{{{operand}}}' for operand in range(arity))})"


def _arithmetic(name: str, symbol: str, on_bool: str | None) -> Op:
    spellings = {"f": f"{{0}} {symbol} {{1}}", "iu": f"({{u}}){{0}} {symbol} ({{u}}){{1}}"}
    return Op(name, 2, spellings | ({"b": f"{{0}} {on_bool} {{1}}"} if on_bool else {}), commutes=bool(on_bool))


def _comparison(name: str, symbol: str) -> Op:
    return Op(name, 2, {"biuf": f"{{0}} {symbol} {{1}}"}, DType.BOOL, jumps=True)


def _extremum(name: str, symbol: str, on_float: str) -> Op:
    return Op(name, 2, {"f": _call(on_float, 2), "biu": f"{{0}} {symbol} {{1}} ? {{0}} : {{1}}"})


def _rounding(name: str) -> Op:
    return Op(name, 1, {"f": f"{name}{{f}}({{0}})", "biu": "{0}"}, jumps=True)


_TABLE = [
    _arithmetic("add", "+", "|"),
    _arithmetic("subtract", "-", None),
    _arithmetic("multiply", "*", "&"),
    Op("divide", 2, {"f": "{0} / {1}"}, cost=4),
    # The parts of a division. The quick ones are within 2 units in the last place, for normal operands and results.
    _prelude("reciprocal_scale", formula=_reciprocal_scale),
    _prelude("quick_reciprocal", formula=lambda xp, x: 1 / x),
    _prelude("quick_rsqrt", formula=lambda xp, x: 1 / xp.sqrt(x)),
    _prelude("quick_sqrt", formula=lambda xp, x: xp.sqrt(x)),
    _prelude("reciprocal_count", formula=lambda xp, count: 1 / xp.maximum(count, 1)),
    _prelude("refined_quotient", 3, formula=lambda xp, a, b, reciprocal: a / b),
    _library("fma", arity=3, cost=1, formula=lambda xp, a, b, c: a * b + c),
    _prelude("floor_divide", 2, "iuf", jumps=True, cost=20),
    _prelude("remainder", 2, "iuf", jumps=True, cost=20),
    _prelude("fmod", 2, "iuf", jumps=True, cost=20),
    _prelude("power", 2, "iuf", cost=60),
    Op("negative", 1, {"f": "-{0}", "iu": "-({u}){0}"}),
    Op("absolute", 1, {"f": "fabs{f}({0})", "i": "{0} < 0 ? -({u}){0} : ({u}){0}", "bu": "{0}"}),
    Op(
        "sign",
        1,
        {"f": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)", "i": "({0} > 0) - ({0} < 0)", "u": "{0} != 0"},
        jumps=True,
    ),
    _extremum("maximum", ">", "af_maximum_{t}"),
    _extremum("minimum", "<", "af_minimum_{t}"),
    _extremum("fmax", ">", "af_fmax_{t}"),
    _extremum("fmin", "<", "af_fmin_{t}"),
    *map(_rounding, ["floor", "ceil", "trunc", "rint"]),
    _prelude("exp", cost=4),
    _prelude("log", cost=20),
    _prelude("tanh", cost=15),
    _prelude("erf", cost=20, formula=_special("erf")),
    _prelude("rsqrt", cost=3, formula=lambda xp, x: 1 / xp.sqrt(x)),
    _library("sqrt", cost=4),
    *map(_library, ["cbrt", "exp2", "expm1", "log2", "log10", "log1p", "sinh", "cosh"]),
    *(_prelude(name, cost=32) for name in ["sin", "cos"]),
    _library("tan", cost=40),
    *(_library(f"arc{name}", f"a{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]),
    _library("erfc", formula=_special("erfc")),
    _library("arctan2", "atan2", 2),
    _library("hypot", arity=2),
    _library("copysign", arity=2, cost=1),
    _library("nextafter", arity=2),
    _prelude("signbit", result=DType.BOOL, jumps=True),
    Op("isnan", 1, {"biuf": "{0} != {0}"}, DType.BOOL),
    Op("isinf", 1, {"f": "fabs{f}({0}) == AF_INFINITY", "biu": "0"}, DType.BOOL),
    Op("isfinite", 1, {"f": "fabs{f}({0}) < AF_INFINITY", "biu": "1"}, DType.BOOL),
    _comparison("equal", "=="),
    _comparison("not_equal", "!="),
    _comparison("less", "<"),
    _comparison("less_equal", "<="),
    _comparison("greater", ">"),
    _comparison("greater_equal", ">="),
    Op("logical_and", 2, {"biuf": "({0} != 0) & ({1} != 0)"}, DType.BOOL),
    Op("logical_or", 2, {"biuf": "({0} != 0) | ({1} != 0)"}, DType.BOOL),
    Op("logical_xor", 2, {"biuf": "({0} != 0) ^ ({1} != 0)"}, DType.BOOL),
    Op("logical_not", 1, {"biuf": "!{0}"}, DType.BOOL),
    Op("bitwise_and", 2, {"biu": "{0} & {1}"}, commutes=True),
    Op("bitwise_or", 2, {"biu": "{0} | {1}"}, commutes=True),
    Op("bitwise_xor", 2, {"biu": "{0} ^ {1}"}, commutes=True),
    Op("invert", 1, {"b": "!{0}", "iu": "~{0}"}),
    _prelude("left_shift", 2, "iu"),
    _prelude("right_shift", 2, "iu"),
    Op("where", 3, {"f": "af_where_{t}({0}, {1}, {2})", "biu": "{0} ? {1} : {2}"}),
    Op("random_bits", 2, {"i": "af_random_bits({0}, {1})"}, DType.UINT32, cost=20, formula=_random_bits),
]

OPS = {op.name: op for op in _TABLE}

# Conversions take their result dtype from the node. A cast rounds to it; a relabel only renames a float32 value.
CAST, RELABEL = "cast", "relabel"
