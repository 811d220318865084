"""Checking and timing, in this process. Candidates that would take it down are in test_search.py."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import autofuse as af
from autofuse.ir.signature import Layout, Signature
from autofuse.store.records import Status
from autofuse.tuner import TuningError
from autofuse.tuner.builder import Job
from autofuse.tuner.runner import Runner
from benchmarks import unseen
from benchmarks.suite import CASES
from tests.tuner.problems import MISCOUNTS, OVERRUNS, RIGHT, default_build, negative, problem_of, rewritten


class Bench:
    def __init__(self, target):
        self.runner, self.target, self._keys = Runner(target, 1), target, itertools.count()
        self.device = self.runner.describe()[0]
        self.key = None

    def open(self, problem):
        self.runner.close(self.key)
        self.key = next(self._keys)
        return self.runner.open(self.key, Job.of(problem, self.device), problem.values)

    def problem(self, function, *arguments):
        return problem_of(function, *arguments, target=self.target)

    def measure(self, problem, candidate=None):
        """Measures the default schedule of `candidate` as if it were one of `problem`."""
        self.open(problem)
        build = default_build(candidate or problem, self.device)
        assert build.status is Status.OK, build.error
        return self.runner.measure(self.key, build)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def bench(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autofuse.tuner.cpu.MAX_RING_BYTES", 2**20)
        yield Bench(request.param)
    if request.param == "cuda":
        pytest.importorskip("cupy").cuda.Stream.null.use()


@pytest.mark.parametrize("case", [*CASES, *unseen.LARGE], ids=lambda case: case.name)
def test_a_correct_schedule_passes(bench, case):
    specs = [af.spec(spec.shape, spec.dtype, spec.order, spec.between) for spec in case.small_inputs]
    result = bench.measure(bench.problem(case.array, *specs))
    assert (result.status, result.error) == (Status.OK, None)
    assert result.time_us > 0


@pytest.mark.parametrize(
    ("statement", "status", "cause"),
    [
        (MISCOUNTS, Status.WRONG, "1 of 4,096 elements of output 0 are wrong; the first, at offset 1,234"),
        ("if (i) y[i] = -x[i];", Status.WRONG, "is never written"),
        ("y[i] = -x[i] + 0 * x[i + 1];", Status.WRONG, "at offset 4,095"),
        (OVERRUNS, Status.OUT_OF_BOUNDS, "the guard band after output 0"),
        (RIGHT + " y[-1] = 0;", Status.OUT_OF_BOUNDS, "the guard band before output 0"),
        (RIGHT + " x[i] = 0;", Status.OUT_OF_BOUNDS, "input 0"),
        (RIGHT + " scratch[0] = 0;", Status.OUT_OF_BOUNDS, "scratch memory"),
    ],
)
def test_a_bad_candidate_gets_its_cause_and_no_time_and_harms_no_other(bench, statement, status, cause):
    problem = negative(target=bench.target)
    bench.open(problem)
    good = default_build(problem, bench.device)
    bad = rewritten(good, bench.device, statement)
    first, second = bench.runner.playoff(bench.key, [bad, good])
    assert first == bench.runner.measure(bench.key, bad)
    assert (first.status, first.time_us) == (status, None)
    assert cause in first.error
    assert second.status is Status.OK


def normalized(x, correction=0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True, ddof=correction))


def tiny_softmax(x, scale=1.0):
    e = np.exp(x - x.max(-1, keepdims=True))
    return scale * 1e-20 * e / e.sum(-1, keepdims=True)


NEAR_MISSES = {
    "a count that is off by one": (normalized, lambda x: normalized(x, 1), "float32"),
    "a sum without its last element": (lambda x: x.sum(-1), lambda x: x[:, :-1].sum(-1), "float32"),
    "tiny values, slightly off": (lambda x: tiny_softmax(x), lambda x: tiny_softmax(x, 1.001), "float32"),
    "two units in the last place": (lambda x: np.exp(x), lambda x: np.exp(x) * 1.02, "bfloat16"),
    "floor for round": (lambda x: np.rint(x * 9).astype("i1"), lambda x: np.floor(x * 9).astype("i1"), "float32"),
    "the other extremum": (lambda x: (x * x).argmin(-1), lambda x: (x * x).argmax(-1), "float32"),
    "integers off by one": (lambda x: x // 3, lambda x: (x + 1) // 3, "int32"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_nearly_right_function_is_wrong(bench, name):
    *functions, dtype = NEAR_MISSES[name]
    right, wrong = (bench.problem(function, af.spec((8, 1000), dtype)) for function in functions)
    assert bench.measure(right).status is Status.OK
    assert bench.measure(right, wrong).status is Status.WRONG


def update_alternate_rows(x, y):
    x[::2] += y


AWKWARD = {
    "an update in place": (update_alternate_rows, af.spec((6, 33), "float16"), af.spec((3, 33), "float16")),
    "no elements": (lambda x: x + 1, af.spec((0, 5), "float32")),
    "no axes": (lambda x, scale: x * scale, af.spec((), "float64"), 2.5),
    "a logarithm with no range given": (lambda x: np.log(x).sum(-1), af.spec((4, 100), "float32")),
    "indices with no range given": (lambda x, i: x[i], af.spec((7, 3), "float32"), af.spec((50,), "int64")),
    "a root of what may be zero": (lambda x: ((x / 255) ** 2.2).std(), af.spec(2000, "uint8")),
    "a root of a square": (lambda x: np.sqrt(np.square(x / 3 - x / 3)).sum(), af.spec(50, "float32")),
    "a domain above one": (lambda x: np.arccosh(x).sum(), af.spec(50, "float32")),
    "a mask": (lambda x, m: (np.where(m, x, -np.inf), m & (x > 0)), af.spec(99, "float32"), af.spec(99, "bool")),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_arguments(bench, name):
    result = bench.measure(bench.problem(*AWKWARD[name]))
    assert (result.status, result.error) == (Status.OK, None)


@pytest.mark.parametrize("layout", [Layout((5, 8), (-20, 2), 4), Layout((5, 8), (0, 1)), Layout((5, 8), (1, 1), 8)])
def test_any_strides_and_alignment(bench, layout):
    problem = bench.problem(lambda x: x.sum(0) * 2, af.spec((5, 8), "float32"))
    assert bench.measure(replace(problem, signature=Signature((layout,)))).status is Status.OK


def test_inputs_that_check_nothing_are_refused(bench):
    with pytest.raises(TuningError, match=r"a whole result is NaN.*between"):
        bench.open(bench.problem(lambda x: np.sqrt(x - 100), af.spec(64, "float32")))
    with pytest.raises(TuningError, match=r"out of range.*between"):
        bench.open(bench.problem(lambda x, i: x[i + 5], af.spec(7, "float32"), af.spec(64, "int32")))


def test_a_problem_too_large_for_the_device_harms_no_other(bench):
    assert bench.open(negative(2**45, bench.target)) is None
    assert bench.measure(negative(target=bench.target)).status is Status.OK


def test_the_floor_counts_each_byte_once_and_the_unfused_function_runs(bench):
    floor = bench.open(bench.problem(lambda x: (x + x).argmax(0), af.spec((100, 10), "bfloat16")))
    assert floor.moved_bytes == 100 * 10 * 2 + 10 * 8
    assert floor.copy_us > 0
    assert bench.runner.unfused_us(bench.key) > 0
