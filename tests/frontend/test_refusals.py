"""Nothing escapes a trace silently: the error names the operation and the user's line."""

import functools
import math
import random
import time

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import scipy.stats

import autofuse as af

X = np.arange(16, dtype=np.float32).reshape(4, 4)
RNG, KEPT, COUNTER = np.random.default_rng(0), [], iter(range(100))

REFUSED = [
    ("np.sort", lambda x: np.sort(x)),
    ("argsort", lambda x: x.argsort()),
    ("np.median", lambda x: np.median(x)),
    ("np.unique", lambda x: np.unique(x)),
    ("np.fft.fft", lambda x: np.fft.fft(x)),
    ("np.linalg.inv", lambda x: np.linalg.inv(x)),
    ("np.linalg.norm", lambda x: np.linalg.norm(x, 2)),
    ("np.matmul", lambda x: x @ x),
    ("np.einsum", lambda x: np.einsum("ij,jk", x, x)),
    ("np.add.at", lambda x: np.add.at(x, [0], 1)),
    ("np.subtract.reduce", lambda x: np.subtract.reduce(x)),
    ("np.frexp", lambda x: np.frexp(x)),
    ("np.pad", lambda x: np.pad(x, 1, "median")),
    ("np.sum", lambda x: x.sum(dim=0)),
    ("np.vectorize", lambda x: np.vectorize(math.exp)(x)),
    ("np.r_", lambda x: np.r_["1", x, x]),
    ("np.repeat", lambda x: np.repeat(x, x[0].astype(int), 0)),
    ("np.arange", lambda x: np.arange(x.argmax())),
    ("as_strided", lambda x: np.lib.stride_tricks.as_strided(x, (2,), (4,))),
    ("masked_invalid", lambda x: np.ma.masked_invalid(x)),
    ("scipy.special.gamma", lambda x: scipy.special.gamma(x)),
    ("gaussian_filter", lambda x: scipy.ndimage.gaussian_filter(x, 1)),
    ("cdf", lambda x: scipy.stats.norm.cdf(x)),
    ("view", lambda x: x.view(np.int32)),
    (".shape", lambda x: setattr(x, "shape", -1)),
    ("np.fromiter", lambda x: np.fromiter(iter(x[0]), float)),
    ("item", lambda x: x.sum().item()),
    ("tolist", lambda x: x.tolist()),
    ("'unsqueeze'", lambda x: x.unsqueeze(0)),
    ("complex", lambda x: x * 1j),
    ("complex", lambda x: x.astype(complex)),
    ("object", lambda x: np.array([x], object)),
    ("boolean array", lambda x: x[x > 0]),
    ("boolean array", lambda x: x[x > 0].sum()),
    ("boolean array", lambda x: np.max(x[x > 0])),
    ("boolean array", lambda x: x[x > 0] + x[x > 1]),
    ("boolean array", lambda x: x[x > 0] + x[0]),
    ("boolean array", lambda x: x[x[0].astype(int)[x[0] > 0]]),
    ("boolean array", lambda x: x.__setitem__(x > 0, x[0])),
    ("boolean array", lambda x: x.__setitem__(x > 0, x[x > 1])),
    ("boolean array", lambda x: x.__setitem__(0, x[x > 1])),
    ("boolean array", lambda x: KEPT.append(x[x > 1])),
    ("np.nonzero", lambda x: np.nonzero(x)),
    ("np.where", lambda x: np.where(x > 0)[0]),
    ("bool()", lambda x: x if x.sum() > 0 else -x),
    ("max()", lambda x: max(x.sum(), 0)),
    ("bool()", lambda x: 1 in x),
    ("float()", lambda x: float(x.sum())),
    ("float()", lambda x: math.exp(x[0, 0])),
    ("int()", lambda x: int(x.max())),
    ("Python integer", lambda x: [1, 2][x.argmax()]),
    ("Python integer", lambda x: x[: x.argmax()]),
    ("Python integer", lambda x: np.zeros(x.argmax())),
    ("format()", lambda x: f"{x.sum():.2f}"),
    ("np.random", lambda x: x + np.random.rand(*x.shape)),
    ("np.random", lambda x: x + np.random.default_rng().normal()),
    ("np.random", lambda x: x + RNG.normal(size=4)),
    ("random", lambda x: x + random.random()),
    ("rvs", lambda x: x + scipy.stats.norm.rvs(size=4)),
    ("time", lambda x: x + time.time()),
    ("iterator", lambda x: x + next(COUNTER)),
    ("outside the function", lambda x: KEPT.append(x + 1)),
]


