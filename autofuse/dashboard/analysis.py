"""What the trials of a search say: which knobs mattered, and why candidates failed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, median

from autofuse.store.records import Choices, Status, Trial

Value = int | str | bool


@dataclass(frozen=True)
class Setting:
    """The timed trials that gave a knob one value."""

    value: Value
    trials: int
    best_us: float
    median_us: float


@dataclass(frozen=True)
class Knob:
    name: str
    importance: float
    settings: list[Setting]


@dataclass(frozen=True)
class Failure:
    status: Status
    trials: int
    examples: list[tuple[int, str]]  # trial ids with distinct messages


def knobs(trials: Iterable[Trial]) -> list[Knob]:
    """Every knob that was timed at two values or more, the most important first."""
    times: dict[str, dict[Value, list[float]]] = defaultdict(lambda: defaultdict(list))
    timed = [(trial.choices, trial.time_us) for trial in trials if trial.time_us is not None]
    for choices, time_us in timed:
        for name, value in choices.items():
            times[name][value].append(time_us)
    spread = _squares([math.log(time_us) for _, time_us in timed])
    found = [
        Knob(name, _importance(by_value.values(), spread), _settings(by_value))
        for name, by_value in times.items()
        if len(by_value) > 1
    ]
    return sorted(found, key=lambda knob: -knob.importance)


def _settings(by_value: Mapping[Value, list[float]]) -> list[Setting]:
    ordered = sorted(by_value, key=lambda value: (isinstance(value, str), value))
    return [Setting(value, len(by_value[value]), min(by_value[value]), median(by_value[value])) for value in ordered]


def _squares(values: list[float]) -> float:
    mean = fmean(values) if values else 0.0
    return sum((value - mean) ** 2 for value in values)


def _importance(groups: Iterable[list[float]], spread: float) -> float:
    """The share of the whole spread of log time that lies between the groups.

    What that many groups would explain by chance is taken off (epsilon squared), or knobs with many values would lead.
    """
    logs = [[math.log(time_us) for time_us in group] for group in groups]
    pooled = [value for group in logs for value in group]
    if not spread or len(pooled) == len(logs):
        return 0.0
    within = sum(map(_squares, logs))
    by_chance = within / (len(pooled) - len(logs)) * (len(logs) - 1)
    return max(0.0, (_squares(pooled) - within - by_chance) / spread)


def failures(trials: Mapping[int, Trial], examples: int = 3) -> list[Failure]:
    """The trials that got no time, by cause, the commonest first."""
    by_status: dict[Status, list[tuple[int, str]]] = defaultdict(list)
    for trial_id, trial in trials.items():
        if trial.status != Status.OK:
            by_status[trial.status].append((trial_id, trial.error or ""))
    found = []
    for status, failed in by_status.items():
        distinct = {message: (trial_id, message) for trial_id, message in failed if message}
        found.append(Failure(status, len(failed), list(distinct.values())[:examples]))
    return sorted(found, key=lambda failure: -failure.trials)


def fastest(trials: Mapping[int, Trial]) -> list[tuple[int, Trial]]:
    """Trials by time, those without one last."""
    return sorted(trials.items(), key=lambda item: item[1].time_us or math.inf)


def changes(choices: Choices | None, reference: Choices | None) -> Choices:
    """The choices that `reference` does not share."""
    return {name: value for name, value in (choices or {}).items() if (reference or {}).get(name) != value}
