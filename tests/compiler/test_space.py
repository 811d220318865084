"""The rules give a schedule for any graph, from its structure alone."""

import re
from pathlib import Path

import numpy as np
import pytest

import autofuse as af
from autofuse.codegen import lower
from autofuse.ir.device import H100
from autofuse.space import propose, seeds
from benchmarks import unseen
from benchmarks.harness import specs
from benchmarks.suite import BY_NAME, CASES
from tests.compiler.running import CPU, assert_computes, concrete_for, normal, serial, softmax

both_targets = pytest.mark.parametrize(
    "device", [CPU, pytest.param(H100, marks=pytest.mark.emulator)], ids=["cpu", "cuda"]
)


def at_full_size(case):
    return af.jit(case.array).schedule(*specs(case), target=H100).concrete


def test_no_rule_or_pass_names_a_workload():
    names = re.compile(r"softmax|(layer|batch|group|rms)_?norm|gelu|rope\b|entropy|centroid|blur", re.IGNORECASE)
    root = Path(af.__file__).parent
    sources = [
        path for folder in ("space", "codegen") for path in (root / folder).rglob("*.*") if path.suffix != ".pyc"
    ]
    assert sources and not [path for path in sources if names.search(path.read_text())]


@pytest.mark.parametrize("case", CASES[::4], ids=lambda case: case.name)
def test_the_values_that_the_knobs_took_give_the_same_schedule(case):
    concrete = at_full_size(case)
    default = propose(concrete, H100)
    again = propose(concrete, H100, {name: knob.value for name, knob in default.knobs.items()})
    assert again.schedule.steps == default.schedule.steps
    assert all(choices.keys() <= default.knobs.keys() for choices in seeds(concrete, H100))


def test_a_choice_that_does_not_fit_takes_its_default():
    concrete = concrete_for(softmax, normal(64, 512))
    assert propose(concrete, H100, {"y0.slots": 7, "gone": 1}).schedule.steps == propose(concrete, H100).schedule.steps


def test_a_row_is_held_on_the_chip_or_read_twice_by_choice():
    concrete = at_full_size(BY_NAME["softmax_long_rows"])
    held = propose(concrete, H100).schedule
    streamed = propose(concrete, H100, {"y0.cluster": 1}).schedule
    assert [lower(schedule).body.count("af_load<16>") for schedule in (held, streamed)] == [1, 3]


def test_sums_along_rows_and_across_them_take_one_pass():
    [case] = [case for case in unseen.LARGE if case.name == "group_norm_backward"]
    kernels = propose(at_full_size(case), H100).schedule.kernels
    assert ["x0" in kernel.tensors for kernel in kernels] == [True, False]


def mean_loss(x):
    return np.log(softmax(x))[:, 0].mean()


def norm_of_normalized_rows(x):
    return np.abs(x / np.sqrt((x * x).sum(axis=1, keepdims=True))).sum(), (x * x).sum()


def nested_sums(x):
    return x.sum(axis=2), x.sum(axis=(1, 2))


@both_targets
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (mean_loss, (40, 100)),
        (norm_of_normalized_rows, (24, 100)),
        (nested_sums, (6, 5, 70)),
        (lambda x: x.prod(axis=1, keepdims=True).max(axis=0), (64, 1)),
    ],
)
def test_reductions_that_do_not_share_their_axes(function, shape, device):
    x = normal(*shape)
    assert_computes(propose(concrete_for(function, x), device).schedule, function, x)


@both_targets
def test_a_long_computation_is_cut_into_segments(device):
    def long(x):
        for _ in range(200):
            x = np.tanh(x) * 0.5 + 0.25
        return x

    x = normal(64)
    schedule = propose(concrete_for(long, x), device).schedule
    assert len(schedule.kernels) == 3
    assert_computes(schedule, long, x)


def turned(x, angle):
    return x * np.cos(angle) + x[..., ::-1] * np.sin(angle)


@both_targets
@pytest.mark.parametrize("tabulate", [False, True])
def test_a_broadcast_formula_is_computed_ahead_by_choice(device, tabulate):
    arguments = normal(20, 6, 16), normal(6, 16)
    schedule = propose(concrete_for(turned, *arguments), device, {"y0.tabulate": tabulate}).schedule
    assert len(schedule.kernels) == 1 + tabulate
    assert_computes(schedule, turned, *arguments)


@pytest.mark.parametrize(
    ("shape", "angles", "kernels"),
    [((128, 1024, 64), (1024, 64), 2), ((128, 1024, 64), (1024, 1), 1), ((16, 8, 64), (8, 64), 1)],
    ids=["along the fastest axis", "shared by a vector", "small"],
)
def test_a_table_is_the_default_where_it_pays(shape, angles, kernels):
    concrete = af.jit(turned).schedule(af.spec(shape, "float32"), af.spec(angles, "float32"), target=H100).concrete
    assert len(propose(concrete, H100).schedule.kernels) == kernels


def test_conditions_that_imply_each_other_are_still_tested():
    def function(x):
        return np.gradient(x, axis=1)

    x = np.asfortranarray(normal(5, 3))
    assert_computes(propose(concrete_for(function, x, unlike=[normal(4, 6)]), CPU).schedule, function, x)


@both_targets
def test_part_of_a_long_column_sum(device):
    def function(x):
        return x.sum(axis=0)[:-1], x[0, 0].var()

    x = normal(20_000, 11) / 100
    assert_computes(propose(concrete_for(function, x), device).schedule, function, x)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_signed_sums_of_a_few_columns(dtype):
    def function(y):
        return y[-1] - y.sum(axis=0, dtype=dtype) + y[0, 0]

    y = np.arange(18, dtype=dtype).reshape(6, 3)
    assert_computes(propose(concrete_for(function, y, unlike=[y[:3]]), CPU).schedule, function, y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [2, 3, 6, 8])
def test_a_sum_of_short_rows_read_out_of_order(dtype, length):
    def function(x):
        return x - x[:, ::-1].sum(), x - np.roll(x, 1, -1).mean()

    x = normal(24, length, dtype=dtype)
    assert_computes(propose(concrete_for(function, x), CPU).schedule, function, x)
    assert_computes(serial(function, x, device=CPU), function, x)


def test_conditional_loads_in_short_unrolled_rows():
    def function(top, column, x):
        e = np.exp(np.concatenate([x, np.concatenate([top, column])], axis=1))
        return e / e.sum(axis=1, keepdims=True)

    arguments = normal(1, 1), np.broadcast_to(normal(1, 1, seed=1), (3, 1)), np.asfortranarray(normal(4, 7))
    assert_computes(propose(concrete_for(function, *arguments), CPU).schedule, function, *arguments)