@pytest.mark.parametrize(("operation", "function"), REFUSED, ids=[name for name, _ in REFUSED])
def test_the_error_names_the_operation_and_the_line(operation, function):
    x = X.copy()
    with pytest.raises(af.TraceError) as caught:
        af.jit(function)(x)
    reason, place = str(caught.value).split("\n")
    assert operation in reason
    assert f"{__file__}:{function.__code__.co_firstlineno}," in place
    assert np.array_equal(x, X) and not KEPT


def test_the_line_is_the_innermost_of_the_users():
    def helper(total, x):
        return total + np.sort(x)

    with pytest.raises(af.TraceError, match=r"in helper: return total \+ np.sort\(x\)"):
        af.jit(lambda x: functools.reduce(helper, [x, x]))(X)


def test_a_selection_is_blamed_on_the_line_that_made_it():
    def function(x):
        positive = x[x > 0]
        return positive * 2

    with pytest.raises(af.TraceError, match=r"positive = x\[x > 0\]"):
        af.jit(function)(X)


@pytest.mark.parametrize("refused", [np.sort, float, lambda x: x.astype(complex), lambda x: x[x > 0].sum()])
def test_a_refusal_cannot_be_swallowed(refused):
    def function(x):
        try:
            return refused(x)
        except Exception:
            return x

    with pytest.raises(af.TraceError, match="test_refusals"):
        af.jit(function)(X)


def test_the_users_own_error_keeps_its_type_and_gains_the_line():
    with pytest.raises(ValueError, match="broadcast") as caught:
        af.jit(lambda x: x + x[:, :3])(X)
    assert "x + x[:, :3]" in caught.value.__notes__[0]


def test_a_failed_trace_changes_nothing():
    def function(x):
        x += 1
        return np.sort(x)

    x = X.copy()
    with pytest.raises(af.TraceError):
        af.jit(function)(x)
    assert np.array_equal(x, X)


def test_a_traced_value_cannot_be_left_in_a_variable():
    last = None

    def function(x):
        nonlocal last
        last = x * 2
        return x

    with pytest.raises(af.TraceError, match=r"(?s)outside the function.*last"):
        af.jit(function)(X)
    assert last is None


def test_a_container_argument_cannot_be_changed():
    def function(state):
        state["x"] = state["x"] + 1

    with pytest.raises(af.TraceError, match="cannot be changed"):
        af.jit(function)({"x": X})


def test_a_traced_value_is_dead_after_its_call():
    later = af.jit(lambda x: lambda: x + 1)(X)
    with pytest.raises(af.TraceError, match="outside the call"):
        later()


def test_an_array_whose_elements_overlap_cannot_be_updated():
    overlapping = np.lib.stride_tricks.as_strided(X.copy(), (3, 3), (4, 4))
    with pytest.raises(af.TraceError, match="share memory"):
        af.jit(lambda x: x.__iadd__(1))(overlapping)


def test_unsupported_functions_still_run_on_values_that_are_known():
    def function(x):
        return x * np.sort(X[0, ::-1]) + np.linalg.inv(np.eye(len(x))) + scipy.special.gamma(np.arange(1, 5))

    np.testing.assert_allclose(af.jit(function)(X), function(X))
