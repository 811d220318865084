"""Shared-memory caches: a block moves what it touches in memory order, whichever thread uses each element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autofuse.codegen.frame import Frame, position_in
from autofuse.codegen.loops import Array, Assign, Read, Statement, Synchronize, Transfer, Value, guarded, repeated
from autofuse.codegen.stages import Stage, declared
from autofuse.codegen.transfers import Store, load_vector, whole_or_edge
from autofuse.errors import ScheduleError
from autofuse.ir.conditions import Mask, inside, mask_of
from autofuse.ir.extents import exact_div, greatest, known_factor, product, span
from autofuse.ir.index import ZERO, Index, Var, delinearize
from autofuse.ir.nest import Mode
from autofuse.ir.vectors import WORD

MOST_TURNS = 32  # unrolled
NEAR = 64  # elements: addresses this close share a window


def _block_loops(frame: Frame, array: Array, address: Index) -> list[Var]:
    """The loops that move `address` while the cache stays the same."""
    threads = [loop for loop in frame.having(Mode.THREAD) if loop in address.variables]
    loops = threads + frame.inside(array.name, address.variables)
    if address.has_lookups or any(address.stride(loop) is None for loop in loops):
        raise ScheduleError(
            f"cannot stage {array.name}: its index {address} is not linear in {loops}. Do not merge them."
        )
    return loops


class _Sweep:
    """All threads of the block over `count` vectors: each thread takes a few turns in every lap."""

    def __init__(self, frame: Frame, count: int) -> None:
        turns = -(-count // frame.threads)
        self.turn = frame.counter("turn", min(turns, MOST_TURNS))
        self._lap = frame.counter("lap", -(-turns // MOST_TURNS))
        self.number = position_in([self._lap, self.turn, frame.thread])
        self.mask = mask_of(inside(self.number, count))

    def run(self, *phases: list[Statement], held: Sequence[Statement] = ()) -> list[Statement]:
        """Each lap declares what is `held`, and each phase takes all its turns before the next begins."""
        turns = [statement for phase in phases for statement in repeated(self.turn, guarded(self.mask, phase))]
        return repeated(self._lap, [*held, *turns], Mode.SERIAL)


def staged_reads(frame: Frame, source: Array, addresses: Sequence[Index]) -> dict[Index, Read]:
    """For each address, the same element in shared memory."""
    groups: list[list[Index]] = []
    for address in sorted(dict.fromkeys(addresses), key=lambda address: address.constant):
        near = (group for group in groups if (address - group[-1]).bounds in [(gap, gap) for gap in range(NEAR)])
        if group := next(near, None):
            group.append(address)
        else:
            groups.append([address])
    reads: dict[Index, Read] = {}
    for group in groups:
        window = Window(frame, source, group[0], (group[-1] - group[0]).constant)
        reads |= {address: Read(window.array, window.index + (address - group[0])) for address in group}
    return reads


class Window(Stage):
    """Rows of consecutive elements. Each starts at its own aligned address, found at run time if need be."""

    early = True

    def __init__(self, frame: Frame, source: Array, address: Index, reach: int) -> None:
        loops = _block_loops(frame, source, address)
        super().__init__(frame, set(frame.serial(address.variables)) - set(loops), (), ())
        self.source, self.width = source, max(source.alignment // source.dtype.itemsize, 1)
        length, along = reach + 1, []
        for loop in sorted(loops, key=lambda loop: abs(greatest(address.terms[loop]))):
            if isinstance(stride := address.terms[loop], int) and 0 < stride <= length + self.width:
                length += stride * (greatest(loop.extent) - 1)
                along.append(loop)
        self.rows = [loop for loop in loops if loop not in along]
        self.row_sizes = [greatest(row.extent) for row in self.rows]
        start = address.without(along)
        lead = start % self.width
        self.aligned_start = start - lead
        self.vectors = -(-(length + greatest(lead.bounds[1])) // self.width)
        self.pitch = self.vectors * self.width
        if self.rows and self.vectors % 2 == 0:
            self.pitch += self.width  # an odd count of vectors spreads a column over the banks
        size = product([*self.row_sizes, self.pitch])
        if size * source.dtype.itemsize > frame.kernel.device.shared_bytes:
            raise ScheduleError(
                f"cannot stage {source.name}: a block touches {size} elements. Cache it at an inner loop."
            )
        self.array = frame.shared(f"{source.name}_shared", source.dtype, size)
        self.array.stage = self
        self.index = position_in(self.rows, self.row_sizes) * self.pitch + lead + (address - start)

    def before(self, is_in_loop: bool) -> list[Statement]:
        return [Synchronize("barrier")] if is_in_loop else []

    def body(self) -> list[Statement]:
        frame, width, source = self.frame, self.width, self.source
        sweep = _Sweep(frame, product([*self.row_sizes, self.vectors]))
        row, column = sweep.number // self.vectors, sweep.number % self.vectors * width
        if not self.rows:
            row, column = ZERO, sweep.number * width
        address = (
            self.aligned_start.substitute(dict(zip(self.rows, delinearize(row, self.row_sizes), strict=True))) + column
        )
        place = row * self.pitch + column
        if width * source.dtype.itemsize < WORD:
            low, high = source.address_range
            element = Read(source, address, mask_of([address - low, -address + high]))
            return sweep.run([Assign([(self.array, place, element)])])
        # All loads come before the first store, so that they are in flight together.
        held = Array(
            frame.name(f"{source.name}_moved"), source.dtype, "register", sweep.turn.extent * width, is_packed=True
        )
        slot = Index.of(sweep.turn) * width
        load = load_vector(frame, held, slot, source, address, width)
        return sweep.run(load, [Transfer(self.array, place, held, slot, width)], held=declared(held))

    def after(self) -> list[Statement]:
        return [Synchronize("barrier")]


class _Collect(Store):
    def before(self, is_in_loop: bool) -> list[Statement]:
        return [Synchronize("barrier")] if is_in_loop else []

    def after(self) -> list[Statement]:
        return [Synchronize("barrier")]


class StagedStore(Stage):
    """Collects a block's results in shared memory, and then writes them out in order.

    The result is dense and every element has one writer. So if each block starts at a multiple of `length` and writes
    less than `length` past its start, it writes everything up to the next start, and the copy needs no other mask.
    """

    def __init__(
        self, frame: Frame, target: Array, address: Index, value: Value, mask: Mask, loops: Sequence[Var]
    ) -> None:
        local = _block_loops(frame, target, address)
        self.target, self.start = target, address.without(local)
        offset, total = address - self.start, target.address_range[1] + 1
        self.length = self.start.known_factor or total
        is_dense = target.buffer is not None and target.buffer.role != "input"
        if not (
            is_dense
            and isinstance(self.length, int)
            and span(offset.bounds[0])[0] >= 0
            and _greatest(offset, mask) < self.length
        ):
            raise ScheduleError(f"cannot stage {target.name}: a block does not write one unbroken range of it.")
        inner = frame.inside(target.name, loops)
        outer = [loop for loop in loops if loop not in inner]
        self.array = frame.shared(f"{target.name}_shared", target.dtype, self.length)
        self.array.stage = _Collect(frame, self.array, offset, value, mask, inner, outer)
        # A block is idle, or else its first thread writes the first element.
        first = dict.fromkeys([*inner, *frame.having(Mode.THREAD)], ZERO)
        self.is_active = mask_of(condition.substitute(first) for condition in mask)
        strides = [condition.stride(loop) for condition in mask for loop in first]
        if any(stride is None or greatest(stride) > 0 for stride in strides):
            raise ScheduleError(f"cannot stage {target.name}: the block's first element may be masked off.")
        super().__init__(frame, (), outer, [Read(self.array, ZERO)])

    def body(self) -> list[Statement]:
        frame, target = self.frame, self.target
        width = math.gcd(
            known_factor(self.length) if self.start.terms else 0, target.alignment // target.dtype.itemsize
        )
        width = width if width * target.dtype.itemsize >= WORD else 1
        sweep, lane = _Sweep(frame, -(-self.length // width)), frame.counter("lane", width)
        place = sweep.number * width
        element = place + Index.of(lane)
        scalar: list[Statement] = [Assign([(target, self.start + element, Read(self.array, element))])]
        held = Array(frame.name(f"{target.name}_moved"), target.dtype, "register", width, is_packed=True)
        moves: list[Statement] = [
            *declared(held),
            Transfer(held, ZERO, self.array, place, width),
            Transfer(target, self.start + place, held, ZERO, width),
        ]
        mask = mask_of([*inside(element, self.length), -(self.start + element) + target.address_range[1]])
        copy = whole_or_edge(mask, [lane], moves if width > 1 else scalar, scalar)
        return guarded(self.is_active, sweep.run(copy))


def _greatest(offset: Index, mask: Mask) -> int:
    """A bound on `offset` where `mask` holds: adding a multiple of a condition can only raise it."""
    for condition in mask:
        if condition.terms and condition.terms.keys() <= offset.terms.keys():
            atom, scale = next(iter(condition.terms.items()))
            times = exact_div(offset.terms[atom], -scale)
            if isinstance(times, int) and times > 0:
                offset = min(offset, offset + condition * times, key=lambda bound: greatest(bound.bounds[1]))
    return greatest(offset.bounds[1])
