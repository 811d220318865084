"""Runs a function line by line in NumPy, with a bound on each element's error under autofuse's numerics.

Nothing here comes from autofuse. Floats are computed in float64. A line whose result rounding could change by a
jump, such as a comparison of inexact values, is refused, so that every check is tight and none is left to chance.
"""

import itertools
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

SLACK = 3  # for rewrites that round a little more than the lines as written, such as a rescaled running sum
LARGEST = 2e4  # keeps clear of overflow in float16, which float64 would not show
NAMESPACE = {"np": np, "bfloat16": ml_dtypes.bfloat16}


class Unstable(Exception):
    """Rounding could decide this line's result."""


@dataclass(frozen=True)
class Tensor:
    """An error of 0 means that the compiled code must hold exactly `value`, and infinity that it may hold anything."""

    dtype: np.dtype
    value: np.ndarray
    error: np.ndarray

    @staticmethod
    def of(array):
        array = np.asarray(array)
        return Tensor(
            array.dtype, array.astype(float) if is_float(array.dtype) else array.copy(), np.zeros(array.shape)
        )

    @property
    def shape(self):
        return self.value.shape

    @property
    def precision(self):
        return 1e-13 if self.dtype == np.float64 else 4e-6


@dataclass(frozen=True)
class Line:
    """`code` assigns `name`. `rule` is the key in RULES of how errors pass through it."""

    name: str
    rule: str
    code: str

    @property
    def operands(self):
        return [name for name in dict.fromkeys(re.findall(r"\b[xt]\d+\b", self.code)) if name != self.name]

    def run(self, values, code=None):
        scope = NAMESPACE | dict(zip(self.operands, values, strict=True))
        exec(code or self.code, scope)
        return np.asarray(scope[self.name])


def is_float(dtype):
    return "float" in dtype.name


def _moved(line, operands, value):
    """The result's elements are some of the operands' elements, or constants."""
    errors = [x.error if is_float(x.dtype) else x.value for x in operands]
    return np.abs(line.run(errors, re.sub(r"constant_values=\d", "constant_values=0", line.code)))


def _smooth(line, operands, value):
    """Between nearby values the operation is monotonic in each operand, but for a turn that the corners outweigh."""
    corners = itertools.product(
        *([x.value - x.error, x.value + x.error] if x.error.any() else [x.value] for x in operands)
    )
    error = np.zeros(value.shape)
    for corner in corners:
        other = line.run(corner)
        error = np.maximum(
            error, np.where((other == value) | (np.isnan(other) & np.isnan(value)), 0, abs(other - value))
        )
    return error + _rounding(operands, abs(value))


def _arithmetic(line, operands, value):
    """Smooth, and exact where exact operands give a result that float32 holds."""
    is_exact = ~(sum(x.error for x in operands) > 0) & (value.astype(np.float32) == value) & (value * 2**20 % 1 == 0)
    return np.where(is_exact, 0, _smooth(line, operands, value))


def _pole(line, operands, value):
    """Smooth, if the last operand keeps away from zero."""
    last = operands[-1]
    if (abs(last.value) <= np.maximum(8 * last.error, 1e-4)).any():
        raise Unstable
    return _smooth(line, operands, value)


def _jump(line, operands, value):
    if any(x.error.any() for x in operands):
        raise Unstable
    return np.zeros(value.shape)


def _sum(line, operands, value):
    [x] = operands
    return line.run([x.error]) + _rounding(operands, line.run([abs(x.value)]))


def _extremum(line, operands, value):
    return line.run([operands[0].error], line.code.replace("min", "max"))


def _variance(line, operands, value):
    """A shift of each element by e moves a standard deviation by at most e."""
    [x] = operands
    shift = line.run([x.error + _rounding(operands, abs(x.value))], line.code.replace("var", "max"))
    return 2 * np.sqrt(value) * shift + shift**2 + _rounding(operands, value)


def _rounding(operands, magnitude):
    precision = max(x.precision for x in operands if is_float(x.dtype) or len(operands) == 1)
    return np.where(np.isfinite(magnitude), precision * magnitude + 1e-36, 0)


RULES = {
    "move": _moved,
    "smooth": _smooth,
    "arithmetic": _arithmetic,
    "pole": _pole,
    "jump": _jump,
    "sum": _sum,
    "extremum": _extremum,
    "variance": _variance,
}


def converted(x, dtype):
    """`x` after a cast or a store, which rounds."""
    if not is_float(dtype):
        is_safe = not is_float(x.dtype) or (dtype.kind != "u" and (abs(x.value) < 127).all())
        if x.error.any() or not is_safe:
            raise Unstable
        return Tensor(dtype, x.value.astype(dtype), x.error)
    if (abs(x.value[np.isfinite(x.value)].astype(float)) > LARGEST).any():
        raise Unstable
    value, info = x.value.astype(dtype).astype(float), ml_dtypes.finfo(dtype)
    last_place = float(info.eps) * (abs(value) + x.error) + float(info.smallest_subnormal)
    return Tensor(dtype, value, np.where((x.error > 0) & np.isfinite(value), x.error + last_place, x.error))


@np.errstate(all="ignore")
def evaluate(line, tensors):
    """The result of one line, given the tensors before it. Float operands have one dtype."""
    operands = [tensors[name] for name in line.operands]
    if line.rule == "cast":
        return converted(operands[0], line.run([np.zeros(0)]).dtype)
    value = line.run([x.value for x in operands])
    floats = [x for x in operands if is_float(x.dtype)]
    if not is_float(value.dtype):
        return Tensor(value.dtype, value, _jump(line, operands, value))
    if not floats or (abs(value[np.isfinite(value)]) > LARGEST).any():
        raise Unstable
    error = np.nan_to_num(RULES[line.rule](line, operands, value), nan=np.inf, posinf=np.inf)
    if line.rule != "move" and any(np.isinf(x.error).any() for x in floats):
        raise Unstable
    return Tensor(floats[0].dtype, value, error)


@np.errstate(all="ignore")
def assert_agrees(got, expected, name):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{name} is {got.dtype}{got.shape}"
    got = Tensor.of(got).value
    is_right = (got == expected.value) | np.isinf(expected.error)
    if is_float(expected.dtype):
        stored = converted(Tensor(expected.dtype, expected.value, SLACK * expected.error), expected.dtype)
        is_right |= (got == stored.value) | (abs(got - stored.value) <= stored.error)
        is_right |= np.isnan(got) & np.isnan(stored.value)
    if not is_right.all():
        at = tuple(map(int, np.argwhere(~is_right)[0]))
        raise AssertionError(
            f"{name} is wrong at {(~is_right).sum()} of {got.size} places. "
            f"At {at} it is {got[at]}, not {expected.value[at]} ± {expected.error[at]:.2g}"
        )
