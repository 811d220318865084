"""What the database already knows of a problem, and how much searching is left to do."""

from __future__ import annotations

import math
from dataclasses import dataclass

from autofuse import codegen
from autofuse.ir.device import Device
from autofuse.store.records import Best, Choices, Search, Status, Trial
from autofuse.store.store import Store
from autofuse.tuner.problem import Outcome, Problem, Settings, State

VERSION = str(codegen.VERSION)
_FINISHED = (State.BUDGET, State.TRIALS, State.COPY_SPEED, State.EXHAUSTED)


@dataclass(frozen=True)
class History:
    """Searches and trials under another compiler version are left out: their times are stale."""

    best: Best | None
    hints: list[Choices]  # from the nearest shapes, and from a stored schedule that is stale
    searches: list[Search]
    trials: list[Trial]

    @staticmethod
    def read(store: Store, problem: Problem, device: Device) -> History:
        record = problem.on(device)
        best = store.best(record)
        stale = [best] if best and best.version != VERSION else []
        return History(
            best,
            [hint.choices for hint in [*stale, *(match.best for match in store.nearest(record))] if hint.choices],
            [search for search in store.searches(record) if search.version == VERSION],
            store.trials(record, VERSION),
        )

    def allowance(self, settings: Settings) -> tuple[float, float]:
        """The seconds and the trials that remain. Either may be infinite."""
        seconds = math.inf if settings.seconds is None else settings.seconds
        trials = math.inf if settings.trials is None else settings.trials
        if settings.again:
            return seconds, trials
        spent = sum(search.seconds for search in self.searches if search.budget_s != 0)
        return seconds - spent, trials - len(self.programs)

    @property
    def programs(self) -> set[str]:
        """What has counted as a trial. Timing a program again does not."""
        return {identity(trial) for trial in self.trials if counts(trial)}

    def skipped(self, problem: Problem, device: Device, settings: Settings) -> Outcome | None:
        """The stored result, if the last search finished and the settings ask for no more than it was given."""
        best = self.best
        if settings.again or best is None or best.version != VERSION or best.time_us is None:
            return None
        if not self.searches or self.searches[-1].outcome not in _FINISHED:
            return None
        budget, limit = settings.seconds, settings.trials
        was_granted = any(
            _covers(search.budget_s, budget, search.outcome != State.BUDGET)
            and _covers(search.trial_limit, limit, search.outcome != State.TRIALS)
            for search in self.searches
            if search.outcome in _FINISHED
        )
        if not was_granted and min(self.allowance(settings)) > 0:
            return None
        times = best.default_us, best.time_us, best.copy_us
        return Outcome(problem, device, State.SKIPPED, *times, best.moved_bytes, best.choices, progress=1.0)


def counts(trial: Trial) -> bool:
    return not trial.status.is_skipped and trial.status is not Status.LOST


def identity(trial: Trial) -> str:
    return trial.digest or str(trial.choices)


def _covers(granted: float | None, asked: float | None, went_unused: bool) -> bool:
    """Whether a limit that was `granted` gave all that `asked` would. None is no limit."""
    return granted is None or (went_unused if asked is None else asked <= granted)
