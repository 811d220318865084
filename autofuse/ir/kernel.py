"""One kernel of a schedule. Each transformation checks first and then returns a new kernel."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from autofuse.errors import ScheduleError
from autofuse.ir.buffers import Buffer, Stored, Write, memory_orders
from autofuse.ir.device import MAX_THREADS, Device
from autofuse.ir.domain import Access, Domain, Reduction
from autofuse.ir.extents import greatest, product, span
from autofuse.ir.graph import Node, Reduce, nodes_of
from autofuse.ir.index import Var
from autofuse.ir.nest import Mode, Nest
from autofuse.ir.nodes import Nodes
from autofuse.ir.partition import Examples, stored, updates_what_it_reads
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.ir.uses import variables_of
from autofuse.ir.vectors import missing_fact, realigned_width, run_of

MAX_UNROLLED = 1024  # iterations of one loop
MAX_LANES = 256  # elements in a thread's vector tile
MAX_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class Partial:
    """A reduction of which this kernel leaves one state for each iteration of `loops`, in `buffers`."""

    reduction: Reduction
    loops: tuple[Var, ...]
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Tensors are named as in `tensors`. A position of None is outside every serial loop."""

    device: Device
    domain: Domain
    writes: tuple[Write, ...]
    nest: Nest
    partials: Mapping[Hashable, Partial] = field(default_factory=dict)  # by fold
    factored: Mapping[Hashable, tuple[Var, ...]] = field(default_factory=dict)  # partials held in registers
    positions: Mapping[str, Var | None] = field(default_factory=dict)
    shared: frozenset[str] = frozenset()
    streamed: frozenset[str] = frozenset()
    prefetched: Mapping[str, tuple[Var, int]] = field(default_factory=dict)  # along a loop, so far ahead
    occupancy: int = 0
    is_scheduled: bool = False

    @staticmethod
    def of(writes: Sequence[Write], device: Device) -> Kernel:
        domain = Domain(writes)
        return Kernel(device, domain, tuple(writes), Nest.over(domain.axes))

    @cached_property
    def roots(self) -> list[Node]:
        unfinished = (partial.reduction.components[0] for partial in self.partials.values())
        return [*(write.node for write in self.writes), *unfinished]

    @cached_property
    def tensors(self) -> dict[str, Node]:
        return {node.name: node for node in nodes_of(self.roots) if node.name}

    @cached_property
    def reductions(self) -> list[Reduction]:
        """Producers first."""
        folds = {node.fold: None for node in nodes_of(self.roots) if isinstance(node, Reduce)}
        return [self.domain.reductions[fold] for fold in folds]

    @cached_property
    def accesses(self) -> list[Access]:
        written = {write.buffer for write in self.writes}
        read = {node.buffer for node in self.tensors.values() if isinstance(node, Stored)}
        return [access for access in self.domain.accesses if access.buffer in (written if access.is_write else read)]

    def loop(self, name: str) -> Var:
        for loop in self.nest.loops:
            if loop.name == name:
                return loop
        raise ScheduleError(f"there is no loop {name!r}. The loops are {self.nest.loops}.")

    def tensor(self, name: str) -> Node:
        if name not in self.tensors:
            raise ScheduleError(f"this kernel has no tensor {name!r}. Print the schedule's kernels to see their names.")
        return self.tensors[name]

    def reduction(self, name: str) -> Reduction:
        node = self.tensor(name)
        if not isinstance(node, Reduce):
            raise ScheduleError(f"{name} is not a reduction. The reductions are {[r.name for r in self.reductions]}.")
        return self.domain.reductions[node.fold]

    def folds(self, reduction: Reduction, loop: Var) -> bool:
        """Whether this kernel combines the values that `reduction` takes along `loop`."""
        partial = self.partials.get(reduction.components[0].fold)
        return self.nest.origins[loop] <= reduction.reduced and not (partial and loop in partial.loops)

    def split(self, loop: Var, factor: int) -> tuple[Kernel, Var, Var]:
        self._require_plain("split", loop)
        if type(factor) is not int or not 1 <= factor < 2**31:
            raise ScheduleError(f"cannot split {loop} by {factor!r}. Use a positive integer below 2**31.")
        nest, outer, inner = self.nest.split(loop, factor)
        return self._with(nest, {loop: inner}), outer, inner

    def merge(self, outer: Var, inner: Var) -> tuple[Kernel, Var]:
        self._require_plain("merge", outer, inner)
        if outer == inner:
            raise ScheduleError(f"cannot merge {outer} with itself. Name two loops.")
        for reduction in self.reductions:
            if len({self.nest.origins[loop] <= reduction.reduced for loop in (outer, inner)}) > 1:
                raise ScheduleError(
                    f"cannot merge {outer} and {inner}: {reduction.name} reduces one of them and not the other. "
                    "Keep them apart; several loops may be bound or vectorized together."
                )
        nest, merged = self.nest.merge(outer, inner)
        return self._with(nest, {outer: merged, inner: merged}), merged

    def reorder(self, loops: Sequence[Var]) -> Kernel:
        if len(set(loops)) < len(loops):
            raise ScheduleError(f"cannot reorder {list(loops)}. Name each loop once.")
        nest = self.nest.reorder(loops)
        vectors = nest.having(Mode.VECTOR)
        if vectors and nest.loops[-len(vectors) :] != vectors:
            raise ScheduleError(f"cannot move a loop inside the vector loops {vectors}. Reorder before vectorizing.")
        return self._with(nest)

    def reverse(self, loop: Var) -> Kernel:
        if self.nest.modes[loop] is Mode.VECTOR:
            raise ScheduleError(f"cannot reverse {loop}: a vector's lanes ascend. Reverse a loop around it.")
        return self._with(self.nest.reverse(loop))

    def align(self, loop: Var, name: str, width: int) -> tuple[Kernel, Var]:
        self._require_plain("align", loop)
        starts = [access.address for access in self.accesses if access.buffer.name == name]
        if not starts or loop not in self.domain.axes or starts[0].stride(loop) != 1 or not 1 < width <= MAX_LANES:
            raise ScheduleError(
                f"cannot align {loop} to {name} by {width}. Name a whole axis, a tensor in memory that is contiguous "
                "along it, and a vector width."
            )
        start = starts[0].without([loop])
        spans = [
            *(r.kept | r.reduced for r in self.reductions),
            *(variables_of(home) for home in self.domain.homes.values()),
        ]
        if (
            start.has_lookups
            or any(loop in axes and not start.variables <= axes for axes in spans)
            or any(loop in r.kept and start.variables & r.reduced for r in self.reductions)
        ):
            raise ScheduleError(
                f"cannot align {loop} to {name}: its offset changes with {start}, which not every tensor along {loop} "
                "follows. Use narrower vectors."
            )
        offset = self.nest.at(start) % width
        if loop in offset.variables:
            raise ScheduleError(f"cannot align {loop} to {name}: an earlier window moves with it. Align only one.")
        nest, window = self.nest.shift(loop, offset)
        return self._with(nest, {loop: window}), window

    def bind(self, loop: Var, mode: Mode) -> Kernel:
        self._require_serial("bind", loop)
        nest = self.nest.marked(loop, mode)
        count = nest.count(mode)
        if mode is Mode.GRID:
            if folding := [reduction.name for reduction in self.reductions if self.folds(reduction, loop)]:
                raise ScheduleError(
                    f"cannot bind {loop} to the grid: {folding[0]} reduces it, and blocks cannot wait for each other. "
                    f"First rfactor({folding}, {loop.name!r}, 'global')."
                )
            if span(count)[0] > MAX_BLOCKS:
                raise ScheduleError(f"cannot bind {loop} to the grid: {count} blocks are too many. Split it.")
        elif not self.device.is_gpu:
            raise ScheduleError(f"cannot bind {loop} to a {mode} on the CPU. Its threads share the 'grid' loops.")
        else:
            limit = MAX_THREADS if mode is Mode.THREAD else self.device.max_cluster
            if not isinstance(count, int) or count > limit or len(nest.having(Mode.CLUSTER)) > 1:
                raise ScheduleError(
                    f"cannot bind {loop}: that makes {count} iterations on the {mode} level, where {self.device.name} "
                    f"takes a fixed number up to {limit}, and a cluster a single loop. Split off a smaller loop."
                )
        return self._with(nest)

    def unroll(self, loop: Var) -> Kernel:
        self._require_serial("unroll", loop)
        if greatest(loop.extent) > MAX_UNROLLED:
            raise ScheduleError(f"cannot unroll {loop}: it may pass {MAX_UNROLLED} iterations. Split it first.")
        if isinstance(loop.extent, int):
            return self._with(self.nest.marked(loop, Mode.UNROLLED))
        self._require_plain("unroll", loop)
        nest, padded = self.nest.pad(loop)  # a fixed count keeps the arrays that it indexes in registers
        return self._with(nest.marked(padded, Mode.UNROLLED), {loop: padded})

    def vectorize(self, loop: Var) -> Kernel:
        self._require_serial("vectorize", loop)
        self._require_no_prefetch("vectorize", loop)
        nest = self.nest.marked(loop, Mode.VECTOR)
        lanes = nest.count(Mode.VECTOR)
        if not isinstance(lanes, int) or lanes > MAX_LANES:
            raise ScheduleError(f"cannot vectorize {loop}: that makes {lanes} lanes. Split off at most {MAX_LANES}.")
        if not self.device.is_gpu:  # its vector loads take any alignment, and gather at worst
            return self._with(nest)
        reasons, widths = [], [1]
        for access in self.accesses:
            buffer, itemsize = access.buffer, access.buffer.dtype.itemsize
            run = run_of(nest.at(access.address), nest.having(Mode.VECTOR), itemsize, buffer.alignment)
            if loop in run.loops and not access.is_write and realigned_width(run, itemsize, buffer.alignment):
                return self._with(nest)
            if loop in run.loops:
                width = math.gcd(run.length, MAX_ALIGNMENT // itemsize)
                reason = missing_fact(run, buffer, width, access.is_write)
                if reason is None:
                    return self._with(nest)
                reasons.append(reason)
                widths.append(run.exact_width)
        if not reasons:
            raise ScheduleError(f"cannot vectorize {loop}: no tensor is proved contiguous along it. Unroll it instead.")
        narrower = f"Use width {max(widths)}, or" if max(widths) > 1 else "Unroll it instead, or"
        raise ScheduleError(
            f"cannot vectorize {loop} by {loop.extent}: {reasons[0]}. {narrower} align() the axis first."
        )

    def compute_at(self, name: str, loop: Var | None) -> Kernel:
        node = None if name in self.shared else self.tensor(name)
        if loop is not None and self.nest.modes[loop] is Mode.VECTOR:
            raise ScheduleError(f"cannot compute {name} inside the vector loop {loop}. Name a loop around it.")
        if isinstance(node, Reduce):
            reduction = self.reduction(name)
            around = self.nest.loops[: self.nest.loops.index(loop) + 1] if loop else []
            for outer in around:
                if self.folds(reduction, outer) and not self.nest.modes[outer].is_parallel:
                    raise ScheduleError(
                        f"cannot compute {name} inside {loop}: its value is complete only after the loop {outer}. "
                        f"Name a loop outside {outer}, or reorder."
                    )
            name = reduction.name
        return replace(self, positions={**self.positions, name: loop}, is_scheduled=True)

    def share(self, name: str) -> Kernel:
        if not self.device.is_gpu:
            raise ScheduleError(f"cannot put {name} in shared memory on the CPU. Use 'register'.")
        if all(access.buffer.name != name for access in self.accesses) and isinstance(self.tensor(name), Reduce):
            raise ScheduleError(f"cannot put {name} in shared memory: a reduction's state stays with its threads.")
        self.require_no_update(f"stage {name}")
        return replace(self, shared=self.shared | {name}, is_scheduled=True)

    def prefetch(self, name: str, loop: Var, distance: int) -> Kernel:
        if self.nest.modes[loop] is Mode.VECTOR or type(distance) is not int or not 0 < distance < 2**31:
            raise ScheduleError(
                f"cannot prefetch {name} {distance!r} iterations of {loop} ahead. "
                "Name a loop around the vectors, and a positive integer."
            )
        return replace(self, prefetched={**self.prefetched, name: (loop, distance)}, is_scheduled=True)

    def require_no_update(self, action: str) -> None:
        if updates_what_it_reads(self.writes):
            raise ScheduleError(
                f"cannot {action}: the kernel updates an argument in place. Return a new array instead."
            )

    def factor_locally(self, reductions: Sequence[Reduction], loops: Sequence[Var]) -> Kernel:
        self._require_factorable(reductions, loops)
        factored = {reduction.components[0].fold: tuple(loops) for reduction in reductions}
        return replace(self, factored={**self.factored, **factored}, is_scheduled=True)

    def factor_globally(
        self, reductions: Sequence[Reduction], loops: Sequence[Var], examples: Examples
    ) -> tuple[Kernel, list[Write]]:
        """The kernel that stops at the partial states, and the results that are left for later kernels."""
        self._require_factorable(reductions, loops)
        folds = {reduction.components[0].fold: reduction for reduction in reductions}
        if not self.partials.keys().isdisjoint(folds):
            raise ScheduleError("a reduction is left partial only once. Name all its loops in one rfactor.")
        unfinished = [*reductions, *(partial.reduction for partial in self.partials.values())]
        needed = nodes_of(operand for reduction in unfinished for operand in reduction.components[0].operands)
        for node in needed:
            if isinstance(node, Reduce) and node.fold in folds:
                raise ScheduleError(
                    f"cannot leave {node} partial: another partial needs it. Store it in 'global' first."
                )
        partials = {fold: _partial(reduction, tuple(loops), examples) for fold, reduction in folds.items()}
        states = {fold: tuple(map(stored, partial.buffers)) for fold, partial in partials.items()}

        def combined(old: Node, new: Node) -> Node:
            if isinstance(old, Reduce) and old.fold in folds:
                return replace(old, operands=states[old.fold], axes=(0,))
            return new

        def waits(write: Write) -> bool:
            return any(isinstance(node, Reduce) and node.fold in folds for node in nodes_of([write.node]))

        later = [write for write in self.writes if waits(write) or write.buffer.role == "input"]
        rebuilt = Nodes().rewrite((write.node for write in later), combined)
        remaining = tuple(write for write in self.writes if write not in later)
        kernel = replace(self, writes=remaining, partials={**self.partials, **partials}, is_scheduled=True)
        return kernel, [Write(write.buffer, rebuilt[write.node]) for write in later]

    def _require_factorable(self, reductions: Sequence[Reduction], loops: Sequence[Var]) -> None:
        if not reductions or not loops or len(set(loops)) < len(loops):
            raise ScheduleError("rfactor needs a reduction and a loop. Name each once.")
        for reduction in reductions:
            for loop in loops:
                if not self.folds(reduction, loop):
                    reduced = self.nest.loops_of(reduction.reduced)
                    raise ScheduleError(f"cannot rfactor {reduction.name} along {loop}. It reduces {reduced}.")

    def _require_serial(self, action: str, loop: Var) -> None:
        if self.nest.modes[loop] is not Mode.SERIAL:
            raise ScheduleError(f"cannot {action} {loop}: it is a {self.nest.modes[loop]} loop. Do that step earlier.")

    def _require_plain(self, action: str, *loops: Var) -> None:
        pinned = [*self.factored.values(), *(partial.loops for partial in self.partials.values())]
        for loop in loops:
            self._require_serial(action, loop)
            if any(loop in group for group in pinned):
                raise ScheduleError(f"cannot {action} {loop}: it indexes partial results. Do that before rfactor.")
            self._require_no_prefetch(action, loop)

    def _require_no_prefetch(self, action: str, loop: Var) -> None:
        if any(loop == ahead for ahead, _ in self.prefetched.values()):
            raise ScheduleError(f"cannot {action} {loop}: a prefetch runs ahead along it. Do that before prefetch.")

    def _with(self, nest: Nest, successors: Mapping[Var | None, Var] | None = None) -> Kernel:
        positions = {name: (successors or {}).get(loop, loop) for name, loop in self.positions.items()}
        return replace(self, nest=nest, positions=positions, is_scheduled=True)


def _partial(reduction: Reduction, loops: tuple[Var, ...], examples: Examples) -> Partial:
    node = reduction.components[0]
    if not reduction.is_whole:
        raise ScheduleError(f"cannot leave {node} partial: only part of it is computed. Store it in 'global' first.")
    shape = (product(loop.extent for loop in loops), *node.shape)
    order = [0, *(axis + 1 for axis in memory_orders([node], examples)[0])]
    buffers = (
        Buffer.dense(
            f"{node.operands[0].name}_{node.name}_part{number}", "scratch", operand.dtype.compute, shape, order
        )
        for number, operand in enumerate(node.operands)
    )
    return Partial(reduction, loops, tuple(buffers))
