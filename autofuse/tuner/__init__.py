"""Searches for fast schedules on the real device. Ray and Optuna load only when a search runs."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from autofuse.tuner.problem import FaultWarning, Outcome, Problem, Settings, TuningError

__all__ = ["FaultWarning", "Outcome", "Problem", "Settings", "TuningError", "tune"]


def tune(problems: Sequence[Problem], settings: Settings | None = None) -> list[Outcome]:
    """Tunes each problem on each device model and stores the winners. One that fails has an `error`.

    Raises:
        AutofuseError: the device, the database or the cluster cannot be used.
    """
    from autofuse.tuner.session import Session

    outcomes = Session(settings or Settings()).tune(problems)
    for outcome in outcomes:
        if outcome.faults:
            warnings.warn(outcome.fault_report, FaultWarning, stacklevel=2)
    return outcomes
