"""What can be proved about a thread's accesses: which are contiguous, and how well they are aligned."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from autofuse.ir.buffers import Buffer
from autofuse.ir.index import Index, Var
from autofuse.ir.signature import MAX_ALIGNMENT

WORD = 4  # bytes


@dataclass(frozen=True)
class Run:
    """`length` consecutive elements from `start`, which `loops` cover in row-major order.

    `start - lead` is a multiple of `width` elements, in the array and in memory.
    """

    loops: tuple[Var, ...]
    length: int
    start: Index
    width: int
    lead: int

    @property
    def exact_width(self) -> int:
        """The widest vectors that cover the run and nothing else."""
        return math.gcd(self.width, self.lead, self.length)


def run_of(address: Index, loops: Iterable[Var], itemsize: int, alignment: int) -> Run:
    """The longest run that some of `loops`, all of fixed extent, make of `address`."""
    by_stride = {address.stride(loop): loop for loop in loops if isinstance(loop.extent, int) and loop.extent > 1}
    members: list[Var] = []
    length = 1
    while loop := by_stride.get(length):
        members.insert(0, loop)
        length *= loop.extent
    start = address.without(members)
    width = math.gcd((start - start.constant).known_factor, max(min(alignment, MAX_ALIGNMENT) // itemsize, 1))
    return Run(tuple(members), length, start, width, start.constant % width)


def realigned_width(run: Run, itemsize: int, alignment: int) -> int | None:
    """The vectors in which to load the aligned hull of a run that starts anywhere, to shift it into place.

    That pays for narrow elements only. Wider ones load well enough one by one.
    """
    widest = min(alignment // itemsize, 1 << (run.length.bit_length() - 1))
    return widest if itemsize < WORD and run.width * 4 <= widest else None


def missing_fact(run: Run, buffer: Buffer, width: int, is_write: bool) -> str | None:
    """Why `run` cannot be accessed `width` elements at a time; None if it can. A load may take the aligned hull."""
    if buffer.alignment < width * buffer.dtype.itemsize:
        return f"{buffer} is aligned to {buffer.alignment} bytes only"
    if run.width < width or (is_write and run.lead % width):
        return f"it is not proved that {width} divides {run.start}, the offset into {buffer}"
    return None
