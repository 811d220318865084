"""Decides which candidate to try next. It knows only choices and times.

A candidate names a few knobs and leaves the rest to their defaults, which follow the named ones. After the given
starts, candidates come from two sources. Optuna redraws a few knobs of a good candidate at once, which finds
combinations. Local descent changes one knob of the best, which polishes. Descent takes over as the budget runs out.
"""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState

from autofuse.store.records import Choices, Json, Status
from autofuse.tuner.builder import Options

Move = tuple[str, int | str | bool]

SAMPLING_SHARE = 0.6  # of the candidates at first; it falls to nothing by DESCENT_FROM
DESCENT_FROM = 0.75  # of the budget
LEADERS, FAMILIES = 2, 4  # descent starts from the best few, and from the best of each kind of schedule
STEP_COST = 0.01  # the expected loss, as the logarithm of a ratio of times, for each option that a new move passes
HOPEFUL_COST = 0.1  # past this, descent has settled, and only a change of several knobs may still help
REACH = 2  # the options that a number may pass in one sample: further jumps nearly always lose
DEAD_END_COST = {Status.DUPLICATE: 0.1, Status.ILLEGAL: 0.2}
FAILURE_COST = 1.0
NOISE, REPEAT_COST = 0.003, 0.04  # a move that gained nothing is made again only after the new ones
MODELLED_ATTEMPTS, ATTEMPTS = 4, 60


@dataclass(eq=False)
class Candidate:
    """`steps`, if any, are replayed in place of `choices`."""

    phase: str
    choices: Choices
    steps: Json = None
    parent: Point | None = None
    move: Move | None = None
    trial: optuna.Trial | None = None


@dataclass(eq=False)
class Point:
    """A candidate that works. `asked` is what it named, and `taken` the value of every knob that it has."""

    asked: Choices
    taken: Choices
    time_us: float
    moves_made: set[Move] = field(default_factory=set)

    @property
    def family(self) -> frozenset[object]:
        """What schedules of one structure have in common."""
        return frozenset(name if type(value) is int else (name, value) for name, value in self.taken.items())


