"""Arguments and results: nesting, keywords, scalars, dtypes and shared memory."""

import collections
import dataclasses
import gc
import itertools
import operator
import types
import weakref

import ml_dtypes
import numpy as np
import pytest

import autofuse as af
from tests.frontend.engines import DEFAULT, ENGINES, assert_agrees, assert_same

X = np.arange(12, dtype=np.float32).reshape(3, 4)
KERNELS = pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
Moments = collections.namedtuple("Moments", "mean var")


@dataclasses.dataclass
class Result:
    total: np.ndarray
    label: str


def test_nested_arguments_and_results():
    def function(params, xs, *rest, scale=1, **named):
        y = xs[0] * params["w"] + params["inner"]["b"][0] * scale + sum(rest) + sum(named.values())
        return {"y": y, "stats": Moments(y.mean(), [y.var(0), None]), 3: ("text", xs[1], scale * 2)}

    traced = af.jit(function)
    params = {"w": X[0], "inner": {"b": (X, 2)}}
    for args, kwargs in [((), {}), ((X, 1.5), {"scale": 2.5}), ((), {"other": X}), ((), {"scale": X})]:
        assert_same(traced(params, [X, 7], *args, **kwargs), function(params, [X, 7], *args, **kwargs))


def test_options_choose_the_code():
    def function(x, axis=None, keepdims=False, mode="sum", dtype=None, act=np.tanh, bias=None):
        y = act(x) if bias is None else act(x + bias)
        return getattr(y, mode)(axis=axis, keepdims=keepdims, dtype=dtype)

    traced = DEFAULT(function)
    choices = {"axis": [0, 1, (0, 1), 1], "keepdims": [True, False, 1], "mode": ["mean", "sum"]}
    choices |= {"dtype": [np.float64, "float32", np.dtype(float)], "act": [np.cos, abs, lambda x: x], "bias": [1, X]}
    for name, values in choices.items():
        for value in values:
            assert_same(traced(X, **{name: value}), function(X, **{name: value}))


@pytest.mark.parametrize("kind", [Result, types.SimpleNamespace])
def test_an_object_may_be_returned(kind):
    traced = DEFAULT(lambda x: kind(total=x.sum(0), label="sum"))
    first, second = traced(X), traced(X + 1)
    assert type(first) is kind
    assert_same((vars(first), second.total), ({"total": X.sum(0), "label": "sum"}, (X + 1).sum(0)))


@pytest.mark.parametrize(
    ("wrap", "function"),
    [
        (lambda x: Result(x, ""), lambda batch, x: (batch.total + x, batch)),
        (lambda x: lambda: x, lambda get, x: get() + x),
    ],
)
def test_an_object_passed_once_is_not_kept_alive(wrap, function):
    traced, references = af.jit(function), []
    for _ in range(3):
        array = X.copy()
        references.append(weakref.ref(array))
        traced(wrap(array), X)
        gc.collect()
    assert [reference() is None for reference in references] == [True, True, False]


def test_results_are_the_same_objects_where_numpys_are():
    def function(x):
        y = x + 1
        return x, y, y, x + 1, x.copy()

    x, y, again, equal, copy = af.jit(function)(X)
    assert x is X and y is again
    assert not np.shares_memory(y, equal) and not np.shares_memory(copy, X)


def test_each_call_returns_its_own_constants():
    traced = af.jit(lambda x: (np.zeros(3), np.array([1, 2]), np.hanning(3), [1]))
    for _ in range(2):
        results = traced(X)
        assert_same(results, (np.zeros(3), np.array([1, 2]), np.hanning(3), [1]))
        for result in results:
            result[0] = 9


def test_arithmetic_on_scalars_is_pythons():
    def function(x, a, b):
        return x * (a**b if a > 0 else max(a, b)), a / 4, a // 2, round(a), type(a * b) is int, x[0] * float(b)

    pairs = [(2, 3), (2, -1), (2.5, 2), (-1.5, 0), (2**40, 1), (True, 2), (np.int8(3), np.float32(2)), (-3, 7.0)]
    assert_agrees(function, *(lambda pair=pair: (X, *pair) for pair in pairs))


def test_large_integers():
    values = [2**63 - 1, 2**63, 2**64 - 1, 2**64, -1, 5]
    makers = [lambda n=n, t=t: (np.arange(3, dtype=t), n) for t in (np.uint64, np.int64, np.float64) for n in values]
    assert_agrees(lambda x, n: (x < n, x == n), *makers)
    assert_agrees(lambda x, n: x + n, *makers)


DTYPES = ["?", "i1", "u1", "i4", "u8", "i8", "f2", "f4", "f8"]


@pytest.mark.parametrize(
    "function",
    [
        operator.add,
        operator.truediv,
        operator.floordiv,
        operator.lt,
        operator.and_,
        operator.iadd,
        np.arctan2,
        lambda a, b: np.where(np.arange(3) > 0, a, b),
        lambda a, b: np.clip(a, b, 9),
        lambda a, b: np.append(a, b),
    ],
)
def test_promotion_is_numpys(function):
    seconds = [*(np.array([1, 2, 3], dtype) for dtype in DTYPES), True, 2, 2.0, np.int16(2), np.float32(2)]
    pairs = itertools.product(DTYPES, seconds)
    assert_agrees(function, *(lambda t=t, b=b: (np.array([0, 4, 9], t), b) for t, b in pairs))


