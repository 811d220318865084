"""Step lists, written by hand, for the cases that need more than axes shared one to one."""

import pytest

import autofuse as af
from autofuse.codegen import lower, lower_to_loops
from autofuse.codegen.loops import Transfer, walk
from autofuse.ir.device import H100
from benchmarks.harness import specs
from benchmarks.suite import BY_NAME
from tests.compiler.running import run
from tests.suite.test_cases import assert_agrees


def bind(s, level, *loops, kernel=0):
    for loop in loops:
        s.bind(loop, level, kernel=kernel)


def qk_norm_rope(s):
    """Sixteen lanes share a head. Each also reads the half of it that the rotation brings over."""
    batch, head, token, dim = s.loops()
    lanes, vector = s.split(dim, 8)
    heads, rows = s.split(head, 8)
    s.reorder(batch, token, heads, rows, lanes, vector)
    bind(s, "grid", batch, token, heads)
    bind(s, "thread", rows, lanes)
    s.vectorize(vector)


def layer_norm_backward(s):
    """A block walks many rows, finishing their sums, and keeps a partial sum for each column."""
    row, column = s.loops()
    lanes, vector = s.split(column, 8)
    walk, part = s.split(row, 32)
    s.reorder(part, lanes, walk, vector)
    s.rfactor(s.reductions()[2:], part, "global")
    s.bind(part, "grid")
    s.bind(lanes, "thread")
    s.vectorize(vector)
    column, _ = s.loops(kernel=1)
    blocks, threads = s.split(column, 64, kernel=1)
    s.bind(blocks, "grid", kernel=1)
    s.bind(threads, "thread", kernel=1)


def group_norm_silu(s):
    """A cluster holds four groups of one image in its registers. A group's ten channels make five vectors."""
    s.merge_reductions(s.reductions()[1])
    image, group, channel, height, width = s.loops()
    pairs, vector = s.split(channel, 2)
    tiles, groups = s.split(group, 4)
    rest, pixels = s.split(s.merge(height, width), 8)
    held, blocks = s.split(rest, 8)
    s.reorder(image, tiles, blocks, pixels, groups, pairs, held, vector)
    bind(s, "grid", image, tiles)
    s.bind(blocks, "cluster")
    bind(s, "thread", pixels, groups, pairs)
    s.unroll(held)
    s.vectorize(vector)
    s.compute_at("x0", pairs)


def log_softmax_odd_rows(s):
    """Each row starts at another alignment, so the vectors cover the aligned window around it."""
    row, column = s.loops()
    rest, vector = s.split(s.align(column, "x0", 8), 8)
    held, threads = s.split(rest, 512)
    s.reorder(threads, held)
    s.bind(row, "grid")
    s.bind(threads, "thread")
    s.unroll(held)
    s.vectorize(vector)
    s.compute_at("x0", threads)


def softmax_short_rows(s):
    """A thread has a row to itself, and the block moves its rows through shared memory as one flat range."""
    row, column = s.loops()
    blocks, threads = s.split(row, 128)
    s.bind(blocks, "grid")
    s.bind(threads, "thread")
    s.unroll(column)
    s.cache("x0", "shared")
    s.cache("y0", "shared")


def nearest_centroid(s):
    """A thread keeps four points in registers while it goes through the centroids, which are in shared memory."""
    point, centroid, feature = s.loops()
    halves, vector = s.split(feature, 4)
    rest, threads = s.split(point, 64)
    blocks, held = s.split(rest, 4)
    s.reorder(blocks, threads, centroid, held, halves, vector)
    s.bind(blocks, "grid")
    s.bind(threads, "thread")
    s.unroll(held)
    s.unroll(halves)
    s.vectorize(vector)
    s.cache("x0", "register", threads)
    s.cache("x1", "shared")


def blur(s):
    """The horizontal pass is computed once for a thread's four rows and their halo."""
    row, column = s.loops()
    strips, rows = s.split(row, 4)
    rest, vector = s.split(column, 4)
    blocks, threads = s.split(rest, 64)
    s.reorder(strips, blocks, threads, rows, vector)
    bind(s, "grid", strips, blocks)
    s.bind(threads, "thread")
    s.unroll(rows)
    s.vectorize(vector)
    s.compute_at("t6", threads)


STEPS = [
    qk_norm_rope,
    layer_norm_backward,
    group_norm_silu,
    log_softmax_odd_rows,
    softmax_short_rows,
    nearest_centroid,
    blur,
]
every_list = pytest.mark.parametrize("steps", STEPS, ids=lambda steps: steps.__name__)


def scheduled(steps, arguments):
    schedule = af.jit(BY_NAME[steps.__name__].array).schedule(*arguments, target=H100)
    steps(schedule)
    return schedule


@every_list
def test_at_full_size_it_is_fused_and_loads_vectors(steps):
    pytest.importorskip("cuda.bindings.nvrtc")
    schedule = scheduled(steps, specs(BY_NAME[steps.__name__]))
    first, *others = lower_to_loops(schedule)
    assert len(others) == (steps is layer_norm_backward)
    assert any(isinstance(part, Transfer) and part.source.name == "x0" for part in walk(first.body))
    assert {usage.local_bytes for usage in schedule.compile().usage.values()} == {0}


@pytest.mark.emulator
@every_list
def test_it_is_correct(steps):
    case = BY_NAME[steps.__name__]
    arguments = case.small_arguments()
    assert_agrees(case, run(scheduled(steps, arguments), *arguments))


@pytest.mark.gpu
@every_list
def test_it_is_correct_on_the_gpu(steps):
    from tests.programs import run_natively

    case = BY_NAME[steps.__name__]
    arguments = case.small_arguments()
    schedule = scheduled(steps, arguments)
    assert_agrees(case, run_natively(lower(schedule), schedule.concrete, arguments, H100))
