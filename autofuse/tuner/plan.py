"""Which searches to run, and for how long.

A model takes two rounds. The first only times the default schedule of each fusion. The second divides the model's
budget among the fusions by the time that they could save in a step.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autofuse.ir.device import Device
from autofuse.store.store import Store
from autofuse.tuner.history import History
from autofuse.tuner.problem import DEFAULT_BUDGETS_S, MODEL_BUDGET_S, Model, Outcome, Problem, Settings, State

Wanted = Callable[[Problem, Device], bool]

LEAST_SHARE_S = 0.5  # a shorter search would hardly get past its set-up
LEAST_HEADROOM = 0.05  # of a fusion's time: even one at copy speed may gain this much
SHARE_SLACK = 1.5  # shares follow noisy times, so one that grew by less than this does not reopen a finished search


@dataclass(eq=False)
class Task:
    """One problem on one device model."""

    problem: Problem
    device: Device
    settings: Settings
    outcome: Outcome | None = None
    is_survey: bool = False

    def finish(self, outcome: Outcome) -> Outcome:
        is_timed = self.is_survey and outcome.state not in (State.FAILED, State.SKIPPED)
        self.outcome = replace(outcome, state=State.TIMED) if is_timed else outcome
        return self.outcome


@dataclass
class _Fusions:
    """One model on one device model."""

    model: Model
    device: Device
    calls: dict[Task, int]


class Plan:
    """Equal problems share one task, and a task that the database shows to be finished has its outcome at once."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        devices: Sequence[Device],
        problems: Sequence[Problem],
        models: Sequence[Model] = (),
        wanted: Wanted | None = None,
    ) -> None:
        self._store, self._settings = store, settings
        self._tasks: dict[object, Task] = {}
        devices = list({device.name: device for device in devices}.values())
        self._asked = [
            (problem, self._task(problem, device, settings))
            for problem in problems
            for device in devices
            if wanted is None or wanted(problem, device)
        ]
        self._models = [self._surveyed(model, device) for model in models for device in devices]
        self._is_divided = False

    def next_round(self) -> list[Task]:
        """The tasks that can run now. None remain once all have an outcome."""
        if not self._is_divided and all(task.outcome for task in self._tasks.values()):
            self._is_divided = True
            for fusions in self._models:
                self._divide_budget(fusions)
        unfinished = [task for task in self._tasks.values() if not task.outcome]
        return sorted(unfinished, key=lambda task: -(task.settings.seconds or 0))  # so that all end together

    def save_models(self) -> None:
        for fusions in self._models:
            calls = [(task.problem.on(fusions.device), count) for task, count in fusions.calls.items()]
            fused_us = sum(n * (task.outcome.best_us or 0) for task, n in fusions.calls.items() if task.outcome)
            other_us = fusions.model.other_us
            step_us = None if other_us is None else other_us + fused_us
            self._store.save_model(fusions.model.name, fusions.device, calls, step_us)

    def outcomes(self) -> list[Outcome]:
        """The problems in the order given, then each model's fusions, those that take the most time first."""
        outcomes = [replace(task.outcome, problem=problem) for problem, task in self._asked if task.outcome]
        for fusions in self._models:
            own = [
                replace(task.outcome, model=fusions.model.name, calls=count)
                for task, count in fusions.calls.items()
                if task.outcome
            ]
            outcomes += sorted(own, key=lambda outcome: -outcome.calls * (outcome.best_us or 0))
        return outcomes

    def _task(self, problem: Problem, device: Device, settings: Settings, is_survey: bool = False) -> Task:
        key = problem.graph.key, problem.signature, device.name
        if key not in self._tasks:
            skipped = History.read(self._store, problem, device).skipped(problem, device, settings)
            self._tasks[key] = Task(problem, device, settings, skipped, is_survey)
        return self._tasks[key]

    def _surveyed(self, model: Model, device: Device) -> _Fusions:
        is_budgeted = self._settings.seconds is not None  # with only a trial limit, every fusion gets that
        settings = replace(self._settings, budget=0, trials=None, again=False) if is_budgeted else self._settings
        calls: dict[Task, int] = {}
        for problem, count in model.fusions:
            task = self._task(problem, device, settings, is_survey=is_budgeted)
            calls[task] = calls.get(task, 0) + count
        return _Fusions(model, device, calls)

    def _divide_budget(self, fusions: _Fusions) -> None:
        savings = {
            task: count * _headroom_us(task.outcome)
            for task, count in fusions.calls.items()
            if task.is_survey and task.outcome and task.outcome.best_us
        }
        budget = self._settings.budget
        total_s = (
            min(MODEL_BUDGET_S, DEFAULT_BUDGETS_S[fusions.device.target] * len(savings)) if budget is None else budget
        )
        for task, seconds in zip(savings, divide(total_s, list(savings.values())), strict=True):
            if seconds:
                history, surveyed = History.read(self._store, task.problem, task.device), task.outcome
                enough = replace(self._settings, budget=seconds / SHARE_SLACK)
                task.settings, task.is_survey = replace(self._settings, budget=seconds), False
                task.outcome = history.skipped(task.problem, task.device, enough) and surveyed


def divide(total_s: float, savings: Sequence[float]) -> list[float]:
    """Seconds for each of the possible `savings`. They grow as the square root, since a search gains most at first."""
    weights = [math.sqrt(saving) for saving in savings]
    chosen = sorted(range(len(weights)), key=lambda number: -weights[number])
    total = sum(weights)
    while len(chosen) > 1 and total_s * weights[chosen[-1]] / total < LEAST_SHARE_S:
        total -= weights[chosen.pop()]
    return [total_s * weight / total if number in chosen else 0.0 for number, weight in enumerate(weights)]


def _headroom_us(outcome: Outcome) -> float:
    """From the default's time, which searching does not change, so that a resumed run divides alike."""
    time_us = outcome.default_us or outcome.best_us or 0.0
    return max(time_us - (outcome.copy_us or 0.0), 0.0) + LEAST_HEADROOM * time_us
