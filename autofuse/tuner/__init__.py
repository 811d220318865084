"""Searches for fast schedules on the real device. Ray and Optuna load only when a search runs."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from autofuse.tuner.problem import FaultWarning, Model, Outcome, Problem, Settings, TuningError

__all__ = ["FaultWarning", "Model", "Outcome", "Problem", "Settings", "TuningError", "tune", "tune_model"]


def tune(problems: Sequence[Problem], settings: Settings | None = None) -> list[Outcome]:
    """Tunes each problem on each device model and stores the winners. One that fails has an `error`.

    Raises:
        AutofuseError: the device, the database or the cluster cannot be used.
    """
    return _tune(problems, (), settings)


def tune_model(
    name: str, fusions: Sequence[tuple[Problem, int]], settings: Settings | None = None, other_us: float | None = None
) -> list[Outcome]:
    """Like `tune`, for fusions that come with their calls in one step. One budget goes where their time goes."""
    return _tune((), [Model(name, fusions, other_us)], settings)


def _tune(problems: Sequence[Problem], models: Sequence[Model], settings: Settings | None) -> list[Outcome]:
    from autofuse.tuner.session import Session

    outcomes = Session(settings or Settings()).tune(problems, models)
    for outcome in outcomes:
        if outcome.faults:
            warnings.warn(outcome.fault_report, FaultWarning, stacklevel=3)
    return outcomes
