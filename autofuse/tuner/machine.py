"""What checking and timing need from a target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from autofuse.ir.device import Device
from autofuse.ir.dtypes import DType
from autofuse.ir.reference import Array

Launch = Callable[[], object]
Copy = Callable[[int, int, int], Launch]
"""A plain kernel. It takes the addresses of a source and a destination, and their size, a multiple of 16 bytes."""
Stopwatch = Callable[[], float]
"""Each call takes one sample: the microseconds of one launch."""


@dataclass(frozen=True)
class Span:
    """Bytes that, read as `dtype`, must lie between two arrays of its compute type."""

    name: str
    memory: Array
    dtype: DType
    low: Array
    high: Array


@dataclass(frozen=True)
class Mismatch:
    span: Span
    count: int
    first: int


class Machine(Protocol):
    """Memory is a vector of bytes in the namespace `xp`."""

    device: Device
    xp: Any
    queue: int  # what a module launches on: a stream, or a number of threads
    noise: float  # one sample may be this many times too slow
    copies: Sequence[Copy]  # the fastest of them is the floor

    def address(self, memory: Array) -> int: ...

    def to_host(self, array: Array) -> Array: ...

    def release(self) -> None:
        """Returns unused memory to the system, if that is running short."""

    def ring_length(self, set_bytes: int) -> int:
        """How many sets of arguments to take turns with, so that none is still in the cache when its turn comes."""

    def time_once(self, launch: Launch) -> float:
        """Runs to the end. The microseconds include the launch's overhead."""

    def stopwatch(self, launches: Iterator[Launch], moved_bytes: int, kernels: int = 1) -> Stopwatch:
        """Times like launches of so many kernels, each on the next set of a ring."""

    def scan(self, spans: Sequence[Span]) -> list[Mismatch]: ...
