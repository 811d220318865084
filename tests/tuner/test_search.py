"""Whole searches on a private Ray, with candidates and workers that fail."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest

import autofuse as af
from autofuse.runtime.devices import cpu_device
from autofuse.store.catalog import Catalog
from autofuse.store.records import Best, Status
from autofuse.store.store import Store
from autofuse.tuner import Settings, builder, tune, tune_model
from autofuse.tuner.builder import Build
from autofuse.tuner.history import VERSION
from autofuse.tuner.problem import State
from autofuse.tuner.runner import Runner
from autofuse.tuner.session import Session
from autofuse.tuner.strategy import Candidate, Strategy
from tests.tuner.problems import CRASHES, HANGS, MISCOUNTS, OVERRUNS, RIGHT, negative, rewritten, softmax

pytestmark = pytest.mark.usefixtures("own_ray")
# NVRTC removes an empty loop, even one with a volatile counter.
SLOW = RIGHT + " for (int spin = 0; spin < 32; ++spin) { ((volatile float*)y)[i] *= -1; }"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


def scripted_build(job, choices, steps=None, seen=frozenset()):
    """The choice "code" is the candidate's source, or a way for its worker to fail."""
    code = choices.get("code", SLOW)
    if code == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if code == "fail":
        return Build(Status.COMPILE_ERROR, "no such luck", choices=choices)
    return replace(rewritten(builder.build(job, {}), job.device, code), knobs={}, choices=choices)


def run_script(settings, codes, build=scripted_build, runner=Runner):
    """Tries the default, which is slow, and then exactly `codes`."""
    starts = [Candidate("seed", {"code": code}) for code in codes]
    session = Session(settings, runner=runner, strategy=lambda _, seed: Strategy(starts, seed), build=build)
    [outcome] = session.tune([negative(target=settings.target)])
    return outcome


def trials_of(outcome):
    return Store(None).trials(outcome.problem.on(outcome.device), VERSION)


def best_of(outcome):
    return Store(None).best(outcome.problem.on(outcome.device))


def test_failures_are_recorded_with_their_causes_and_the_search_goes_on(target, capfd):
    expected = {
        CRASHES: Status.CRASHED,
        "die": Status.LOST,
        HANGS: Status.TIMEOUT,
        OVERRUNS: Status.OUT_OF_BOUNDS,
        "fail": Status.COMPILE_ERROR,
        MISCOUNTS: Status.WRONG,
        RIGHT: Status.OK,
    }
    outcome = run_script(Settings(target=target, trials=20, timeout=3, stop_at_copy=False), expected)
    trials = {trial.choices["code"]: trial for trial in trials_of(outcome) if trial.choices}
    assert {code: trial.status for code, trial in trials.items()} == expected
    assert all(trial.error for code, trial in trials.items() if code != RIGHT)
    assert best_of(outcome).choices == outcome.choices == {"code": RIGHT}
    assert outcome.best_us < outcome.default_us
    assert len(outcome.faults) == 5
    assert "bug in autofuse" in outcome.fault_report
    assert capfd.readouterr().out == ""


class Ruinable(Runner):
    """Like a CUDA context, it raises an error at a fault and is of no use afterwards."""

    is_ruined = False

    def measure(self, key, build, best_us):
        self.is_ruined |= build.digest == CRASHES
        if self.is_ruined:
            raise RuntimeError("an illegal memory access was encountered")
        return super().measure(key, build, best_us)


def test_an_actor_that_raises_is_replaced():
    outcome = run_script(Settings(target="cpu", trials=5), [CRASHES, RIGHT], runner=Ruinable)
    [fault] = outcome.faults
    assert (fault.status, fault.error) == (Status.CRASHED, "RuntimeError: an illegal memory access was encountered")
    assert outcome.choices == {"code": RIGHT}


def test_a_hang_that_outlasts_the_budget_is_recorded_too(monkeypatch):
    monkeypatch.setattr("autofuse.tuner.search.Search._check_limits", ends_at_the_hang)
    outcome = run_script(Settings(target="cpu", timeout=3), [HANGS])
    assert [trial.status for trial in outcome.faults] == [Status.TIMEOUT]


