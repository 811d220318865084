"""Each primitive keeps the values, or refuses and leaves the schedule as it was."""

import itertools
import json
import textwrap

import numpy as np
import pytest

from autofuse import ScheduleError
from autofuse.codegen import loop_nest, lower
from autofuse.ir.partition import partition
from autofuse.ir.schedule import PRIMITIVES, Schedule
from autofuse.runtime.compiler import compile_program
from autofuse.space import propose
from tests.compiler.running import CPU, assert_computes, concrete_for, normal, run, serial, softmax


def imperfect(x):
    centred = x - x.mean(axis=2, keepdims=True)
    return centred, (centred * centred).sum(axis=(0, 2)), x.argmax(axis=0)


@pytest.mark.parametrize("order", list(itertools.permutations("ijk")), ids="".join)
def test_any_order_of_an_imperfect_nest_gives_the_same_values(order):
    x = normal(3, 4, 5)
    schedule = serial(imperfect, x, device=CPU)
    schedule.reorder(*order)
    assert_computes(schedule, imperfect, x)


def test_an_accumulator_grows_along_the_loops_that_move_inside():
    schedule = serial(lambda x: x.sum(axis=1), normal(3, 4), device=CPU)
    schedule.reorder("j", "i")
    assert loop_nest(schedule) == textwrap.dedent(
        """\
        def kernel0():
            for i in serial(3):
                t0_acc[i] = 0.0
            for j in serial(4):
                for i in serial(3):
                    t0_acc[i] = f(t0_acc[i], x0[4*i + j])
            for i in serial(3):
                y0[i] = t0_acc[i]"""
    )


def test_each_uneven_split_is_guarded():
    x = np.arange(12.0)
    schedule = serial(np.sum, x, device=CPU)
    schedule.split(schedule.split("i", 6)[1], 4)
    assert run(schedule, x) == [66]


def test_a_halo_is_computed_once_for_a_tile():
    def smooth(x):
        e = np.exp(x)
        return e[:-2] + e[1:-1] + e[2:]

    x = normal(21)
    schedule = serial(smooth, x, device=CPU)
    tiles, _ = schedule.split("i", 8)
    schedule.compute_at("t0", tiles)
    assert lower(schedule).body.count("af_exp_f32") == 1 and "serial(10)" in loop_nest(schedule)
    assert_computes(schedule, smooth, x)


def test_what_a_loop_does_not_change_is_computed_ahead_of_it():
    schedule = serial(lambda x, y: x - np.log(y)[:, None], normal(3, 4), normal(3))
    body = lower(schedule).body
    assert body.index("af_log_f32") < body.index("for (int j")


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_narrow_rows_at_any_offset_are_loaded_as_vectors(dtype):
    def function(x):
        return x[:, 3:35]

    x = (normal(16, 37) * 50).astype(dtype)
    schedule = serial(function, x)
    schedule.bind("i", "thread")
    schedule.vectorize(schedule.split("j", 16)[1])
    assert "af_realign" in lower(schedule).body
    np.testing.assert_array_equal(*run(schedule, x), function(x))


def test_two_windows_cannot_depend_on_each_other():
    schedule = serial(lambda x, y: x + y, normal(5, 7), np.asfortranarray(normal(5, 7)))
    schedule.align("j", "x0", 4)
    with pytest.raises(ScheduleError, match="an earlier window moves with it"):
        schedule.align("i", "x1", 4)


def every_primitive(s):
    s.separate("y1")
    s.merge_reductions(s.reductions(kernel=1)[1], kernel=1)
    s.store_at("t9", "global")
    s.bind(s.merge(*s.loops()), "grid")
    at = {"kernel": 2}
    rest, vector = s.split(s.align("j", "x0", 4, **at), 4, **at)
    held, threads = s.split(rest, 32, **at)
    s.reorder(threads, held, **at)
    s.reverse("i", **at)
    s.bind("i", "grid", **at)
    s.bind(threads, "thread", **at)
    s.unroll(held, **at)
    s.vectorize(vector, **at)
    s.rfactor(s.reductions(**at), vector, **at)
    s.cache("x0", "register", threads, **at)
    s.compute_at("t2", held, **at)
    s.prefetch("x0", "i", 2, **at)
    s.stream("y0", **at)
    s.occupy(2, **at)


def two_results(x):
    return softmax(x), np.tanh(x * 2) + 1


@pytest.mark.emulator
def test_every_primitive_survives_json_and_python():
    x = normal(5, 301)
    schedule = serial(two_results, x)
    every_primitive(schedule)
    assert {step.primitive for step in schedule.steps} == set(PRIMITIVES)
    assert_computes(schedule, two_results, x)

    replayed = Schedule.from_json(schedule.concrete, schedule.device, json.loads(json.dumps(schedule.to_json())))
    pasted = Schedule(schedule.concrete, schedule.device)
    exec(str(schedule), {"s": pasted})
    assert lower(replayed).body == lower(pasted).body == lower(schedule).body


