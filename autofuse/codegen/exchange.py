"""Finishing folds between threads: by shuffles within a warp, then shared memory, then the cluster.

Afterwards every thread that shares a result has the same bits of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autofuse.codegen.folds import Fold, State
from autofuse.codegen.frame import Frame, position_in
from autofuse.codegen.lanes import Lanes, Pool
from autofuse.codegen.loops import (
    Array,
    Assign,
    Read,
    Receive,
    Send,
    Statement,
    Synchronize,
    Value,
    converted,
    guarded,
    repeated,
)
from autofuse.ir.conditions import inside, mask_of
from autofuse.ir.device import WARP
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import greatest, product, tidy
from autofuse.ir.index import ZERO, Index, Var, linearize
from autofuse.ir.nest import Mode
from autofuse.ir.vectors import WORD

# Past this many combining steps a thread, the block shares out the work instead of repeating it in every thread.
MOST_STEPS = 24
MOST_BYTES = 64 * 2**10


@dataclass(frozen=True)
class _Table:
    """A fold's states in shared memory: [slot][part][owner], where an owner is a thread with results of its own."""

    fold: Fold
    arrays: list[Array]
    pitch: int
    owners: int

    def entry(self, slot: Index, part: Index, owner: Index) -> State:
        pairs = zip(self.arrays, self.fold.state, strict=True)
        return tuple(converted(Read(array, self._index(slot, part, owner)), like.dtype) for array, like in pairs)

    def stores(self, slot: Index, part: Index, owner: Index, state: State) -> list[tuple[Array, Index, Value]]:
        pairs = zip(self.arrays, state, strict=True)
        return [(array, self._index(slot, part, owner), converted(value, array.dtype)) for array, value in pairs]

    def _index(self, slot: Index, part: Index, owner: Index) -> Index:
        return slot * self.pitch + part * self.owners + owner


