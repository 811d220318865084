"""One trace serves every size and every float, unless the function asks for one as a Python number."""

import math

import numpy as np
import pytest

import autofuse as af
from tests.frontend.engines import Evaluated, assert_same


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x):
    assert x.ndim == 2 and x.shape[-1] > 0
    mean = x.sum(-1, keepdims=True) / x.shape[-1]
    return (x - mean) / np.sqrt(np.var(x, -1, keepdims=True) + 1e-5) * np.ones(x.shape[-1], x.dtype)


def shifted(x):
    result = np.zeros(x.shape, x.dtype)
    result[1:, :-1] = x[:-1, 1:]
    return result


def in_place(x):
    y = x.reshape(len(x), 1, -1) * 2
    y -= y.max(-1, keepdims=True)
    return y


def traces_for(function, calls):
    traced = Evaluated(function)
    for args in calls:
        assert_same(traced(*args), function(*args))
    return [trace for _, trace in traced.traces]


def matrices(shapes):
    rng = np.random.default_rng(0)
    return [(rng.standard_normal(shape, np.float32),) for shape in shapes]


@pytest.mark.parametrize("function", [softmax, layer_norm])
def test_one_trace_serves_every_size(function):
    assert len(traces_for(function, matrices((b, n) for b in (1, 2, 7, 64) for n in (1, 2, 7, 100)))) == 1


@pytest.mark.parametrize(
    "function",
    [
        shifted,
        in_place,
        lambda x: x / len(x) + x / x.size + x * x.shape[1] ** -0.5 + x / math.sqrt(x.shape[1]) + x / float(len(x)),
        lambda x: x / np.sqrt(x.shape[-1]).astype(x.dtype) / np.float32(x.shape[0]) / np.log(len(x)),
        lambda x: np.where(np.arange(len(x))[:, None] >= np.arange(x.shape[1]), x, -np.inf),
        lambda x: np.concatenate([-x[:, x.shape[1] // 2 :], x[:, : x.shape[1] // 2]], 1),
        lambda x: np.pad(x[1:].T.reshape(-1), (2, 1))[::2],
        lambda x: x.reshape(int(np.prod(x.shape))) + x.reshape(math.prod(x.shape)),
        lambda x: np.tril(np.roll(x, 1, 1)) + np.eye(*x.shape) + np.linspace(0, 1, x.shape[1]),
        lambda x: x[np.arange(len(x)), x.argmax(1)] if x.shape[0] > 1 else x,
        lambda x: np.tile(x, (1, 2)) + np.repeat(x, 2, 1) + np.r_[x[0], x[1]],
        lambda x: x * np.arange(0.0, x.shape[1]) + np.arange(1.0, x.shape[1] + 1, 1.0),
    ],
)
def test_arithmetic_on_sizes_fixes_none(function):
    assert len(traces_for(function, matrices([(5, 7), (6, 4), (9, 9), (3, 12), (20, 5)]))) == 1


def test_a_branch_on_a_size_makes_a_trace_for_each_side():
    calls = matrices((n, 3) for n in range(2, 12))
    assert len(traces_for(lambda x: x + 1 if len(x) > 5 else x * 2, calls)) == 2


def test_a_loop_over_a_size_fixes_that_size_alone():
    calls = matrices([(2, 3), (2, 5), (3, 3), (3, 9), (2, 8)])
    assert len(traces_for(lambda x: sum(x[row] for row in range(len(x))), calls)) == 2


FLOATS = [(np.float32([[1, 2, 3]]), value) for value in (0.3, 0.7, 1.0, 2.0, 0.5, 1e3)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x * s + x**s + s**x + x / (1 - s**2 / 7) + x * float(s) + x * np.float32(s),
        lambda x, s: x * math.exp(-s) + x * np.sqrt(s) + x * max(s, 0.6) + x * np.clip(s, 0, 1) + x * round(s, 1),
        lambda x, s: np.where(x > s, s, np.clip(x, -s, s)) + np.full(x.shape, s) + np.asarray(s, x.dtype),
        lambda x, s: np.pad(x, 1, constant_values=s).sum() + x.max(initial=s) + np.array([s, 1]).sum(),
        lambda x, s: x * s if 0 < s < 1e6 and math.isfinite(s) and isinstance(s, float) else x,
    ],
)
def test_one_trace_serves_every_float(function):
    assert len(traces_for(function, FLOATS)) == 1


@pytest.mark.parametrize(
    "function", [lambda x, s: x * x.dtype.type(s), lambda x, s: x + (lambda cast: cast(s * 2))(np.float64)]
)
def test_a_float_that_numpy_converts_itself_needs_no_new_graph(function):
    assert len({trace.graph.key for trace in traces_for(function, FLOATS)}) == 1


def test_the_graph_does_not_depend_on_names_lines_or_sizes():
    def other(logits):
        weights = np.exp(logits - np.max(logits, 1, None, True))
        return weights / np.sum(weights, axis=1, keepdims=True)

    [first], [second] = traces_for(softmax, matrices([(3, 4)])), traces_for(other, matrices([(8, 8)]))
    assert first.graph.key == second.graph.key


def test_an_endless_function_is_refused():
    def function(x):
        while True:
            x = x * x + x

    with pytest.raises(af.LimitError, match=r"(?s)operations.*x = x \* x \+ x"):
        af.jit(function)(np.ones(3))