REFUSALS = [
    ("s.split('z', 2)", "no loop 'z'. The loops are"),
    ("s.split('i', 0)", "Use a positive integer"),
    ("s.split('i', 2, kernel=1)", "no kernel 1"),
    ("s.unroll('i'); s.split('i', 2)", "Do that step earlier"),
    ("s.merge('i', 'i')", "Name two loops"),
    ("s.merge('i', 'j')", "reduces one of them and not the other"),
    ("s.reorder('i', 'i')", "Name each loop once"),
    ("s.split('j', 4); s.vectorize('j_i'); s.reorder('j_i', 'i')", "Reorder before vectorizing"),
    ("s.split('j', 4); s.vectorize('j_i'); s.reverse('j_i')", "lanes ascend"),
    ("s.align('i', 'x0', 4)", "contiguous along it"),
    ("s.bind('j', 'grid')", "blocks cannot wait for each other. First rfactor"),
    ("s.bind('j', 'thread')", "Split off a smaller loop"),
    ("s.bind('j', 'warp')", "Use one of"),
    ("s.unroll('j')", "Split it first"),
    ("s.vectorize('j')", "Split off at most"),
    ("s.vectorize('i')", "no tensor is proved contiguous"),
    ("s.compute_at('t0', 'j')", "complete only after the loop j"),
    ("s.compute_at('nothing', 'i')", "no tensor 'nothing'"),
    ("s.store_at('x0', 'global')", "Use cache"),
    ("s.store_at('t0', 'shared')", "stays with its threads"),
    ("s.unroll('i'); s.store_at('t0', 'global')", "before its other steps"),
    ("s.separate('y7')", "results are"),
    ("s.cache('t3', 'shared')", "Use compute_at"),
    ("s.stream('t3')", "Use compute_at"),
    ("s.prefetch('x0', 'i', 0)", "positive integer"),
    ("s.prefetch('x0', 'i', 1); s.split('i', 2)", "before prefetch"),
    ("s.split('j', 4); s.prefetch('x0', 'j_i', 1); s.vectorize('j_i')", "before prefetch"),
    ("s.rfactor('t0', 'i')", "It reduces"),
    ("s.rfactor('t3', 'j')", "not a reduction"),
    ("s.rfactor(s.reductions(), 'j', 'global')", "another partial needs it"),
    ("s.rfactor('t0', 'j'); s.split('j', 2)", "before rfactor"),
    ("s.merge_reductions('t0')", "no law merges"),
    ("s.occupy(0)", "1 to 32"),
]


@pytest.mark.parametrize(("steps", "reason"), REFUSALS, ids=[steps for steps, _ in REFUSALS])
def test_a_refusal_says_why_and_changes_nothing(steps, reason):
    s = serial(softmax, normal(8, 2048))
    *legal, illegal = steps.split("; ")
    exec("\n".join(legal), {"s": s})
    before = list(s.kernels), list(s.steps)
    with pytest.raises(ScheduleError, match=reason):
        exec(illegal, {"s": s})
    assert (s.kernels, s.steps) == before


@pytest.mark.parametrize("step", ["s.bind('i', 'thread')", "s.cache('x0', 'shared')", "s.occupy(2)"])
def test_a_cpu_refuses_what_only_a_gpu_has(step):
    with pytest.raises(ScheduleError, match=r"CPU|GPU"):
        exec(step, {"s": serial(softmax, normal(8, 16), device=CPU)})


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"format": 2, "steps": []},
        {"format": 1, "steps": [["to_json", [], 0]]},
        {"format": 1, "steps": [["split", [], 0]]},
    ],
)
def test_stored_steps_can_name_nothing_but_primitives(data):
    schedule = serial(softmax, normal(8, 16))
    with pytest.raises(ScheduleError):
        Schedule.from_json(schedule.concrete, schedule.device, data)


def test_an_index_past_the_end_of_a_split_is_no_fault():
    def function(x, rows):
        return np.take_along_axis(x, rows - 1, axis=0)[1:-1, 4:] + 1

    arguments = normal(5, 5), np.full((21, 5), 5)
    schedule = serial(function, *arguments, device=CPU)
    schedule.split("i", 4)
    schedule.compute_at("x1", None)
    assert_computes(schedule, function, *arguments)


def test_a_gather_in_the_last_partial_tile():
    def function(x, columns):
        return np.take(x, columns, axis=1)

    arguments = np.asfortranarray(normal(70, 37)), np.arange(74) // 2
    concrete = concrete_for(function, *arguments, unlike=(normal(67, 128), np.arange(256)))
    assert_computes(propose(concrete, CPU).schedule, function, *arguments)


def test_producers_run_first_in_whatever_order_a_cut_lists_them():
    schedule = serial(softmax, normal(4, 8))
    schedule.store_at(["t0", "t4"], "global")
    writes = [write for kernel in schedule.kernels for write in kernel.writes]
    assert partition(writes[::-1], {}) == [[write] for write in writes]


def test_one_thread_stages_a_large_tile_in_a_loop():
    schedule = serial(np.sum, normal(32, 512))
    schedule.cache("x0", "shared")
    assert "for lap in serial(128):" in loop_nest(schedule) and "for turn in unrolled(32):" in loop_nest(schedule)


def test_nvrtc_survives_a_few_threads_in_long_loops():
    """NVRTC 13.0 crashes on this kernel if it is told the range of the thread number."""
    pytest.importorskip("cuda.bindings.nvrtc")
    schedule = serial(lambda x: np.pad(x, [(4, 0), (4, 0)]), np.zeros((6, 2049), bool)[:, :-1])
    schedule.cache("y0", "shared")
    schedule.compute_at("t2", "i")
    schedule.store_at("t2", "shared")
    rest, threads = schedule.split("i", 5)
    schedule.bind(threads, "thread")
    schedule.bind(schedule.split(rest, 3)[1], "thread")
    assert compile_program(lower(schedule), schedule.device, cache=False).usage["kernel0"].registers
