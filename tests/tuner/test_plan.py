"""What is left to do, given what the database holds, and how a model's budget is divided."""

import pytest

from autofuse.ir.device import H100
from autofuse.store.records import Best, Status, Trial
from autofuse.store.store import Store
from autofuse.tuner import Model, Settings, TuningError
from autofuse.tuner.history import VERSION, History
from autofuse.tuner.plan import Plan, divide
from autofuse.tuner.problem import Outcome, State
from autofuse.tuner.sharing import SharedClock
from tests.tuner.problems import negative


def record(store, problem, settings, state, seconds, trials=1, version=VERSION, times=(10.0, 10.0, 5.0)):
    search = store.begin_search(problem.on(H100), version, budget_s=settings.seconds, trial_limit=settings.trials)
    store.add_trials(search, [Trial({"n": n}, Status.OK, 10.0) for n in range(trials)], seconds, state)
    store.offer(problem.on(H100), Best([], version, {}, *times))


@pytest.mark.parametrize(
    ("before", "state", "seconds", "asked", "left"),
    [
        (Settings(), State.BUDGET, 8.2, Settings(), None),
        (Settings(), State.COPY_SPEED, 1, Settings(), None),
        (Settings(), State.BUDGET, 8.2, Settings(budget=2), None),
        (Settings(), State.BUDGET, 8.2, Settings(trials=20), None),
        (Settings(trials=20), State.TRIALS, 3, Settings(trials=20), None),
        (Settings(), State.BUDGET, 8, Settings(budget=20), (12, float("inf"))),
        (Settings(), State.BUDGET, 8, Settings(trials=50), (float("inf"), 30)),
        (Settings(), State.BUDGET, 8, Settings(again=True), (8, float("inf"))),
        (Settings(), State.INTERRUPTED, 3, Settings(), (5, float("inf"))),
        (Settings(), None, 3, Settings(), (5, float("inf"))),
    ],
)
def test_a_shape_is_skipped_unless_more_is_asked(before, state, seconds, asked, left):
    store, problem = Store(None), negative()
    record(store, problem, before, state, seconds, trials=20)
    history = History.read(store, problem, H100)
    assert (None if history.skipped(problem, H100, asked) else history.allowance(asked)) == left


def test_times_of_another_compiler_version_are_tuned_again():
    store, problem = Store(None), negative()
    record(store, problem, Settings(), State.BUDGET, 8, version="older")
    assert len(Plan(store, Settings(), [H100], [problem]).next_round()) == 1
    assert History.read(store, problem, H100).allowance(Settings())[0] == 8


def test_the_default_budget_depends_on_the_target_and_a_trial_limit_lifts_it():
    assert [Settings(target=target).seconds for target in ("cuda", "cpu")] == [4, 8]
    assert Settings(target="cuda", trials=5).seconds is None


def test_equal_problems_are_tuned_once():
    plan = Plan(Store(None), Settings(), [H100, H100], [negative(), negative(), negative(64)])
    assert len(plan.next_round()) == 2


def test_shares_grow_with_the_saving_and_none_is_too_short_to_use():
    assert divide(30, [400, 0.01, 100]) == pytest.approx([20, 0, 10])
    assert divide(0.1, [1, 4]) == pytest.approx([0, 0.1])
    assert divide(5, []) == []


def test_a_models_budget_goes_where_its_time_could_be_saved_and_is_spent_once():
    store, settings = Store(None), Settings(budget=10)
    slow, frequent, at_floor, tiny = (negative(count) for count in (64, 128, 256, 512))
    times = {slow: (400.0, 100.0), frequent: (20.0, 5.0), at_floor: (500.0, 500.0), tiny: (2.0, 2.0)}
    model = Model("net", [(slow, 1), (frequent, 30), (at_floor, 1), (tiny, 1), (frequent, 50)])
    plan, rounds = Plan(store, settings, [H100], [], [model]), []
    while tasks := plan.next_round():
        rounds.append({task.problem: task.settings.seconds for task in tasks})
        for task in tasks:
            default_us, copy_us = times[task.problem]
            measured = default_us, default_us, copy_us
            record(store, task.problem, task.settings, State.BUDGET, task.settings.seconds, times=measured)
            task.finish(Outcome(task.problem, H100, State.BUDGET, *measured))
    survey, shares = rounds
    assert survey == dict.fromkeys(times, 0)
    assert list(shares) == [frequent, slow, at_floor]
    assert sum(shares.values()) == pytest.approx(10)
    assert shares[frequent] == pytest.approx(2 * shares[slow])
    listed = [(outcome.problem, outcome.calls, outcome.state is State.TIMED) for outcome in plan.outcomes()]
    assert listed == [(frequent, 80, False), (at_floor, 1, False), (slow, 1, False), (tiny, 1, True)]
    assert not Plan(store, settings, [H100], [], [model]).next_round()
    assert Plan(store, Settings(budget=40), [H100], [], [model]).next_round()


def test_searches_that_share_a_device_share_its_time():
    now = [0.0]
    clock = SharedClock(lambda: now[0])
    with clock.shared() as first:
        now[0] += 1
        with clock.shared() as second:
            now[0] += 4
            with clock.paused():
                now[0] += 100
            assert (first(), second()) == (3, 2)


@pytest.mark.parametrize("bad", [{"budget": -1}, {"budget": float("nan")}, {"trials": 0}, {"target": "tpu"}])
def test_senseless_settings_are_refused(bad):
    with pytest.raises(TuningError):
        Settings(**bad)
