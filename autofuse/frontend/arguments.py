"""What the tracer knows of a real array, and whether two of them share memory."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autofuse.ir.dtypes import DType

_OVERLAP_EFFORT: Any = 10_000  # the exact question is NP-complete; past this many steps, assume an overlap


class ArrayInfo(NamedTuple):
    """Strides count elements. `address` is that of element 0, or 0 for an array that does not exist yet."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int = 0
    on_host: bool = True
    writable: bool = True

    @property
    def reach(self) -> tuple[int, int]:
        """The bytes from the lowest to just past the highest, counted from `address`."""
        if 0 in self.shape:
            return 0, 0
        steps = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
        return low * self.dtype.itemsize, (high + 1) * self.dtype.itemsize

    @property
    def nesting(self) -> list[int] | None:
        """The axes longer than one, outermost first, if each steps over all those inside it.

        Then no two elements share memory, and dividing an offset by the strides in turn finds its element.
        """
        axes = sorted((a for a, extent in enumerate(self.shape) if extent > 1), key=lambda a: abs(self.strides[a]))
        covered = 0
        for axis in axes:
            if abs(self.strides[axis]) <= covered and 0 not in self.shape:
                return None
            covered += abs(self.strides[axis]) * (self.shape[axis] - 1)
        return axes[::-1]

    def near_distances(self, other: ArrayInfo) -> range:
        """The values of `other.address - self.address` at which the two arrays' bytes interleave or overlap."""
        if 0 in self.shape or 0 in other.shape or self.on_host != other.on_host:
            return range(0)
        (low, high), (other_low, other_high) = self.reach, other.reach
        return range(low - other_high + 1, high - other_low)

    def is_near(self, other: ArrayInfo) -> bool:
        return bool(self.address and other.address) and other.address - self.address in self.near_distances(other)

    def overlaps(self, other: ArrayInfo) -> bool:
        try:
            return self.is_near(other) and np.shares_memory(self.outline(), other.outline(), _OVERLAP_EFFORT)
        except np.exceptions.TooHardError:
            return True

    def outline(self) -> np.ndarray[Any, Any]:
        """A NumPy array at these addresses, for questions about layout. Its elements must never be read."""
        size = self.dtype.itemsize
        interface = {
            "version": 3,
            "typestr": f"|V{size}",
            "data": (self.address or size, not self.writable),
            "shape": self.shape,
            "strides": tuple(stride * size for stride in self.strides),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


Describe: TypeAlias = Callable[[Any], "ArrayInfo | None"]
"""Describes an array of any library; None for anything else, NumPy's scalars included."""