class Exchange:
    """For folds that all reduce across the same loops, so that they share their barriers."""

    def __init__(self, frame: Frame, folds: Sequence[Fold]) -> None:
        self.frame, self.folds = frame, folds
        threads, across = frame.having(Mode.THREAD), folds[0].across
        self.cluster = next((loop for loop in across if frame.modes[loop] is Mode.CLUSTER), None)
        self.reduced = [loop for loop in threads if loop in across]
        kept = [loop for loop in threads if loop not in across]
        self.owner, self.owners = position_in(kept), _count(kept)
        self.slots = sum(_count(fold.slots) for fold in folds)
        self.lanes: dict[Var, Lanes] = {}
        for loop in self.reduced:
            stride = _count(threads[threads.index(loop) + 1 :])
            count = math.gcd(_count([loop]), WARP // stride) if WARP % stride == 0 else 1
            self.lanes[loop] = Lanes(count, stride, Index.of(loop) % count)

    def statements(self, is_in_loop: bool) -> list[Statement]:
        statements = self._within_block()
        if self.cluster:
            statements += self._within_cluster(self.cluster)
        # The next iteration must not overwrite the tables while a thread still reads them.
        if is_in_loop and any(isinstance(statement, Synchronize | Receive) for statement in statements):
            statements.append(Synchronize("cluster_barrier" if self.cluster else "barrier"))
        return statements

    def _within_block(self) -> list[Statement]:
        in_warp, threads = math.prod(lanes.count for lanes in self.lanes.values()), _count(self.reduced)
        size = sum(_count(fold.slots) * value.dtype.itemsize for fold in self.folds for value in fold.state)
        shuffles = in_warp > 1 and (
            in_warp == threads
            or self.slots * math.log2(in_warp) <= MOST_STEPS
            or size * self.frame.threads > MOST_BYTES
        )
        groups = [lanes if shuffles else Lanes() for lanes in self.lanes.values()]
        statements = (
            self._each(lambda fold, _: self._pooled(fold, groups, 1, lambda _: fold.result)) if shuffles else []
        )
        sizes = [_count([loop]) // lanes.count for loop, lanes in zip(self.reduced, groups, strict=True)]
        if (parts := math.prod(sizes)) == 1:
            return statements
        digits = [Index.of(loop) // lanes.count for loop, lanes in zip(self.reduced, groups, strict=True)]
        tables, part = self._tables(parts), linearize(digits, sizes)
        publish = self._each(lambda fold, slot: [Assign(tables[fold].stores(slot, part, self.owner, fold.result))])
        leaders = mask_of(-lanes.own for lanes in groups)
        return [*statements, *guarded(leaders, publish), Synchronize("barrier"), *self._gather(tables, parts)]

    def _within_cluster(self, cluster: Var) -> list[Statement]:
        """Every block sends its state to every block, so that none reads from a block that may have ended."""
        blocks, senders = _count([cluster]), _count(self.reduced)
        tables, mailbox = self._tables(blocks), self.frame.shared("mailbox", DType.UINT64, 1)
        turn = self.frame.counter("turn", -(-blocks // senders))
        rank = Index.of(turn) * senders + position_in(self.reduced)

        def send(fold: Fold, slot: Index) -> list[Statement]:
            return [Send(tables[fold].stores(slot, Index.of(cluster), self.owner, fold.result), rank, mailbox)]

        size = sum(
            product(loop.extent for loop in fold.slots) * array.dtype.itemsize
            for fold, table in tables.items()
            for array in table.arrays
        )
        return [
            *repeated(turn, guarded(mask_of(inside(rank, blocks)), self._each(send))),
            Receive(mailbox, tidy(size * self.owners * blocks)),
            *self._gather(tables, blocks),
        ]

    def _gather(self, tables: dict[Fold, _Table], parts: int) -> list[Statement]:
        """Leaves the combination of all parts in each thread's accumulators."""
        widest = max(self.lanes.values(), key=lambda lanes: lanes.count, default=Lanes())
        count = min(widest.count, 1 << (parts - 1).bit_length())
        if self.slots * (-(-parts // count) + math.log2(count)) <= MOST_STEPS:
            lanes = Lanes(count, widest.stride, widest.own % count)

            def gathered(fold: Fold, slot: Index) -> list[Statement]:
                return self._pooled(fold, [lanes], parts, lambda part: tables[fold].entry(slot, part, self.owner))

            return self._each(gathered)
        totals = self._tables(1)
        return [
            *(statement for fold in self.folds for statement in self._share_out(tables[fold], parts, totals[fold])),
            Synchronize("barrier"),
            *self._each(lambda fold, slot: [fold.assigned(totals[fold].entry(slot, ZERO, self.owner))]),
        ]

    def _pooled(
        self, fold: Fold, groups: Sequence[Lanes], parts: int, part: Callable[[Index], State]
    ) -> list[Statement]:
        pool = Pool(self.frame, fold.name, groups, parts)
        state = pool.combine(fold.reducer, part)
        return [*pool.statements, fold.assigned(state)]

    def _share_out(self, table: _Table, parts: int, totals: _Table) -> list[Statement]:
        """A few lanes combine each result, and enter it in `totals`."""
        frame, fold = self.frame, table.fold
        results, count = _count(fold.slots) * self.owners, self._helpers(fold, parts)
        turn = frame.counter("turn", -(-results * count // frame.threads))
        number = Index.of(turn) * (frame.threads // count) + Index.of(frame.thread) // count
        lanes = Lanes(count, 1, Index.of(frame.thread) % count)
        # Idle lanes repeat a result, because a shuffle needs the whole warp.
        slot, owner = number % results // self.owners, number % results % self.owners
        pool = Pool(frame, fold.name, [lanes], parts)
        state = pool.combine(fold.reducer, lambda part: table.entry(slot, part, owner))
        is_writer = mask_of([-lanes.own, *inside(number, results)])
        entered = guarded(is_writer, [Assign(totals.stores(slot, ZERO, owner, state))])
        return repeated(turn, [*pool.statements, *entered], Mode.UNROLLED if turn.extent <= 8 else Mode.SERIAL)

    def _helpers(self, fold: Fold, parts: int) -> int:
        threads = self.frame.threads
        wanted = min(WARP, parts, max(threads // (_count(fold.slots) * self.owners), 1))
        return math.gcd(1 << (wanted.bit_length() - 1), threads)

    def _each(self, body: Callable[[Fold, Index], list[Statement]]) -> list[Statement]:
        """`body` for each slot of each fold."""
        slots = {fold: position_in(fold.slots, [greatest(loop.extent) for loop in fold.slots]) for fold in self.folds}
        return [part for fold, slot in slots.items() for part in self.frame.nested(fold.slots, body(fold, slot))]

    def _tables(self, parts: int) -> dict[Fold, _Table]:
        tables = {}
        for fold in self.folds:
            slots = _count(fold.slots)
            padding = self._helpers(fold, parts) * self.owners % WARP if parts > 1 and slots > 1 else 0
            pitch = parts * self.owners + padding
            dtypes = [value.dtype if value.dtype.itemsize >= WORD else DType.INT32 for value in fold.state]
            arrays = [self.frame.shared(f"{fold.name}_parts", dtype, slots * pitch) for dtype in dtypes]
            tables[fold] = _Table(fold, arrays, pitch, self.owners)
        return tables


def _count(loops: Sequence[Var]) -> int:
    return math.prod(greatest(loop.extent) for loop in loops)
