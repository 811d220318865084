"""Finishing folds between threads: by shuffles within a warp, then shared memory, then the cluster.

Afterwards every thread that shares a result has the same bits of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autofuse.codegen.folds import Fold, State, identity_of
from autofuse.codegen.frame import Frame, position_in
from autofuse.codegen.loops import Array, Assign, Read, Shuffle, Statement, Synchronize, do, guarded, repeated
from autofuse.codegen.stages import declared
from autofuse.ir.conditions import inside, mask_of
from autofuse.ir.device import WARP
from autofuse.ir.extents import greatest
from autofuse.ir.index import ZERO, Index, Var, linearize
from autofuse.ir.nest import Mode

# Past this many combining steps a thread, the block shares out the work instead of repeating it in every thread.
MOST_STEPS = 24
MOST_BYTES = 64 * 2**10


@dataclass(frozen=True)
class Lanes:
    """`count` lanes of a warp, `stride` apart; both are powers of two. This thread is number `own` of them."""

    count: int
    stride: int
    own: Index


@dataclass(frozen=True)
class _Table:
    """A fold's states in shared memory: [slot][part][owner], where an owner is a thread with results of its own."""

    arrays: list[Array]
    pitch: int
    owners: int

    def index(self, slot: Index, part: Index, owner: Index) -> Index:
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
            count = math.gcd(loop.extent, WARP // stride) if WARP % stride == 0 else 1
            self.lanes[loop] = Lanes(count, stride, Index.of(loop) % count)

    def statements(self, is_in_loop: bool) -> list[Statement]:
        statements = self._within_block()
        if self.cluster:
            statements += self._within_cluster(self.cluster)
        # The next iteration must not overwrite the tables while a thread still reads them.
        if is_in_loop and any(isinstance(statement, Synchronize) for statement in statements):
            statements.append(Synchronize("cluster_barrier" if self.cluster else "barrier"))
        return statements

    def _within_block(self) -> list[Statement]:
        in_warp, threads = math.prod(lanes.count for lanes in self.lanes.values()), _count(self.reduced)
        size = sum(_count(fold.slots) * value.dtype.itemsize for fold in self.folds for value in fold.state)
        shuffles = (
            in_warp == threads
            or self.slots * math.log2(in_warp) <= MOST_STEPS * 0.75
            or size * self.frame.thread.extent > MOST_BYTES
        )
        groups = list(self.lanes.values()) if shuffles else [Lanes(1, 1, ZERO)] * len(self.reduced)
        statements = self._each(lambda fold, _: self._butterfly(fold, groups, fold.result, fold.assigned))
        sizes = [loop.extent // lanes.count for loop, lanes in zip(self.reduced, groups, strict=True)]
        if (parts := math.prod(sizes)) == 1:
            return statements
        part = linearize(
            [Index.of(loop) // lanes.count for loop, lanes in zip(self.reduced, groups, strict=True)], sizes
        )
        tables = self._tables(parts)
        publish = self._each(lambda fold, slot: [self._entered(tables[fold], slot, part, fold.result)])
        leaders = mask_of(-lanes.own for lanes in groups)
        return [*statements, *guarded(leaders, publish), Synchronize("barrier"), *self._gather(tables, parts)]

    def _within_cluster(self, cluster: Var) -> list[Statement]:
        """Every block sends its state to every block, so that none reads from a block that may have ended."""
        tables, senders = self._tables(cluster.extent), _count(self.reduced)
        turn = self.frame.counter("turn", -(-cluster.extent // senders))
        rank = Index.of(turn) * senders + position_in(self.reduced)
        send = self._each(lambda fold, slot: [self._entered(tables[fold], slot, Index.of(cluster), fold.result, rank)])
        sent = repeated(turn, guarded(mask_of(inside(rank, cluster.extent)), send))
        return [*sent, Synchronize("cluster_barrier"), *self._gather(tables, cluster.extent)]

    def _gather(self, tables: dict[Fold, _Table], parts: int) -> list[Statement]:
        """Leaves the combination of all parts in each thread's accumulators."""
        widest = max(self.lanes.values(), key=lambda lanes: lanes.count, default=Lanes(1, 1, ZERO))
        count = min(widest.count, 1 << (parts - 1).bit_length())
        if self.slots * (-(-parts // count) + math.log2(count)) <= MOST_STEPS:
            lanes = Lanes(count, widest.stride, widest.own % count)
            return self._each(
                lambda fold, slot: self._combine(
                    fold, tables[fold], slot, self.owner, parts, lanes, fold.result, fold.assigned
                )
            )
        totals = self._tables(1)
        return [
            *(
                statement
                for fold in self.folds
                for statement in self._share_out(fold, tables[fold], parts, totals[fold])
            ),
            Synchronize("barrier"),
            *self._each(lambda fold, slot: [fold.assigned(self._entry(totals[fold], slot, ZERO, self.owner))]),
        ]

    def _share_out(self, fold: Fold, table: _Table, parts: int, totals: _Table) -> list[Statement]:
        """A few lanes combine each result, and enter it in `totals`."""
        frame, threads = self.frame, self.frame.thread.extent
        results, count = _count(fold.slots) * self.owners, self._helpers(fold, parts)
        turn = frame.counter("turn", -(-results * count // threads))
        number = Index.of(turn) * (threads // count) + Index.of(frame.thread) // count
        lanes = Lanes(count, 1, Index.of(frame.thread) % count)
        # Idle lanes repeat a result, because a shuffle needs the whole warp.
        slot, owner = number % results // self.owners, number % results % self.owners
        arrays = [Array(frame.name(f"{fold.name}_sum"), value.dtype, "register") for value in fold.state]
        state: State = tuple(Read(array, ZERO) for array in arrays)

        def assigned(values: State) -> Assign:
            return Assign([(array, ZERO, value) for array, value in zip(arrays, values, strict=True)])

        entered = guarded(
            mask_of([-lanes.own, *inside(number, results)]), [self._entered(totals, slot, ZERO, state, owner=owner)]
        )
        combined = self._combine(fold, table, slot, owner, parts, lanes, state, assigned)
        return repeated(turn, [*declared(*arrays), *combined, *entered])

    def _helpers(self, fold: Fold, parts: int) -> int:
        threads = self.frame.thread.extent
        wanted = min(WARP, parts, max(threads // (_count(fold.slots) * self.owners), 1))
        return math.gcd(1 << (wanted.bit_length() - 1), threads)

    def _combine(
        self,
        fold: Fold,
        table: _Table,
        slot: Index,
        owner: Index,
        parts: int,
        lanes: Lanes,
        state: State,
        assigned: Callable[[State], Assign],
    ) -> list[Statement]:
        """Sets `state` to the combination of one result's parts, which `lanes` divide among themselves."""
        first = [assigned(self._entry(table, slot, lanes.own, owner))]
        nothing = [assigned(identity_of(fold.reducer, state))]
        statements = guarded(mask_of(inside(lanes.own, parts)), [*first], nothing)
        if parts > lanes.count:
            turn = self.frame.counter("turn", -(-parts // lanes.count) - 1)
            part = (Index.of(turn) + 1) * lanes.count + lanes.own
            update = assigned(fold.reducer.combine(do, state, self._entry(table, slot, part, owner)))
            mode = Mode.UNROLLED if turn.extent <= WARP else Mode.SERIAL
            statements += repeated(turn, guarded(mask_of(inside(part, parts)), [update]), mode)
        return statements + self._butterfly(fold, [lanes], state, assigned)

    def _butterfly(
        self, fold: Fold, groups: Sequence[Lanes], state: State, assigned: Callable[[State], Assign]
    ) -> list[Statement]:
        statements: list[Statement] = []
        for lanes in groups:
            for step in range(lanes.count.bit_length() - 1):
                other = tuple(Shuffle(value, Index.of(lanes.stride << step), is_xor=True) for value in state)
                statements.append(assigned(fold.reducer.combine(do, state, other)))
        if statements and len(state) > 1:  # such laws round differently with their operands swapped
            leader = Index.sum([(Index.of(self.frame.thread), 1), *((lanes.own, -lanes.stride) for lanes in groups)])
            statements.append(assigned(tuple(Shuffle(value, leader % WARP, is_xor=False) for value in state)))
        return statements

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
            arrays = [self.frame.shared(f"{fold.name}_parts", value.dtype, slots * pitch) for value in fold.state]
            tables[fold] = _Table(arrays, pitch, self.owners)
        return tables

    def _entered(
        self,
        table: _Table,
        slot: Index,
        part: Index,
        state: State,
        rank: Index | None = None,
        owner: Index | None = None,
    ) -> Assign:
        index = table.index(slot, part, owner or self.owner)
        return Assign([(array, index, value) for array, value in zip(table.arrays, state, strict=True)], rank)

    @staticmethod
    def _entry(table: _Table, slot: Index, part: Index, owner: Index) -> State:
        return tuple(Read(array, table.index(slot, part, owner)) for array in table.arrays)


def _count(loops: Sequence[Var]) -> int:
    return math.prod(greatest(loop.extent) for loop in loops)
