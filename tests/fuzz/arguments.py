"""Arguments in any layout, with values whose sums and products are mostly exact."""

import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz.reference import is_float


@dataclass(frozen=True)
class Argument:
    """`order` lists axes outermost first. Along an axis, `steps` skips or repeats elements and `gaps` pads rows."""

    dtype: str
    shape: tuple[int, ...]
    order: tuple[int, ...] | None = None
    steps: tuple[int, ...] | None = None
    gaps: tuple[int, ...] | None = None
    offset: int = 0  # elements past a 16-byte boundary
    below: int | None = None  # an index: values lie in [-below, below)
    specials: bool = False  # whether some values are NaN or infinite

    @property
    def is_writable(self):
        return 0 not in (self.steps or ()) and min(self.gaps or (0,)) >= 0

    def make(self, seed):
        """With a seed of None the memory is never touched, so that a large array costs nothing."""
        dtype, rank = np.dtype(self.dtype), len(self.shape)
        strides, reach = [0] * rank, 1
        for axis in reversed(self.order or range(rank)):
            step, gap = (self.steps or (1,) * rank)[axis], (self.gaps or (0,) * rank)[axis]
            strides[axis] = reach * step
            reach *= max(self.shape[axis] * abs(step) + gap, 1)  # a negative gap makes rows overlap
        ends = [stride * max(extent - 1, 0) for stride, extent in zip(strides, self.shape, strict=True)]
        count, first = sum(map(abs, ends)) + 1 + self.offset, self.offset - sum(min(end, 0) for end in ends)
        memory = np.empty(count, dtype) if seed is None else self._values(count, dtype, np.random.default_rng(seed))
        return np.ndarray(self.shape, dtype, memory, first * dtype.itemsize, [s * dtype.itemsize for s in strides])

    def _values(self, count, dtype, rng):
        if self.below:
            values = rng.integers(-self.below, self.below, count)
        else:
            values = rng.integers(-24, 25, count) / 8 if is_float(dtype) else rng.integers(-9, 10, count)
        if self.specials and is_float(dtype):
            values[rng.integers(count, size=3)] = rng.choice([np.nan, np.inf, -np.inf, -np.inf], 3)
        return values > 0 if dtype.kind == "b" else values.astype(dtype)

    def __repr__(self):
        fields = (f"{name}={value!r}" for name, value in list(vars(self).items())[2:] if value)
        return f"Argument({', '.join([repr(self.dtype), repr(self.shape), *fields])})"


def draw_argument(random, dtype, shape, below=None):
    rank, fields = len(shape), {}
    if random.random() > 0.7:
        fields["order"] = tuple(random.sample(range(rank), rank))
    if random.random() > 0.8 and math.prod(shape) < 2**20:
        fields["steps"] = tuple(random.choice([1, 1, -1, 2, 0, -3]) for _ in shape)
    if random.random() > 0.8:
        fields["gaps"] = tuple(random.choice([0, 1, 4, 8, -1, -4]) for _ in shape)
    if random.random() > 0.85:
        fields["offset"] = random.choice([1, 2, 3, 4])
    return Argument(dtype, tuple(shape), below=below, specials=random.random() > 0.9, **fields)
