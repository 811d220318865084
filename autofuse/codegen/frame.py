"""What the passes over one kernel share: its loops in order, its threads, and its arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from autofuse.codegen.loops import Array, Statement, Value, repeated
from autofuse.ir.buffers import Buffer
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, greatest, product
from autofuse.ir.index import Index, Var, delinearize, linearize
from autofuse.ir.kernel import Kernel
from autofuse.ir.nest import Mode

# What a thread may keep to itself. Past this, its arrays go to scratch memory.
PRIVATE_BYTES = {"cuda": 16 * 2**10, "cpu": 2**20}


class Frame:
    def __init__(self, kernel: Kernel) -> None:
        nest = kernel.nest
        self.kernel, self.is_gpu = kernel, kernel.device.is_gpu
        self.modes = {loop: mode for loop, mode in nest.modes.items() if loop.extent != 1}
        self.places = {loop: place for place, loop in enumerate(nest.loops)}
        self.threads = greatest(nest.count(Mode.THREAD))
        self.thread = Var("thread", self.threads)
        self.block = Var("block", nest.count(Mode.GRID, Mode.CLUSTER))
        self.arrays: list[Array] = []
        self.hoisted: dict[Value, Value] = {}
        self.invariants: dict[Value, Value] = {}  # the tile that holds each
        self._globals: dict[Buffer, Array] = {}
        self._names: Counter[str] = Counter()
        self._private_bytes = 0

    def having(self, *modes: Mode) -> list[Var]:
        return [loop for loop in self.kernel.nest.having(*modes) if loop in self.modes]

    def bound_loops(self) -> dict[Var, tuple[Mode, Index]]:
        """The blocks of a cluster are neighbours in the grid."""
        levels = {self.block: self.having(Mode.GRID) + self.having(Mode.CLUSTER), self.thread: self.having(Mode.THREAD)}
        return {
            loop: (self.modes[loop], value)
            for counter, loops in levels.items()
            for loop, value in zip(loops, delinearize(Index.of(counter), [loop.extent for loop in loops]), strict=True)
        }

    def serial(self, loops: Iterable[Var]) -> list[Var]:
        """Those of `loops` that one thread runs through, outermost first."""
        own = {loop for loop in loops if loop in self.modes and not self.modes[loop].is_parallel}
        return sorted(own, key=lambda loop: (self.places[loop], loop.name))

    def vectors(self, loops: Iterable[Var]) -> list[Var]:
        return [loop for loop in self.serial(loops) if self.modes[loop] is Mode.VECTOR]

    def inside(self, name: str, loops: Iterable[Var]) -> list[Var]:
        """Those of `loops` that tensor `name` has to itself: the ones below its `compute_at`, or else the vectors."""
        if name not in self.kernel.positions:
            return self.vectors(loops)
        position = self.kernel.positions[name]
        depth = -1 if position is None else self.places[position]
        return [loop for loop in self.serial(loops) if self.places[loop] > depth or self.modes[loop] is Mode.VECTOR]

    def nested(self, loops: Sequence[Var], body: list[Statement]) -> list[Statement]:
        for loop in reversed(loops):
            body = repeated(loop, body, self.modes[loop])
        return body

    def name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}{self._names[stem]}"

    def counter(self, stem: str, extent: Extent) -> Var:
        return Var(self.name(stem), extent)

    def stand_in(self, loop: Var, stem: str, extent: Extent) -> Var:
        """A loop of another extent, in the place of `loop`."""
        other = self.counter(stem, extent)
        self.modes[other], self.places[other] = self.modes[loop], self.places[loop]
        return other

    def array_of(self, buffer: Buffer) -> Array:
        if buffer not in self._globals:
            is_streamed = buffer.name in self.kernel.streamed and self.is_gpu
            self._globals[buffer] = Array(buffer.name, buffer.dtype, "global", buffer=buffer, is_streamed=is_streamed)
            self.arrays.append(self._globals[buffer])
        return self._globals[buffer]

    def shared(self, stem: str, dtype: DType, size: int) -> Array:
        self.arrays.append(Array(self.name(stem), dtype, "shared", size))
        return self.arrays[-1]

    def private(self, stem: str, dtype: DType, loops: Sequence[Var], in_shared: bool = False) -> tuple[Array, Index]:
        """An array in which each thread has an element for each iteration of `loops`, and that element's index."""
        sizes = [greatest(loop.extent) for loop in loops]
        count, slot = math.prod(sizes), position_in(loops, sizes)
        if in_shared:
            return self.shared(stem, dtype, count * self.threads), slot * self.threads + Index.of(self.thread)
        if count == 1 or self._private_bytes + count * dtype.itemsize <= PRIVATE_BYTES[self.kernel.device.target]:
            self._private_bytes += count * dtype.itemsize
            return Array(self.name(stem), dtype, "register", count), slot
        owned = [self.block, *loops, self.thread]
        buffer = Buffer.dense(self.name(stem), "scratch", dtype, (product(loop.extent for loop in owned),), [0])
        return self.array_of(buffer), position_in(owned)


def position_in(loops: Sequence[Var], sizes: Sequence[Extent] | None = None) -> Index:
    """The number of the current iteration of `loops`."""
    return linearize([Index.of(loop) for loop in loops], sizes or [loop.extent for loop in loops])
