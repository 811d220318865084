"""What goes into the database and comes out of it. Everything here is plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeAlias

from autofuse.store.labels import shape_label

if TYPE_CHECKING:
    from autofuse.ir.device import Device
    from autofuse.ir.graph import Graph
    from autofuse.ir.signature import Signature

Json: TypeAlias = Any
Choices: TypeAlias = dict[str, int | str | bool]


@dataclass(frozen=True)
class Problem:
    """One graph at one signature on one device model: what is tuned and looked up.

    `name` and `arguments` are not part of the key. `arguments` holds what a signature lacks for making inputs
    without the user's file: the values of scalars and the ranges of tensors.
    """

    name: str
    graph: Graph
    signature: Signature
    device: Device
    arguments: Json = None

    @property
    def label(self) -> str:
        return shape_label(self.graph, self.signature)


@dataclass(frozen=True)
class Best:
    """A schedule worth keeping, with the times that it was measured against."""

    steps: Json
    version: str  # of the compiler that timed it; under any other the times are stale
    choices: Choices | None = None  # those not left to their defaults; None for a schedule written by hand
    time_us: float | None = None
    default_us: float | None = None
    copy_us: float | None = None  # a plain copy of `moved_bytes`: the floor
    moved_bytes: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.steps, list | dict):
            raise ValueError("steps must be a schedule in JSON form")
        if not isinstance(self.version, str):
            raise ValueError("version must be text")
        if self.choices is not None:
            _check_choices(self.choices)
        for field in ("time_us", "default_us", "copy_us"):
            _check_time(field, getattr(self, field))
        for field in ("moved_bytes", "registers", "shared_bytes"):
            count = getattr(self, field)
            if count is not None and not (type(count) is int and 0 <= count < 2**63):
                raise ValueError(f"{field} must be a count, not {count!r}")


@dataclass(frozen=True)
class Match:
    """A stored schedule found for a signature."""

    best: Best
    signature: Signature  # the one it was tuned at
    exact: bool


class Status(StrEnum):
    """How a trial ended. Only an `OK` trial has a time."""

    OK = "ok"
    ILLEGAL = "illegal"  # pruned before compiling
    DUPLICATE = "duplicate"  # the same program as an earlier trial
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    WRONG = "wrong"
    OUT_OF_BOUNDS = "out_of_bounds"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    LOST = "lost"  # its worker or node died

    @property
    def is_skipped(self) -> bool:
        """Whether the candidate was dropped before compiling. Such a one is recorded, but counts as no trial."""
        return self in (Status.ILLEGAL, Status.DUPLICATE)


@dataclass(frozen=True)
class Trial:
    """One candidate of a search."""

    choices: Choices
    status: Status
    time_us: float | None = None
    phase: str = ""  # what proposed it; "default" marks the default schedule
    steps: Json = None
    error: str | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    local_bytes: int | None = None  # registers that spilled
    digest: str | None = None  # of the generated source
    elapsed_s: float = 0.0  # since its search began

    def __post_init__(self) -> None:
        _check_choices(self.choices)
        _check_time("time_us", self.time_us)
        if (self.status == Status.OK) != (self.time_us is not None):
            raise ValueError("a trial has a time exactly when its status is ok")


@dataclass(frozen=True)
class Search:
    """One run of the tuner on one problem."""

    id: int
    version: str
    budget_s: float | None
    trial_limit: int | None
    trials: int
    seconds: float
    outcome: str | None  # why it ended; None while it runs, and after it was killed


def _check_time(field: str, time: object) -> None:
    if time is not None and not (isinstance(time, int | float) and 0 < time < math.inf):
        raise ValueError(f"{field} must be a positive time, not {time!r}")


def _check_choices(choices: object) -> None:
    if not isinstance(choices, dict) or not all(isinstance(value, int | str) for value in choices.values()):
        raise ValueError("choices must map names to integers, booleans or text")