@pytest.mark.parametrize("other", [0.5, 2, True, *(np.ones(4, dtype) for dtype in DTYPES)])
def test_bfloat16_promotes_as_float16_does(other):
    def function(x, other):
        return x * other, np.exp(x), x.mean(), np.where(x > 0, x, other), np.concatenate([x[0], x[0] + other])

    def expected(dtype):
        is_mixed = getattr(other, "dtype", None) == np.float16
        return np.dtype(ml_dtypes.bfloat16 if dtype == np.float16 else dtype), is_mixed

    results = DEFAULT(function)(X.astype(ml_dtypes.bfloat16), other)
    for number, (result, half) in enumerate(zip(results, function(X.astype(np.float16), other), strict=True)):
        dtype, is_mixed = expected(half.dtype)
        assert result.dtype == (np.float32 if is_mixed and number not in (1, 2) else dtype)


@KERNELS
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_only_at_casts_and_outputs(dtype, engine):
    def function(x):
        return (x + 4096) - 4096, (x + 4096).astype(x.dtype) - 4096, x.sum() / 16, (x * 1000) ** 2 / 1e6

    results = ENGINES[engine](function)(np.ones(8192, dtype))
    assert [float(result.flat[0]) for result in map(np.asarray, results)] == [1, 0, 512, 1]


def _update(a, b):
    a += b
    first = b * 1
    b *= 2
    a[1:] -= b[:-1]
    return first, a + b


SHARING = [
    lambda base: (base[:6], base[6:]),
    lambda base: (base[:6], base[:6]),
    lambda base: (base[:6],) * 2,
    lambda base: (base[1:7], base[:6]),
    lambda base: (base[:6], base[2:8]),
    lambda base: (base[::2], base[1::2]),
    lambda base: (base[:6], base[5::-1]),
    lambda base: (base[::2], base[:6]),
    lambda base: (base[:9].reshape(3, 3), base[:9].reshape(3, 3).T),
    lambda base: (base.reshape(3, 4)[:, :2], base.reshape(3, 4)[:, 1:3]),
    lambda base: (base[:6], base[6:]),
]


@KERNELS
def test_arguments_may_share_memory(engine):
    makers = (lambda share=share: share(np.arange(12.0)) for share in SHARING)
    assert assert_agrees(_update, *makers, engine=ENGINES[engine])


def test_an_argument_may_share_memory_with_a_global():
    table = np.arange(6.0)

    def function(x):
        x += 1
        return table * 2

    traced = af.jit(function)
    for x, expected in [(np.zeros(3), [0, 2, 4]), (table[:3], [2, 4, 6]), (table[1:4], [2, 6, 8])]:
        assert list(traced(x)[:3]) == expected


def test_a_read_only_argument_cannot_be_updated():
    traced, x = af.jit(lambda x: np.negative(x, out=x)), X.copy()
    traced(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        traced(x)
    assert_same(x, -X)


@pytest.mark.parametrize("function", [lambda x, i: x[i], lambda x, i: x[:, i].sum(), lambda x, i: x.__setitem__(i, 0)])
@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_out_of_range_raises(function, index):
    traced = af.jit(function)
    with pytest.raises(IndexError):
        traced(X.copy(), np.array([0, index]))
    assert_same(traced(X.copy(), np.array([0, -1])), function(X.copy(), np.array([0, -1])))


def _cupy_functions(cp):
    import cupyx.scipy.special

    def function(x):
        xp = cp.get_array_module(x)
        y = cp.zeros(x.shape, cp.float32)
        y[1:] = cp.where(cp.asarray(x) > 1, cp.exp(x / 8), cp.maximum(x, 0))[1:]
        z = cp.concatenate([y, cupyx.scipy.special.erf(x)]) * cp.arange(x.shape[1], dtype=x.dtype)
        return cp.sum(z, axis=0), xp.clip(z, 0, 1), cp.linalg.norm(x, axis=1), cp.abs(cp.pad(x, 1)).max()

    return function


@KERNELS
def test_cupys_functions_trace(engine):
    import scipy.special

    y = np.where(X > 1, np.exp(X / 8), X) * np.float32([[0], [1], [1]])
    z = np.concatenate([y, scipy.special.erf(X)]) * np.arange(4, dtype=X.dtype)
    result = ENGINES[engine](_cupy_functions(pytest.importorskip("cupy")))(X)
    assert_same(result, (z.sum(0), z.clip(0, 1), np.linalg.norm(X, axis=1), X.max()), has_scalars=False)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_a_global_array_is_never_stale_on_the_gpu(library):
    table = pytest.importorskip(library).ones(4, np.float32)
    traced = ENGINES["cuda"](lambda x: x * table + np.float32([1, 2, 3, 4]))
    for value in (1, 2, 3):
        table.fill(value)
        assert_same(traced(X), X * value + np.float32([1, 2, 3, 4]))
