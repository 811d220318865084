"""The float32 short cuts keep their promise over the whole range: 4e-6 relative error, and every special value."""

import functools

import numpy as np
import pytest
from scipy.special import erf, expit

from autofuse.codegen import lower
from autofuse.ir.concretize import concretize
from autofuse.ir.device import H100
from autofuse.runtime.devices import detect_device
from autofuse.space import propose
from tests.emulator import emulate
from tests.programs import run_natively, traced

SIDE = 256
INFO = np.finfo(np.float32)
SPECIALS = [0, 1, np.inf, np.nan, INFO.max, INFO.tiny, INFO.smallest_subnormal, 2.0**126, 2.0**127, 88.72, 87.3, 103.5]
# `a` and `b` are whole matrices, and `c` is a column.
CLOSE = [
    *(f"{name}(a)" for name in ("np.exp", "np.log", "np.tanh", "np.sqrt", "erf", "expit", "np.expm1", "np.log1p")),
    *(f"np.{name}({angle})" for name in ("sin", "cos") for angle in ("a", "np.float32(1024) * np.fmod(a, 128)")),
    *(f"a / {divisor}" for divisor in ("b", "c", "3", "1e-20", "np.sqrt(b)", "np.sqrt(c)", "(np.sqrt(b) + 1e-8)")),
    *("1 / a", "1 / np.sqrt(a)", "a / (1 + np.exp(-b))", "a / (abs(b) + 1)", "a / (b * b + 1e-5)", "a**3", "a**0.5"),
]
# Whatever a comparison reads has NumPy's very bits.
EXACT = ["a / b", "a / c", "a / 127", "a / 0.3", "np.sqrt(a)", "a * b + c"]


def values(shape, seed):
    """Any bit pattern, ordinary magnitudes, and special values, a third of each."""
    rng = np.random.default_rng(seed)
    patterns = rng.integers(0, 0x7F800000, shape, np.uint32).view(np.float32)
    kinds = [patterns, 2 ** rng.uniform(-8, 7, shape), rng.choice(SPECIALS, shape)]
    return (np.choose(rng.integers(3, size=shape), kinds) * rng.choice([-1, 1], shape)).astype(np.float32)


ARGUMENTS = values((SIDE, SIDE), 0), values((SIDE, SIDE), 1), values((SIDE, 1), 2)


def function_of(texts, parameters="a, b, c"):
    return eval(f"lambda {parameters}: ({', '.join(texts)},)", {"np": np, "erf": erf, "expit": expit})


def run(place, function, arguments):
    graph, inputs, signature = traced(function, arguments)
    concrete, device = concretize(graph, signature), H100 if place == "emulator" else detect_device(place)
    program = lower(propose(concrete, device).schedule)
    return (
        emulate(program, concrete, inputs) if place == "emulator" else run_natively(program, concrete, inputs, device)
    )


@functools.cache
def close_results(place):
    return dict(zip(CLOSE, run(place, function_of(CLOSE), ARGUMENTS), strict=True))


@functools.cache
@np.errstate(all="ignore")
def exact_results(place):
    expected = function_of(EXACT)(*ARGUMENTS)
    function = function_of((f"{text} == expected[{n}]" for n, text in enumerate(EXACT)), "a, b, c, *expected")
    return dict(zip(EXACT, zip(run(place, function, [*ARGUMENTS, *expected]), expected, strict=True), strict=True))


def is_tiny(x):
    """Here a quotient's remainder underflows, so it may be off in the last place."""
    return (x != 0) & (abs(x) < 2.0**-100)


def assert_everywhere(is_right, got):
    given = np.broadcast_arrays(*ARGUMENTS)
    wrong = [f"a, b, c = {[float(x[*at]) for x in given]} gives {got[*at]}" for at in np.argwhere(~is_right)[:5]]
    assert not wrong, f"wrong at {(~is_right).sum()} places, such as:\n" + "\n".join(wrong)


every_place = pytest.mark.parametrize(
    "place", ["cpu", pytest.param("emulator", marks=pytest.mark.emulator), pytest.param("cuda", marks=pytest.mark.gpu)]
)


@every_place
@pytest.mark.parametrize("text", CLOSE)
def test_it_is_close_to_the_true_value_or_to_numpys(text, place):
    got, is_right = close_results(place)[text], False
    for dtype in (np.float32, np.float64):
        with np.errstate(all="ignore"):
            [want] = function_of([text])(*(x.astype(dtype) for x in ARGUMENTS))
            # Infinity counts as the number after the largest.
            error = abs(np.subtract(*(np.clip(x.astype(float), -(2.0**128), 2.0**128) for x in (got, want))))
            is_close = error <= 4e-6 * np.minimum(abs(want), INFO.max) + 2 * float(INFO.smallest_subnormal)
        is_right |= np.where(np.isnan(want), np.isnan(got), is_close & (np.signbit(got) == np.signbit(want)))
    assert_everywhere(is_right, got)


@every_place
@pytest.mark.parametrize("text", EXACT)
def test_a_comparison_sees_numpys_bits(text, place):
    is_equal, expected = exact_results(place)[text]
    assert_everywhere(is_equal | np.isnan(expected) | is_tiny(ARGUMENTS[0]) | is_tiny(expected), is_equal)
