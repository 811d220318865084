"""Every ufunc, compiled, against NumPy in higher precision: across each dtype's range and at its special values."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from autofuse.frontend import tracer  # noqa: F401  (fills the table)
from autofuse.frontend.dispatch import IMPLEMENTATIONS
from tests.frontend.engines import ENGINES

pytestmark = pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

UFUNCS = [key for key in IMPLEMENTATIONS if isinstance(key, np.ufunc) and not key.signature and key.nout == 1]
SPECIAL = [scipy.special.erf, scipy.special.erfc, scipy.special.expit, scipy.special.log_expit]
POWERS = [2, 3, -1, -2, 7, 0.5, -0.5]
RELATIVE = {"float64": 1e-13, "float32": 4e-6, "float16": 2**-10, "bfloat16": 2**-7}
# Which zero they return for 0.0 and -0.0 differs between NumPy's own builds.
UNSIGNED_ZEROS = {"maximum", "minimum", "fmax", "fmin"}
FLUSHED = {"erfc", "expit"}  # SciPy returns 0 for their subnormal results


def taking(dtype, arity):
    def accepts(ufunc):
        try:
            ufunc(*[np.ones(1, dtype)] * arity)
        except TypeError:
            return False
        return True

    return {ufunc.__name__: ufunc for ufunc in UFUNCS if ufunc.nin == arity and accepts(ufunc)}


def floats(dtype, count):
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    ends = [0, 0.5, 1, 2, 3, np.inf, np.nan, float(info.max), float(info.tiny), float(info.smallest_subnormal)]
    exponents = rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count)
    values = np.concatenate([ends, 2**exponents, rng.uniform(0, 4, count), rng.uniform(0, 100, count)])
    return np.concatenate([values, -values[~np.isnan(values)]]).astype(dtype)  # a GPU drops the sign of a NaN


def results(engine, functions, arguments):
    return ENGINES[engine](lambda *args: {name: f(*args) for name, f in functions.items()})(*arguments)


def float_faults(name, got, want, arguments):
    if got.dtype == bool:
        wrong = got != want
    else:
        info = ml_dtypes.finfo(got.dtype)
        least = float(info.tiny if name in FLUSHED else info.smallest_subnormal)
        mine, rounded = got.astype(np.float64), want.astype(got.dtype).astype(np.float64)
        # The larger operand and the logarithm may cancel, as they do in NumPy's own float32 loop.
        scale = abs(want) + (abs(np.maximum(*arguments)) if name.startswith("logaddexp") else 0)
        wrong = ~(abs(mine - want) <= RELATIVE[got.dtype.name] * scale + 2 * least) | np.isinf(want)
        wrong &= (mine != rounded) & ~(np.isnan(mine) & np.isnan(want))
        if name not in UNSIGNED_ZEROS:
            wrong |= (want == 0) & (mine == 0) & (np.signbit(mine) != np.signbit(want))
    places = np.flatnonzero(wrong)[:3]
    return [f"{name}{tuple(float(a[at]) for a in arguments)} is {got[at]}, not {want[at]}" for at in places]


def assert_floats_agree(engine, functions, arguments):
    with np.errstate(all="ignore"):
        wide = [a.astype(np.float64) for a in arguments]
        computed = results(engine, functions, arguments)
        faults = [f for name in functions for f in float_faults(name, computed[name], functions[name](*wide), wide)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", RELATIVE)
def test_functions_of_one_float(dtype, engine):
    functions = taking(np.float32, 1) | {ufunc.__name__: ufunc for ufunc in SPECIAL}
    functions |= {f"x**{power}": lambda x, power=power: x**power for power in POWERS}
    functions |= {"x/3": lambda x: x / 3, "1/sqrt": lambda x: 1 / np.sqrt(x), "2**x": lambda x: 2**x}
    assert_floats_agree(engine, functions, [floats(dtype, 500)])


@pytest.mark.parametrize("dtype", RELATIVE)
def test_functions_of_two_floats(dtype, engine):
    functions = taking(np.float32, 2)
    del functions["nextafter"]  # its step depends on the precision
    assert_floats_agree(engine, functions, [a.ravel() for a in np.meshgrid(*[floats(dtype, 10)] * 2)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nextafter(dtype, engine):
    x, toward = np.meshgrid(*[floats(dtype, 10)] * 2)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ENGINES[engine](np.nextafter)(x, toward), np.nextafter(x, toward))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_functions_of_integers(dtype, engine):
    ends = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values = np.concatenate(
        [np.array(ends, dtype), np.array([0, 1, 2, 7, 8, 31, 32, 64, 100, -1, -2, -7]).astype(dtype)]
    )
    x, y = (np.array(side) for side in zip(*itertools.product(values, values), strict=True))
    functions = taking(dtype, 2) | {name: lambda x, y, f=f: f(x) for name, f in taking(dtype, 1).items()}
    functions["power"] = lambda x, y: x ** (y & 63)
    functions["reciprocal"] = lambda x, y: np.reciprocal(x | True)  # NumPy's result for 0 depends on the machine
    with np.errstate(all="ignore"):
        expected = {name: function(x, y) for name, function in functions.items()}
    exact = {name: functions[name] for name in functions if expected[name].dtype.kind != "f"}
    for name, result in results(engine, exact, [x, y]).items():
        np.testing.assert_array_equal(result, expected[name], name, strict=True)
