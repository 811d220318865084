"""A problem's memory on the device: inputs, poisoned outputs, guard bands, and the bounds of a correct result.

One set of arguments is one run of bytes, in which each array has two guard bands of its own:

    | guard | input 0 | guard | guard | input 1 | guard | ... | guard | output 0 | guard | guard | fault flag | guard |

A pristine set is never launched on. Copying it over another set undoes whatever a candidate did there.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from autofuse.codegen import Binding
from autofuse.ir.concretize import concretize
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Input, Parameter
from autofuse.ir.reference import Array, strided, wide
from autofuse.ir.signature import MAX_ALIGNMENT, Layout
from autofuse.runtime.modules import Module, pack_words
from autofuse.store.records import Status
from autofuse.tuner.bounds import enclose
from autofuse.tuner.inputs import random_block, scalar_for, tile
from autofuse.tuner.machine import Copy, Launch, Machine, Mismatch, Span, Stopwatch
from autofuse.tuner.problem import Problem, TuningError

GUARD_BYTES = 4096
ALIGNMENT = 512  # what allocators give, and what keeps a row from straddling more cache lines than it must
POISON = 0xFF  # NaN in every float type. It also surrounds inputs, so that reading past one spoils the result
FENCE = 0xA5  # surrounds outputs. It differs from POISON, so that copying past both ends shows
FLOAT_RANGES = (None, (0.1, 0.9), (1.1, 2.0))  # tried in turn, for functions that mostly give NaN on normal inputs
SAMPLE_RUN = 4096
COPY_SAMPLES = 7


@dataclass(frozen=True)
class Slot:
    """Where one array lies in a set. Its guard bands reach out to `begin` and `end`."""

    name: str
    dtype: DType
    layout: Layout
    begin: int
    data: slice  # the bytes from the lowest element to the highest
    first: int  # the position of element 0 in `data`, in elements
    end: int

    @staticmethod
    def at(begin: int, name: str, dtype: DType, layout: Layout) -> Slot:
        reaches = [stride * (extent - 1) for extent, stride in zip(layout.shape, layout.strides, strict=True)]
        count, first = 1 + sum(map(abs, reaches)), -sum(min(reach, 0) for reach in reaches)
        if 0 in layout.shape:
            count = first = 0
        start = begin + GUARD_BYTES + (layout.alignment % MAX_ALIGNMENT - first * dtype.itemsize) % MAX_ALIGNMENT
        stop = start + count * dtype.itemsize
        return Slot(name, dtype, layout, begin, slice(start, stop), first, _aligned(stop + GUARD_BYTES))

    @property
    def count(self) -> int:
        return int(self.data.stop - self.data.start) // self.dtype.itemsize

    @property
    def pointer(self) -> int:
        return int(self.data.start) + self.first * self.dtype.itemsize


class Rig:
    """Raises TuningError if no result can be checked, and MemoryError if the device is too small."""

    def __init__(self, problem: Problem, machine: Machine) -> None:
        self.problem, self._machine, self._xp = problem, machine, machine.xp
        concrete = concretize(problem.graph, problem.signature)
        self.moved_bytes = concrete.moved_bytes
        self._slots: list[Slot] = []
        arrays = zip(problem.graph.arrays, problem.signature.layouts, strict=True)
        self._inputs = {node.position: self._add(f"input {node.position}", node.dtype, lay) for node, lay in arrays}
        self._outputs = [
            self._add(f"output {number}", output.node.dtype, Layout(write.buffer.shape, write.buffer.strides))
            if output.into is None
            else self._inputs[output.into]
            for number, (output, write) in enumerate(zip(problem.graph.outputs, concrete.writes, strict=True))
        ]
        self._flag = self._add("the gather fault flag", DType.INT32, Layout((), ()))
        self._set_bytes = self._flag.end
        self._pristine = self._allocate(self._set_bytes)
        self._floats: tuple[float, float] | None = None
        bounds = self._checkable_bounds()
        self._ring = self._allocate(machine.ring_length(self._set_bytes) * self._set_bytes)
        self._checked = self._ring[: self._set_bytes]
        self._spans = [span for slot in self._slots for span in self._expectations(slot, bounds.get(slot.name))]
        self._bases = itertools.cycle(range(0, self._ring.size, self._set_bytes))
        self._refill()

    def arguments(self, holder: type[np.floating] = np.float64) -> list[Array]:
        """The inputs as the reference takes them, with narrower floats held as `holder`."""
        return [
            scalar_for(self.problem, node) if isinstance(node, Parameter) else self._decoded(node, holder)
            for node in self.problem.graph.inputs
        ]

    def copy_us(self) -> float:
        """The time of a plain copy that reads and writes `moved_bytes` in all."""
        machine, half = self._machine, max(self.moved_bytes // 32 * 16, 16)
        step = _aligned(half)
        ring = self._allocate(machine.ring_length(2 * step) * 2 * step)
        tile(self._xp, ring, np.random.default_rng(0).integers(256, size=2**16, dtype=np.uint8))
        sources = itertools.cycle(range(machine.address(ring), machine.address(ring) + ring.size, 2 * step))

        def time_us(copy: Copy) -> float:
            stopwatch = machine.stopwatch((copy(source, source + step, half) for source in sources), 2 * half)
            return statistics.median(stopwatch() for _ in range(COPY_SAMPLES))

        return min(map(time_us, machine.copies))

    def scratch(self, binding: Binding) -> Array:
        """Poisoned scratch memory between guard bands."""
        memory = self._allocate(binding.scratch_bytes + 2 * GUARD_BYTES)
        if binding.scratch_bytes:
            memory.fill(POISON)
        for band in (memory[:GUARD_BYTES], memory[-GUARD_BYTES:]):
            self._xp.copyto(band, self._fence)
        return memory

    def fresh_launch(self, module: Module, binding: Binding, scratch: Array) -> Launch:
        """A launch on pristine arguments, whose result `verdict` judges."""
        self._xp.copyto(self._checked, self._pristine)
        return self._launch(module, binding, scratch, 0)

    def verdict(self, scratch: Array) -> tuple[Status, str | None]:
        fence, bands = self._fence, (scratch[:GUARD_BYTES], scratch[-GUARD_BYTES:])
        fenced = [Span("a guard band of the scratch memory", band, DType.UINT8, fence, fence) for band in bands]
        mismatches = self._machine.scan([*self._spans, *fenced])
        for mismatch in mismatches:
            if mismatch.span.low is mismatch.span.high:
                return Status.OUT_OF_BOUNDS, f"it wrote to {mismatch.span.name}"
        return (Status.WRONG, self._describe(mismatches[0])) if mismatches else (Status.OK, None)

    def stopwatch(self, module: Module, binding: Binding, scratch: Array) -> Stopwatch:
        if any(output.into is not None for output in self.problem.graph.outputs):
            self._refill()  # updated again and again, values drift into the slow subnormal range
        launches = (self._launch(module, binding, scratch, base) for base in self._bases)
        return self._machine.stopwatch(launches, max(self.moved_bytes, 1), sum(map(bool, binding.blocks)))

    @property
    def _fence(self) -> Array:
        return self._pristine[self._flag.begin : self._flag.begin + GUARD_BYTES]

    def _launch(self, module: Module, binding: Binding, scratch: Array, offset: int) -> Launch:
        graph, base = self.problem.graph, self._machine.address(self._ring) + offset
        inputs = (
            scalar_for(self.problem, node)
            if isinstance(node, Parameter)
            else base + self._inputs[node.position].pointer
            for node in graph.inputs
        )
        fresh = (
            base + slot.pointer for slot, out in zip(self._outputs, graph.outputs, strict=True) if out.into is None
        )
        rest = [self._machine.address(scratch) + GUARD_BYTES, base + self._flag.pointer, *binding.sizes]
        return partial(module.launch, pack_words([*inputs, *fresh, *rest]), binding.blocks, self._machine.queue)

    def _add(self, name: str, dtype: DType, layout: Layout) -> Slot:
        self._slots.append(Slot.at(self._slots[-1].end if self._slots else 0, name, dtype, layout))
        return self._slots[-1]

    def _allocate(self, size: int) -> Array:
        memory = self._xp.empty(size + ALIGNMENT, np.uint8)
        start = -self._machine.address(memory) % ALIGNMENT
        return memory[start : start + size]

    def _refill(self) -> None:
        for base in range(0, self._ring.size, self._set_bytes):
            self._xp.copyto(self._ring[base : base + self._set_bytes], self._pristine)

    def _checkable_bounds(self) -> dict[str, tuple[Array, Array]]:
        """Fills the pristine set, and returns the bounds of the outputs by the names of their slots."""
        unknown: dict[tuple[float, float] | None, float] = {}
        for floats in FLOAT_RANGES:
            bounds = self._bounds_for(floats)
            unknown[floats] = max((self._unknown_share(low) for low, _ in bounds if low.size), default=0)
            if unknown[floats] < 1 / 4 or not self._inputs:
                break
        else:
            if min(unknown.values()) == 1:
                raise TuningError("On random inputs a whole result is NaN. Give the arguments `between` ranges.")
            bounds = self._bounds_for(min(unknown, key=unknown.__getitem__))
        return {slot.name: pair for slot, pair in zip(self._outputs, bounds, strict=True)}

    def _bounds_for(self, floats: tuple[float, float] | None) -> list[tuple[Array, Array]]:
        self._floats = floats
        self._fill_pristine()
        try:
            return enclose(self.problem.graph, self.problem.signature, self.arguments(), self._xp)
        except IndexError as error:
            raise TuningError(f"On random inputs, {error}. Give the index argument a `between` range.") from None

    def _unknown_share(self, bound: Array) -> float:
        flat = bound.reshape(-1)
        runs = [flat[start : start + SAMPLE_RUN] for start in range(0, flat.size, max(flat.size // 8, SAMPLE_RUN))]
        sample = np.concatenate([self._machine.to_host(run) for run in runs])
        return float(np.mean(sample != sample))

    def _fill_pristine(self) -> None:
        memory = self._pristine
        for slot in self._slots:
            is_written = slot in self._outputs or slot is self._flag
            memory[slot.begin : slot.end].fill(FENCE if is_written else POISON)
            memory[slot.data].fill(0 if slot is self._flag else POISON)
        for node in self.problem.graph.arrays:
            tile(self._xp, memory[self._inputs[node.position].data], self._block(node).view(np.uint8))

    def _block(self, node: Input) -> Array:
        return random_block(self.problem, node, self._inputs[node.position].count, self._floats)

    def _repeated(self, node: Input, dtype: np.dtype[np.generic]) -> Array:
        flat = self._xp.empty(self._inputs[node.position].count, dtype)
        tile(self._xp, flat, self._block(node).astype(dtype))
        return flat

    def _decoded(self, node: Input, holder: type[np.floating]) -> Array:
        dtype = np.promote_types(holder, node.dtype.compute.numpy) if node.dtype.kind == "f" else wide(node.dtype)
        return self._viewed(self._inputs[node.position], self._repeated(node, dtype))

    def _viewed(self, slot: Slot, flat: Array) -> Array:
        shape, strides, _ = slot.layout
        return strided(self._xp, flat, slot.first, shape, strides) if slot.count else flat.reshape(shape)

    def _expectations(self, slot: Slot, bounds: Sequence[Array] | None) -> Iterator[Span]:
        def unchanged(name: str, start: int, stop: int, dtype: DType) -> Span:
            before = self._pristine[start:stop].view(dtype.numpy)
            return Span(name, self._checked[start:stop], dtype, before, before)

        if bounds is None:
            yield unchanged(f"{slot.name} or its guard bands", slot.begin, slot.end, DType.UINT64)
            return
        yield unchanged(f"the guard band before {slot.name}", slot.begin, slot.data.start, DType.UINT8)
        yield unchanged(f"the guard band after {slot.name}", slot.data.stop, slot.end, DType.UINT8)
        if slot.count:
            low, high = (self._in_memory_order(slot, bound) for bound in bounds)
            yield Span(slot.name, self._checked[slot.data], slot.dtype, low, high)

    def _in_memory_order(self, slot: Slot, bound: Array) -> Array:
        """What lies between the elements of an updated input must stay as it was."""
        updated = [node for node in self.problem.graph.arrays if self._inputs[node.position] is slot]
        flat = self._repeated(updated[0], bound.dtype) if updated else self._xp.empty(slot.count, bound.dtype)
        self._xp.copyto(self._viewed(slot, flat), bound)
        return flat

    def _describe(self, mismatch: Mismatch) -> str:
        span, at, fetch = mismatch.span, mismatch.first, self._machine.to_host
        raw = fetch(span.memory[at * span.dtype.itemsize : (at + 1) * span.dtype.itemsize])
        value = "never written" if (raw == POISON).all() else raw.view(span.dtype.numpy)[0]
        low, high = (fetch(bound[at : at + 1])[0] for bound in (span.low, span.high))
        return (
            f"{mismatch.count:,} of {span.low.size:,} elements of {span.name} are wrong; "
            f"the first, at offset {at:,}, is {value} but belongs in [{low}, {high}]"
        )


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
