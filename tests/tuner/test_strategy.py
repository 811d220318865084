"""The strategy on a made-up space, whose best point is known."""

import math
import random
import statistics

import pytest

from autofuse.store.records import Status
from autofuse.tuner.strategy import Candidate, RandomStrategy, Strategy

POWERS = (1, 2, 4, 8, 16, 32)
KNOBS = {"a": POWERS, "b": POWERS, "c": POWERS, "d": POWERS, "way": ("plain", "staged", "split"), "flag": (False, True)}
DEFAULTS = {"a": 4, "b": 4, "c": 4, "d": 4, "way": "plain", "flag": False}


def evaluate(choices, knobs=KNOBS):
    """`a` and `b` pay off only together, and `extra` exists only for one way. The best time is 100."""
    taken = {name: choices.get(name, DEFAULTS[name]) for name in knobs}
    if taken.get("way") == "staged":
        knobs, taken = knobs | {"extra": POWERS}, taken | {"extra": choices.get("extra", 1)}
    a, b, c, d, extra = (math.log2(taken.get(name, 1)) for name in ("a", "b", "c", "d", "extra"))
    if a + c > 8:
        return knobs, taken, Status.ILLEGAL, None
    loss = 3 * abs(a + b - 4) + abs(a - 4) + abs(c - 1) + abs(d - 5) + abs(extra - 2) + taken["flag"]
    return knobs, taken, Status.OK, 100 + 5 * loss + 5 * (taken.get("way") != "staged")


def search(kind, trials, seed, knobs=KNOBS):
    strategy, asked, times = kind([Candidate("default", {})], seed), [], []
    while len(asked) < trials and (candidate := strategy.ask(len(asked) / trials)):
        result = evaluate(candidate.choices, knobs)
        strategy.tell(candidate, *result)
        asked.append(candidate)
        times.append(result[-1] or math.inf)
    return asked, min(times)


def test_it_beats_random_sampling_at_equal_trials():
    ours, blind = ([search(kind, 100, seed)[1] for seed in range(5)] for kind in (Strategy, RandomStrategy))
    assert statistics.median(ours) <= 110 < statistics.median(blind)


def test_it_samples_ends_at_a_local_optimum_and_never_repeats_itself():
    asked, best_us = search(Strategy, 120, 0)
    assert "sample" in {candidate.phase for candidate in asked[:20]}
    knobs, best, _, _ = next(result for c in asked if (result := evaluate(c.choices))[-1] == best_us)
    neighbours = [best | {name: option} for name, options in knobs.items() for option in options]
    assert all((evaluate(choices)[-1] or math.inf) >= best_us for choices in neighbours)
    assert len({frozenset(candidate.choices.items()) for candidate in asked}) == len(asked)


@pytest.mark.parametrize("kind", [Strategy, RandomStrategy])
def test_a_small_space_runs_out(kind):
    knobs = {"a": (1, 4, 16), "flag": (False, True)}
    asked, _ = search(kind, 1000, 0, knobs)
    assert len({tuple(evaluate(candidate.choices, knobs)[1].values()) for candidate in asked}) == 6
    assert len(asked) < 13


def test_results_may_come_late_and_out_of_order():
    strategy, order, waiting, times = Strategy([Candidate("default", {})]), random.Random(0), [], []
    for number in range(150):
        while len(waiting) < 16 and (candidate := strategy.ask(number / 150)):
            waiting.append(candidate)
        candidate = waiting.pop(order.randrange(min(len(waiting), 4)))
        result = evaluate(candidate.choices)
        strategy.tell(candidate, *result)
        times.append(result[-1] or math.inf)
    assert min(times) <= 110
