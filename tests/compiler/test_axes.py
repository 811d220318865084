"""The axis graph decides which tensors share loops."""

import numpy as np
import pytest

from autofuse.codegen import loop_nest
from tests.compiler.running import CPU, assert_computes, normal, serial


def regrouped(x, w):
    grouped = (x * w[:, None]).reshape(x.shape[0], 4, -1)
    return (grouped - grouped.mean(axis=-1, keepdims=True)).reshape(x.shape)


def broadcast_two_ways(v, a, b):
    scaled = v[:, None] * 2
    return scaled + a, scaled + b


def reshaped_two_ways(x):
    return x.reshape(4, 6).sum(axis=1), x.reshape(6, 4).sum(axis=1)


CASES = {
    "own transpose": (lambda x: x + x.T, [(5, 5)], [[5, 5]]),
    "sum beside its transpose": (lambda x: x / x.sum(axis=0) + x.sum(axis=1), [(5, 5)], None),
    "broadcast two ways": (broadcast_two_ways, [(3,), (3, 4), (3, 5)], [[3, 5], [3, 4]]),
    "split": (lambda x: x.reshape(3, 4, 5).max(axis=1), [(12, 5)], [[3, 5, 4]]),
    "split and merge at once": (regrouped, [(2, 12, 5), (12,)], [[2, 4, 3, 5]]),
    "equal slices": (lambda x: (x[:, :7].reshape(2, 3, 7) * 2, x[:, :7].sum(axis=1)), [(6, 8)], [[2, 3, 7]]),
    "reshapes that disagree": (reshaped_two_ways, [(24,)], None),
}


@pytest.mark.parametrize(("function", "shapes", "extents"), CASES.values(), ids=CASES)
def test_the_loops_and_the_values(function, shapes, extents):
    arguments = [normal(*shape) + 3 for shape in shapes]
    schedule = serial(function, *arguments, device=CPU)
    if extents:
        assert [[loop.extent for loop in kernel.nest.loops] for kernel in schedule.kernels] == extents
        assert not {"%", "/"} & set(loop_nest(schedule))
    assert_computes(schedule, function, *arguments)


def test_an_uneven_split_adds_no_division_to_a_reshape():
    schedule = serial(lambda x: x.T.reshape(-1), normal(13, 7), device=CPU)
    schedule.split("j", 4)
    assert not {"%", "/"} & set(loop_nest(schedule))


def test_a_size_that_is_one_by_a_guard_broadcasts():
    def function(x):
        return x.reshape(-1, 3) + x

    x = np.arange(3.0).reshape(3, 1)
    assert_computes(serial(function, x, device=CPU), function, x)


def test_contiguous_axes_stay_collapsed_when_a_vector_spans_several():
    schedule = serial(np.exp, normal(4, 7, 2))
    merged = schedule.merge("i", schedule.merge("j", "k"))
    schedule.vectorize(schedule.split(merged, 4)[1])
    assert not {"%", "/"} & set(loop_nest(schedule))