def ends_at_the_hang(search):
    """As if the budget ran out just as the one challenger reached the device."""
    if HANGS in search._seen:
        search._state = State.BUDGET
    return search._state


def wrong_build(job, choices, steps=None, seen=frozenset()):
    return scripted_build(job, {"code": MISCOUNTS})


def test_nothing_is_stored_if_nothing_is_right():
    outcome = run_script(Settings(target="cpu", trials=5), [], wrong_build)
    assert outcome.state is State.FAILED
    assert "No candidate works" in outcome.error
    assert best_of(outcome) is None


def stored_is(code):
    return lambda job, choices, steps=None, seen=None: replace(
        scripted_build(job, {"code": code} if steps else choices), steps=steps or [choices.get("code")]
    )


@pytest.mark.parametrize(
    ("stored", "claimed_us", "challenger", "winner"),
    [(RIGHT, 1e6, SLOW + ";", ["stored"]), (SLOW + ";", 0.001, RIGHT, [RIGHT]), (MISCOUNTS, 0.001, RIGHT, [RIGHT])],
    ids=["faster", "slower", "wrong"],
)
def test_the_stored_schedule_is_judged_side_by_side_and_not_by_its_record(stored, claimed_us, challenger, winner):
    record = negative().on(cpu_device())
    Store(None).offer(record, Best(["stored"], VERSION, None, claimed_us))
    best = best_of(run_script(Settings(target="cpu", trials=5), [challenger], stored_is(stored)))
    assert best.steps == winner
    assert best.time_us != claimed_us


def test_a_search_skips_resumes_and_starts_from_its_neighbour(target):
    settings, problem = Settings(target=target, trials=3, stop_at_copy=False), softmax(target=target)
    [first] = tune([problem], settings)
    assert (first.state, first.trials, first.faults) == (State.TRIALS, 3, ())
    assert first.best_us == best_of(first).time_us <= first.default_us
    assert tune([problem], settings)[0].state is State.SKIPPED

    [more] = tune([problem], replace(settings, trials=6))
    assert len({trial.digest for trial in trials_of(more) if trial.time_us}) == 6

    fastest = min((t for t in trials_of(more) if t.time_us and t.phase == "seed"), key=lambda trial: trial.time_us)
    Store(None).offer(problem.on(more.device), Best(fastest.steps, VERSION, fastest.choices), replace=True)
    [neighbour] = tune([softmax(rows=128, target=target)], replace(settings, trials=2))
    assert "nearest" in {trial.phase for trial in trials_of(neighbour)}


def test_a_problem_that_does_not_fit_gets_a_clear_message_and_stops_no_other(target):
    huge, small = tune([negative(2**45, target), negative(target=target)], Settings(target=target, trials=1))
    assert "ran out of memory" in huge.error
    assert small.best_us


def test_tuning_from_python_leaves_the_arrays_unchanged():
    @af.jit
    def step(x, gradient):
        x -= 0.5 * gradient

    x, gradient = np.ones((8, 64), np.float32), np.ones((8, 64), np.float32)
    step.tune(x, gradient, trials=2)
    assert (x == 1).all()
    assert (gradient == 1).all()
    assert step.lookup(x, gradient).origin == "exact"


def test_a_model_is_recorded_with_every_fusion_and_searched_where_its_time_goes(target):
    fusions = [(negative(target=target), 1), (softmax(target=target), 5000), (softmax(target=target), 1)]
    main, minor = tune_model("net", fusions, Settings(target=target, budget=1))
    assert (main.problem.name, main.calls, minor.state) == ("softmax", 5001, State.TIMED)
    assert [search.budget_s for search in Store(None).searches(main.problem.on(main.device))] == [0, 1]
    [model] = Catalog(None).models()
    assert sorted(calls for result, calls in Catalog(None).model(model.id)[1] if result.time_us) == [1, 5001]


def test_postgresql_behaves_like_sqlite(postgres_url):
    settings = Settings(postgres_url, "cpu", trials=2)
    [outcome] = tune([softmax()], settings)
    [again] = tune([softmax()], settings)
    assert (outcome.state, again.state, again.best_us) == (State.TRIALS, State.SKIPPED, outcome.best_us)
    assert len(Store(postgres_url).trials(outcome.problem.on(outcome.device), VERSION)) >= 2
