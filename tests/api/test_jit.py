"""What users hold: a jitted function, specs and Dims."""

import copy
import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest

import autofuse as af
from autofuse.runtime.errors import ArgumentError
from tests.runtime.functions import assert_close, axpy, normal, softmax


@af.jit
def doubled(x, times=2):
    """Twice x."""
    return x * times


def shapes(workload):
    return [[layout.shape for layout in problem.signature.layouts] for problem in workload.problems("cpu")]


def test_it_looks_pickles_and_copies_like_a_function():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert str(inspect.signature(doubled)) == "(x, times=2)"
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is af.jit(doubled) is doubled
    x = normal(2, 3)
    assert_close(pickle.loads(pickle.dumps(af.jit(softmax)))(x), softmax(x))


def test_positional_keyword_and_nested_arguments_do_not_mix_up():
    function, x, y = af.jit(lambda x, y: np.stack(x) - y), normal(2, 3), normal(2, 3, seed=1)
    calls = [((x, y), {}), ((), {"y": y, "x": x}), ((), {"x": x, "y": y}), ((list(x), y), {}), ((tuple(x),), {"y": y})]
    for args, kwargs in (call for call in calls * 2 for _ in range(3)):
        assert_close(function(*args, **kwargs), x - y)


def test_a_function_may_have_its_own_target_argument():
    loss, x = af.jit(lambda x, target: ((x - target) ** 2).mean()), normal(4)
    assert loss(x, target=x) == 0
    assert loss.lookup(x, target=x).origin == "default"


@pytest.mark.parametrize("spelling", ["bf16", "BF16", "bfloat16", "torch.bfloat16", ml_dtypes.bfloat16])
def test_spellings_of_a_dtype(spelling):
    assert af.spec(4, spelling) == af.spec((4,), np.dtype(ml_dtypes.bfloat16))


def test_pytorch_dtypes_and_sizes():
    torch = pytest.importorskip("torch")
    assert af.spec(torch.Size([2, 3]), torch.half) == af.spec([2, 3], np.float16) == af.spec((2, 3), "fp16")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: af.spec((2, -1), "f32"), "whole number"),
        (lambda: af.spec((2, 1.5), "f32"), "whole number"),
        (lambda: af.spec(2, "complex64"), "not a supported dtype"),
        (lambda: af.spec(2, None), "not a supported dtype"),
        (lambda: af.spec((2, 3), "f32", order=(0, 0)), "each of the axes"),
        (lambda: af.spec(2, "f32", between=(1, 0)), "two finite numbers"),
        (lambda: af.Dim("n", sizes=[]), "no sizes"),
        (lambda: af.workload(softmax), "needs arguments"),
        (lambda: af.jit(3), "takes a function"),
        (lambda: doubled.lookup(af.spec(af.Dim("n", [1, 2]), "f32"), target="cpu"), "Give one size"),
        (lambda: doubled.tune(), "Nothing to tune"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ArgumentError, match=message):
        mistake()


def test_workloads_stack_and_dims_combine():
    rows, columns = af.Dim("rows", sizes=[1, 4]), af.Dim("columns", sizes=[8, 16])
    function = af.workload(af.spec((rows, columns), "f32"), af.spec(columns, "f32"))(
        af.workload(normal(5), y=normal(5), a=0.5)(axpy)
    )
    first, second = function.workloads
    assert shapes(first) == [[(m, n), (n,)] for m in (1, 4) for n in (8, 16)]
    assert shapes(second) == [[(5,), (5,)]]
    assert second.problems("cpu")[0].values == (None, None, 0.5)


def test_a_spec_and_its_real_array_are_one_problem():
    function, x = af.jit(softmax), normal(2, 5, 6, 8).transpose(0, 3, 1, 2)
    [real], [described] = (function.problems((a,), {}, "cpu") for a in (x, af.spec(x.shape, "f32", (0, 2, 3, 1))))
    assert (real.graph.key, real.signature) == (described.graph.key, described.signature)


def test_tuning_imitates_the_range_of_real_indices():
    [problem] = af.jit(lambda x, rows: x[rows]).problems((normal(9), np.array([2, 7, 3])), {}, "cpu")
    assert problem.values == (None, (2, 8))
