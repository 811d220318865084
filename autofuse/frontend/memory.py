"""The memory that NumPy would have used. A graph has only values, so aliasing is worked out here.

An array is a storage seen through a chain of steps. Reading applies the steps to the storage's current value;
writing undoes them one by one and gives the storage a new value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from autofuse.frontend.arguments import ArrayInfo
from autofuse.ir.graph import Node


class Step(NamedTuple):
    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node] | None  # (the source, the view's new value) -> the source's new value


@dataclass(eq=False)
class Storage:
    load: Callable[[], Node]  # called on first use, so that an unused global adds no input to the graph
    info: ArrayInfo | None = None  # for memory that outlives the call
    # Whether NumPy would choose between a view and a copy of this by its strides, as `reshape` does.
    shared_by_layout: bool = False

    @cached_property
    def value(self) -> Node:
        return self.load()


def memory_order(rank: int, layouts: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[int]:
    """The axes of a result that NumPy lays out like these (shape, strides), outermost first: its order "K".

    A stable insertion sort in which an operand has no say about its broadcast axes, and C order wins disputes.
    """
    operands = [
        [0] * (rank - len(shape)) + [abs(stride) * (extent != 1) for extent, stride in zip(shape, strides, strict=True)]
        for shape, strides in layouts
    ]
    inner_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inner_first)
        for earlier, other in reversed(list(enumerate(inner_first))):
            votes = [strides[axis] < strides[other] for strides in operands if strides[axis] and strides[other]]
            if not all(votes):
                break
            if votes:
                place = earlier
        inner_first.insert(place, axis)
    return inner_first[::-1]
