"""What follows from the facts about extents, and what no longer follows without them."""

import numpy as np
import pytest

from autofuse import ScheduleError
from autofuse.codegen import loop_nest, lower
from autofuse.ir.extents import Size, at_most, ceil_div, divides, floor_div, mod
from autofuse.space import propose
from tests.compiler.running import CPU, assert_computes, concrete_for, normal, serial
from tests.programs import signature_of


def scaled_by_rows(x, scale):
    return x * scale[:, None]


def with_symbolic_rows_like(length):
    arguments = normal(6, length), normal(6)
    schedule = serial(scaled_by_rows, *arguments, unlike=(normal(6, 8), normal(6)))
    _, vector = schedule.split(schedule.loops()[1], 4)
    return schedule, vector


@pytest.mark.emulator
def test_a_width_is_proved_for_every_length_that_it_divides():
    schedule, vector = with_symbolic_rows_like(1000)
    [size] = schedule.concrete.sizes
    assert schedule.concrete.arrays[0].shape == (6, 4 * size)
    schedule.vectorize(vector)
    assert "af_load<16>" in lower(schedule).body
    assert_computes(schedule, scaled_by_rows, normal(6, 804), normal(6))


def test_without_the_divisibility_fact_the_width_is_refused():
    schedule, vector = with_symbolic_rows_like(1001)
    with pytest.raises(ScheduleError, match=r"not proved that 4 divides n1\*i \+ 4\*j_o, the offset into"):
        schedule.vectorize(vector)


def test_every_fact_of_the_proof_is_a_guard():
    concrete = with_symbolic_rows_like(1000)[0].concrete

    def accepts(x):
        return concrete.accepts(signature_of([x, normal(6)]))

    assert accepts(normal(6, 804))
    assert not accepts(normal(6, 802))
    assert not accepts(normal(6, 805)[:, :804])
    assert not accepts(normal(6 * 804 + 1)[1:].reshape(6, 804))
    assert not accepts(normal(6, 4000))


def test_a_misaligned_array_is_named():
    x = normal(65)[1:]
    schedule = serial(lambda x: x.sum(), x)
    _, vector = schedule.split("i", 4)
    with pytest.raises(ScheduleError, match="x0 is aligned to 4 bytes only"):
        schedule.vectorize(vector)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.where(abs(a.shape[0]) == a.shape[0], a, b) * 2,
        lambda a, b: a[: max(a.shape[0], 0)] * 2,
        lambda a, b: np.where(np.arange(a.shape[0]) < a.shape[0], a, b) * 2,
    ],
)
def test_what_the_axioms_decide_leaves_no_code(function):
    def body(function):
        return lower(serial(function, normal(100), normal(100), unlike=(normal(7), normal(7)))).body

    assert "x1[" not in body(function) and "if " not in body(function)
    assert "?" not in body(function) and "af_where" not in body(function)


@pytest.mark.parametrize(("length", "is_guarded"), [(100, False), (101, True)])
def test_only_an_uneven_split_has_a_guard(length, is_guarded):
    schedule = serial(np.negative, normal(length), unlike=[normal(7)])
    schedule.split("i", 4)
    assert ("if " in loop_nest(schedule)) == is_guarded


def test_the_prover_knows_floor_division():
    n = Size("n")
    assert at_most(n, 4 * ceil_div(n, 4))
    assert not at_most(4 * ceil_div(n, 4), n)
    assert (4 * floor_div(n, 4) + mod(n, 4)).expand() == n
    assert divides(4, 8 * n) and not divides(4, 8 * n + 2) and not divides(4, n)
    assert floor_div(0, n - 2) == 0


def test_a_channels_last_kernel_is_one_vectorized_loop():
    x = normal(4, 16, 16, 24).transpose(0, 3, 1, 2)
    for device in (CPU, serial(np.exp, x).device):
        schedule = propose(concrete_for(np.exp, x), device).schedule
        program = lower(schedule)
        assert [step.primitive for step in schedule.steps].count("merge") == 3
        assert "vector(" in loop_nest(schedule) and not {"%", "/"} & set(loop_nest(schedule))
        assert program.bind(schedule.concrete.signature).outputs[0].strides == (6144, 1, 384, 24)
