"""What the tuner is asked, and what it answers. Everything here is plain data."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, TypeAlias

from autofuse.errors import AutofuseError
from autofuse.store import records
from autofuse.store.labels import shape_label
from autofuse.store.records import Choices, Trial

if TYPE_CHECKING:
    from autofuse.ir.device import Device
    from autofuse.ir.graph import Graph
    from autofuse.ir.signature import Signature
    from autofuse.store.location import Address

DEFAULT_BUDGETS_S = {"cuda": 4.0, "cpu": 8.0}  # a GPU times while the cores compile, so it gets through more
MODEL_BUDGET_S = 50.0

Values: TypeAlias = tuple[float, float] | float | None
"""For an array, the range of its elements, or None to leave that to the tuner. For a scalar, the scalar."""


class TuningError(AutofuseError):
    """A search cannot start or go on."""


class FaultWarning(UserWarning):
    """A candidate failed in a way that only a bug in the compiler explains. It was not stored."""


@dataclass(frozen=True)
class Problem:
    """One graph at one signature. `values` has an entry for each graph input."""

    name: str
    graph: Graph
    signature: Signature
    values: tuple[Values, ...] = ()

    def on(self, device: Device) -> records.Problem:
        values = [list(entry) if isinstance(entry, tuple) else entry for entry in self.values]
        return records.Problem(self.name, self.graph, self.signature, device, values)

    @staticmethod
    def from_record(record: records.Problem) -> Problem:
        values = tuple(tuple(entry) if isinstance(entry, list) else entry for entry in record.arguments or ())
        return Problem(record.name, record.graph, record.signature, values)

    @property
    def shapes(self) -> str:
        return shape_label(self.graph, self.signature)


@dataclass(frozen=True)
class Model:
    """The fusions of one step, each with the number of times that the step runs it. They share one budget."""

    name: str
    fusions: Sequence[tuple[Problem, int]]
    other_us: float | None = None  # what the step spends outside its fusions, if that was measured


@dataclass(frozen=True)
class Settings:
    database: Address = None
    target: str | None = None
    budget: float | None = None
    """Seconds for each shape and for each model as a whole, earlier runs included."""
    trials: int | None = None
    """Distinct candidates for each shape, earlier runs included."""
    ray_address: str | None = None
    again: bool = False
    """Spend the whole budget on top of what earlier runs spent."""
    stop_at_copy: bool = True
    timeout: float = 10.0
    """Seconds after which a candidate counts as hung, unless the default schedule itself is slow."""

    def __post_init__(self) -> None:
        if self.target not in (None, "cuda", "cpu"):
            raise TuningError(f"There is no target {self.target!r}. Choose 'cuda' or 'cpu'.")
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise TuningError(f"The budget is {self.budget}. Give a number of seconds, 0 or more.")
        if self.trials is not None and self.trials < 1:
            raise TuningError(f"The trial limit is {self.trials}. Give 1 or more.")

    @property
    def seconds(self) -> float | None:
        """The budget of one shape. A trial limit alone lifts the default one."""
        default = DEFAULT_BUDGETS_S[self.target or "cpu"]  # a session settles the target first
        return default if self.budget is None and self.trials is None else self.budget


class State(StrEnum):
    """Where a search stands. The database keeps the state in which each one ended."""

    SEARCHING = "searching"
    BUDGET = "budget spent"
    TRIALS = "trial limit"
    COPY_SPEED = "at copy speed"
    EXHAUSTED = "space exhausted"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    SKIPPED = "already tuned"
    TIMED = "not searched"  # a model's fusion whose share of the budget would be too small


@dataclass(frozen=True)
class Outcome:
    """A search so far, or at its end. `trials` and `seconds` count this run alone, and `setup_s` comes on top."""

    problem: Problem
    device: Device
    state: State
    default_us: float | None = None
    best_us: float | None = None
    copy_us: float | None = None
    moved_bytes: int | None = None
    choices: Choices | None = None
    trials: int = 0
    seconds: float = 0.0
    setup_s: float = 0.0
    progress: float = 0.0
    faults: tuple[Trial, ...] = ()
    error: str | None = None
    model: str | None = None
    calls: int = 1  # in one step of the model

    @property
    def gigabytes_per_second(self) -> float | None:
        return self.moved_bytes / self.best_us / 1e3 if self.moved_bytes and self.best_us else None

    @property
    def share_of_copy(self) -> float | None:
        return self.copy_us / self.best_us if self.copy_us and self.best_us else None

    @property
    def fault_report(self) -> str:
        first = self.faults[0]
        return (
            f"{self.problem.name} {self.problem.shapes}: {len(self.faults)} of {self.trials} candidates failed and "
            f"were left out. This is a bug in autofuse; please report it. The first, {json.dumps(first.choices)}, "
            f"ended as {first.status}: {first.error}"
        )