class Strategy:
    def __init__(self, starts: Iterable[Candidate], seed: int = 0) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # Each trial draws its own few knobs, which only the independent sampler can model.
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=False, constant_liar=False)
        self._study = optuna.create_study(sampler=sampler)
        self._random = random.Random(seed)
        self._queue = deque(starts)
        self._knobs: dict[str, Options] = {}
        self._points: list[Point] = []  # fastest first
        self._unmodelled: list[Point] = []
        self._tried: set[frozenset[Move]] = set()
        self._cost: dict[Move, float] = {}  # what each move did when it was last made

    @property
    def has_starts(self) -> bool:
        return any(candidate.parent is None for candidate in self._queue)

    def ask(self, progress: float) -> Candidate | None:
        """The next candidate when `progress` of the budget is spent. None: nothing new, until more is told."""
        while self._queue:
            if self._is_new(candidate := self._queue.popleft()):
                return candidate
        if not self._points:
            return None
        is_time_to_sample = self._random.random() < SAMPLING_SHARE * (1 - progress / DESCENT_FROM)
        promising = None if is_time_to_sample else self._descend(progress, HOPEFUL_COST)
        return promising or self._sample() or self._descend(progress, math.inf)

    def tell(
        self, candidate: Candidate, knobs: Mapping[str, Options], taken: Choices, status: Status, time_us: float | None
    ) -> None:
        self._knobs.update(knobs)
        self._tried.update(frozenset(choices.items()) for choices in (candidate.choices, taken))
        if candidate.trial is not None:
            failed = TrialState.FAIL if status is Status.DUPLICATE else TrialState.PRUNED  # only pruning counts as bad
            self._study.tell(candidate.trial, time_us, failed if time_us is None else TrialState.COMPLETE)
        if candidate.parent is not None and candidate.move is not None:
            self._learn_move(candidate.parent, candidate.move, taken, status, time_us)
        if time_us is not None and taken:
            asked = {name: value for name, value in candidate.choices.items() if taken.get(name) == value}
            point = Point(asked, taken, time_us)
            self._points = sorted([*self._points, point], key=lambda other: other.time_us)
            if candidate.trial is None:
                self._unmodelled.append(point)

    def _learn_move(self, parent: Point, move: Move, taken: Choices, status: Status, time_us: float | None) -> None:
        cost = math.log(time_us / parent.time_us) if time_us else DEAD_END_COST.get(status, FAILURE_COST)
        self._cost[move] = cost if cost < -NOISE else cost + REPEAT_COST
        others_followed = any(
            taken.get(name, value) != value for name, value in parent.taken.items() if name != move[0]
        )
        if others_followed and parent is self._points[0] and cost > 0:  # perhaps their defaults are to blame
            self._queue.append(Candidate("descent", parent.taken | dict([move]), parent=parent))

    def _descend(self, progress: float, most_cost: float) -> Candidate | None:
        """The most promising single move. Early on, it counts little against a start that it is behind the best."""
        best_us, patience = self._points[0].time_us, 0.1 + min(progress / DESCENT_FROM, 1)
        ranked = sorted(
            (
                (patience * math.log(parent.time_us / best_us) + STEP_COST * rank + cost, rank, parent, move)
                for rank, parent in enumerate(self._parents())
                for move, cost in self._moves(parent)
            ),
            key=lambda entry: entry[:2],
        )
        for cost, _, parent, move in ranked:
            if cost > most_cost:
                break
            parent.moves_made.add(move)
            candidate = Candidate("descent", parent.asked | dict([move]), parent=parent, move=move)
            if self._is_new(candidate):
                return candidate
        return None

    def _parents(self) -> list[Point]:
        heads: dict[frozenset[object], Point] = {}
        for point in self._points:
            if len(heads) == FAMILIES:
                break
            heads.setdefault(point.family, point)
        return list(dict.fromkeys([*self._points[:LEADERS], *heads.values()]))

    def _moves(self, parent: Point) -> Iterator[tuple[Move, float]]:
        for name, options in self._knobs_of(parent).items():
            here = options.index(parent.taken[name])
            for place, option in enumerate(options):
                if place != here and (name, option) not in parent.moves_made:
                    distance = abs(place - here) if type(option) is int else 1
                    yield (name, option), self._cost.get((name, option), STEP_COST * distance**2)

    def _sample(self) -> Candidate | None:
        """Optuna's draw if that is new, and otherwise a blind one."""
        self._update_model()
        for attempt in range(ATTEMPTS):
            is_blind = attempt >= MODELLED_ATTEMPTS
            parent = self._random.choice(self._points if attempt > ATTEMPTS / 2 else self._parents())
            knobs = list(self._knobs_of(parent).items())
            drawn = self._random.sample(knobs, min(len(knobs), self._random.randint(2, 3)))
            trial = None if is_blind else self._study.ask()
            values: dict[str, Any] = {
                name: trial.suggest_categorical(_parameter(name, options), options)
                if trial
                else self._random.choice(_within_reach(options, parent.taken[name]))
                for name, options in drawn
            }
            changes = {name: value for name, value in values.items() if value != parent.taken[name]}
            candidate = Candidate("sample", parent.asked | changes, parent=parent, trial=trial)
            is_near = all(values[name] in _within_reach(options, parent.taken[name]) for name, options in drawn)
            if changes and is_near and self._is_new(candidate):
                return candidate
            if trial:
                self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _update_model(self) -> None:
        """Tells Optuna of the results that it did not ask for."""
        for point in self._unmodelled:
            knobs = self._knobs_of(point)
            values = {_parameter(name, options): point.taken[name] for name, options in knobs.items()}
            spaces = {_parameter(name, options): CategoricalDistribution(options) for name, options in knobs.items()}
            self._study.add_trial(optuna.create_trial(params=values, distributions=dict(spaces), value=point.time_us))
        self._unmodelled.clear()

    def _knobs_of(self, point: Point) -> dict[str, Options]:
        """Those that leave a choice. A point from an earlier run may have some that no proposal has shown yet."""
        known = ((name, self._knobs.get(name, ()), value) for name, value in point.taken.items())
        return {name: options for name, options, value in known if len(options) > 1 and value in options}

    def _is_new(self, candidate: Candidate) -> bool:
        key = frozenset(candidate.choices.items())
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new


class RandomStrategy(Strategy):
    """The baseline that the search is measured against: it draws every knob that it has seen, and ignores the times."""

    def __init__(self, starts: Iterable[Candidate], seed: int = 0) -> None:
        super().__init__((start for start in starts if start.phase == "default"), seed)

    def ask(self, progress: float) -> Candidate | None:
        if self._queue:
            return self._queue.popleft()
        draws = ({name: self._random.choice(options) for name, options in self._knobs.items()} for _ in range(ATTEMPTS))
        return next(filter(self._is_new, (Candidate("random", choices) for choices in draws if choices)), None)


def _within_reach(options: Options, value: int | str | bool) -> Options:
    here = options.index(value)
    return options[max(here - REACH, 0) : here + REACH + 1] if type(value) is int else options


def _parameter(name: str, options: Options) -> str:
    """Optuna refuses a second list of options under one name."""
    return f"{name} in {options}"
