"""A schedule: a graph cut into kernels, and the list of steps that shaped them.

Loops and tensors are named by strings, and every primitive takes the number of the `kernel` that it applies to. A
primitive checks and then rewrites, so a refusal (`ScheduleError`) leaves the schedule as it was.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from autofuse.errors import ScheduleError
from autofuse.ir.buffers import Stored, Write
from autofuse.ir.concretize import Concrete
from autofuse.ir.device import Device
from autofuse.ir.graph import Reduce, listing
from autofuse.ir.kernel import Kernel
from autofuse.ir.nest import Mode
from autofuse.ir.partition import cut, partition
from autofuse.ir.rewrites import dependent_pairs, merge_pairs

FORMAT = 1
PRIMITIVES = (
    "split",
    "merge",
    "reorder",
    "reverse",
    "align",
    "bind",
    "vectorize",
    "unroll",
    "compute_at",
    "store_at",
    "separate",
    "cache",
    "stream",
    "prefetch",
    "rfactor",
    "merge_reductions",
    "occupy",
)
Names = str | Sequence[str]


class Step(NamedTuple):
    primitive: str
    arguments: tuple[Any, ...]
    kernel: int = 0

    def __str__(self) -> str:
        arguments = [*map(repr, self.arguments), *([f"kernel={self.kernel}"] if self.kernel else [])]
        return f"s.{self.primitive}({', '.join(arguments)})"


class Schedule:
    """Starts with as few kernels as can hold the graph, each a serial loop nest."""

    def __init__(self, concrete: Concrete, device: Device) -> None:
        self.concrete, self.device = concrete, device
        self.kernels = self._kernels_for(concrete.writes)
        self.steps: list[Step] = []

    def loops(self, *, kernel: int = 0) -> list[str]:
        """The names of a kernel's loops, outermost first."""
        return [loop.name for loop in self._kernel(kernel).nest.loops]

    def reductions(self, *, kernel: int = 0) -> list[str]:
        """The names of a kernel's reductions, producers first."""
        return [reduction.name for reduction in self._kernel(kernel).reductions]

    def split(self, loop: str, factor: int, *, kernel: int = 0) -> tuple[str, str]:
        """Returns the new outer and inner loop. Iterations past the end are masked.

        for i in range(n):      ->      for i_o in range(ceil(n / factor)):
                                            for i_i in range(factor):
        """
        old = self._kernel(kernel)
        new, outer, inner = old.split(old.loop(loop), factor)
        self._commit(Step("split", (loop, factor), kernel), new)
        return outer.name, inner.name

    def merge(self, outer: str, inner: str, *, kernel: int = 0) -> str:
        """Returns one loop over both. Where they are contiguous in a tensor, its index needs no division."""
        old = self._kernel(kernel)
        new, merged = old.merge(old.loop(outer), old.loop(inner))
        self._commit(Step("merge", (outer, inner), kernel), new)
        return merged.name

    def reorder(self, *loops: str, kernel: int = 0) -> None:
        """Puts `loops` in this order, in the places that they hold now.

        A reduction's initializer moves out of the loops that it folds, and its accumulator grows along the kept loops
        that end up inside them. Among thread loops, and among grid loops, the last is the fastest.
        """
        old = self._kernel(kernel)
        self._commit(Step("reorder", loops, kernel), old.reorder([old.loop(loop) for loop in loops]))

    def reverse(self, loop: str, *, kernel: int = 0) -> None:
        """Runs `loop` backwards, so that a second pass starts with what the first left in the cache."""
        old = self._kernel(kernel)
        self._commit(Step("reverse", (loop,), kernel), old.reverse(old.loop(loop)))

    def align(self, loop: str, tensor: str, width: int, *, kernel: int = 0) -> str:
        """Returns a loop over the window around each row of `tensor` that starts on a multiple of `width`.

        for j in range(n):      ->      for j_w in range(n + width - 1):
            x[i, j]                         if 0 <= (j := j_w - i * n % width) < n: x[i, j]
        """
        old = self._kernel(kernel)
        new, window = old.align(old.loop(loop), tensor, width)
        self._commit(Step("align", (loop, tensor, width), kernel), new)
        return window.name

    def bind(self, loop: str, level: str, *, kernel: int = 0) -> None:
        """Runs `loop` in parallel over the "grid", a "cluster" of blocks, or each "thread" of a block.

        A reduction along a thread or cluster loop ends with an exchange, after which every thread has the result.
        """
        old = self._kernel(kernel)
        _require_one_of(level, "grid", "cluster", "thread")
        self._commit(Step("bind", (loop, level), kernel), old.bind(old.loop(loop), Mode(level)))

    def vectorize(self, loop: str, *, kernel: int = 0) -> None:
        """Moves `loop` innermost and accesses memory along it in vectors, which must be proved possible.

        Several vector loops make a tile, of which each tensor takes the part that is contiguous for it.
        """
        old = self._kernel(kernel)
        self._commit(Step("vectorize", (loop,), kernel), old.vectorize(old.loop(loop)))

    def unroll(self, loop: str, *, kernel: int = 0) -> None:
        """Repeats the body of `loop`, so that what is indexed by it can live in registers."""
        old = self._kernel(kernel)
        self._commit(Step("unroll", (loop,), kernel), old.unroll(old.loop(loop)))

    def compute_at(self, tensor: str, loop: str | None, *, kernel: int = 0) -> None:
        """Computes or loads `tensor` at the top of `loop`'s body, for all iterations of the loops inside, and keeps it.

        None is outside every loop. Uses that differ by a small offset share one tile with a halo. If several passes
        each run `loop`, each computes the tensor again.
        """
        old = self._kernel(kernel)
        new = old.compute_at(tensor, None if loop is None else old.loop(loop))
        self._commit(Step("compute_at", (tensor, loop), kernel), new)

    def store_at(self, tensors: Names, memory: str, *, kernel: int = 0) -> None:
        """Says where computed tensors are kept: "shared" frees registers, and "global" cuts the kernel in several."""
        old, names = self._kernel(kernel), _listed(tensors)
        _require_one_of(memory, "shared", "global")
        step = Step("store_at", (tensors if isinstance(tensors, str) else names, memory), kernel)
        nodes = [old.tensor(name) for name in names]
        if leaves := [node for node in nodes if not node.operands]:
            raise ScheduleError(f"cannot store {leaves[0]}: it is not computed. Use cache() for an input.")
        if memory == "shared":
            for name in names:
                old = old.share(name)
            return self._commit(step, old)
        self._require_unscheduled(old, f"store {', '.join(names)} in global memory")
        old.require_no_update("cut the kernel")
        folds = {node.fold for node in nodes if isinstance(node, Reduce)}
        nodes += [component for fold in folds for component in old.domain.reductions[fold].components]
        self._commit(step, *self._kernels_for(cut(old.writes, nodes, self.concrete.examples)))

    def separate(self, results: Names, *, kernel: int = 0) -> None:
        """Moves `results` (`y0`, ...) to a kernel of their own, which computes again what it shares with the rest."""
        old, names = self._kernel(kernel), _listed(results)
        self._require_unscheduled(old, "separate results")
        moved = [write for write in old.writes if write.buffer.name in names]
        if len(moved) != len(names) or any(write.buffer.role == "input" for write in moved):
            raise ScheduleError(f"cannot separate {names}. The kernel's results are {[w.buffer for w in old.writes]}.")
        rest = [write for write in old.writes if write not in moved]
        self._commit(Step("separate", (names,), kernel), *self._kernels_for(moved), *self._kernels_for(rest))

    def cache(self, tensor: str, memory: str, loop: str | None = None, *, kernel: int = 0) -> None:
        """Stages what the loops inside `loop` read from a tensor in memory, in each thread's "register"s or "shared".

        A shared cache covers the aligned hull of what the whole block touches, and is filled by all its threads in
        memory order. It also serves a result (`y0`, ...), which then leaves the block in memory order.
        """
        old = self._kernel(kernel)
        _require_one_of(memory, "register", "shared")
        self._require_in_memory(old, tensor, reading=memory == "register")
        new = (old.share(tensor) if memory == "shared" else old).compute_at(
            tensor, None if loop is None else old.loop(loop)
        )
        self._commit(Step("cache", (tensor, memory, loop), kernel), new)

    def stream(self, tensor: str, *, kernel: int = 0) -> None:
        """Tells the caches that this is the last use of a tensor in memory, so that it evicts nothing of value."""
        old = self._kernel(kernel)
        self._require_in_memory(old, tensor, reading=False)
        self._commit(
            Step("stream", (tensor,), kernel), replace(old, streamed=old.streamed | {tensor}, is_scheduled=True)
        )

    def prefetch(self, tensor: str, loop: str, distance: int, *, kernel: int = 0) -> None:
        """Asks the cache for what `loop` will read of a tensor in memory, `distance` iterations from now.

        Along a grid loop this serves a later block, and keeps memory busy while this one reduces.
        """
        old = self._kernel(kernel)
        self._require_in_memory(old, tensor, reading=True)
        self._commit(Step("prefetch", (tensor, loop, distance), kernel), old.prefetch(tensor, old.loop(loop), distance))

    def rfactor(self, tensors: Names, loops: Names, memory: str = "register", *, kernel: int = 0) -> None:
        """Keeps one partial result for each iteration of `loops`, and then combines them. Rounding may change.

        for ko in range(32):                    for ko in range(32):
            for ki in range(8):         ->          for ki in range(8): part[ki] += x[8 * ko + ki]
                total += x[8 * ko + ki]         for ki in range(8): total += part[ki]

        With "global", the partials are a tensor in memory. Combining them, and all that depends on the result, moves
        to new kernels after this one, and `loops` may then be bound to the grid.
        """
        old = self._kernel(kernel)
        _require_one_of(memory, "register", "global")
        reductions = [old.reduction(name) for name in _listed(tensors)]
        kept = [old.loop(name) for name in _listed(loops)]
        step = Step("rfactor", (_listed(tensors), _listed(loops), memory), kernel)
        if memory == "register":
            return self._commit(step, old.factor_locally(reductions, kept))
        first, rest = old.factor_globally(reductions, kept, self.concrete.examples)
        self._commit(step, first, *self._kernels_for(rest))

    def merge_reductions(self, tensors: Names, *, kernel: int = 0) -> None:
        """Merges each named sum with the reduction that it depends on, by a law that needs a single pass."""
        old, names = self._kernel(kernel), _listed(tensors)
        self._require_unscheduled(old, "merge reductions")
        pairs = {pair.second.name: pair for pair in dependent_pairs(old.tensors.values())}
        if unknown := [name for name in names if name not in pairs]:
            raise ScheduleError(f"no law merges {unknown[0]} with an earlier reduction. Those that merge: {[*pairs]}.")
        merged = merge_pairs(old.writes, [pairs[name] for name in names])
        self._commit(Step("merge_reductions", (names,), kernel), *self._kernels_for(merged))

    def occupy(self, blocks: int, *, kernel: int = 0) -> None:
        """Asks the native compiler to leave registers for `blocks` blocks on each multiprocessor."""
        old = self._kernel(kernel)
        if not self.device.is_gpu or type(blocks) is not int or not 1 <= blocks <= 32:
            raise ScheduleError(f"cannot ask for {blocks!r} blocks on {self.device.name}. A GPU takes 1 to 32.")
        self._commit(Step("occupy", (blocks,), kernel), replace(old, occupancy=blocks, is_scheduled=True))

    def apply(self, step: Step) -> None:
        try:
            getattr(self, step.primitive)(*step.arguments, kernel=step.kernel)
        except TypeError as error:
            raise ScheduleError(f"{step} is malformed: {error}") from error

    def copy(self) -> Schedule:
        """A schedule that later steps on this one leave alone."""
        twin = copy.copy(self)
        twin.kernels, twin.steps = list(self.kernels), list(self.steps)
        return twin

    def describe(self) -> str:
        """Each kernel's tensors and loops, under the names that the primitives take."""
        sections = []
        for number, kernel in enumerate(self.kernels):
            loops = ", ".join(f"{loop.name} < {loop.extent} ({mode})" for loop, mode in kernel.nest.modes.items())
            results = "".join(f"\n{write.buffer} = {write.node}" for write in kernel.writes)
            sections.append(f"# kernel {number}: {loops}\n{listing(kernel.tensors.values())}{results}")
        return "\n\n".join(sections)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "steps": [[step.primitive, list(step.arguments), step.kernel] for step in self.steps]}

    @staticmethod
    def from_json(concrete: Concrete, device: Device, data: dict[str, Any]) -> Schedule:
        """Replays the steps, proving each again."""
        schedule = Schedule(concrete, device)
        for step in steps_from_json(data):
            schedule.apply(step)
        return schedule

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

    def _kernel(self, number: int) -> Kernel:
        if number not in range(len(self.kernels)):
            raise ScheduleError(f"there is no kernel {number!r}. The schedule has {len(self.kernels)}.")
        return self.kernels[number]

    def _kernels_for(self, writes: Sequence[Write]) -> list[Kernel]:
        return [Kernel.of(group, self.device) for group in partition(writes, self.concrete.examples)]

    def _commit(self, step: Step, *kernels: Kernel) -> None:
        self.kernels[step.kernel : step.kernel + 1] = kernels
        self.steps.append(step)

    @staticmethod
    def _require_unscheduled(kernel: Kernel, action: str) -> None:
        if kernel.is_scheduled:
            raise ScheduleError(f"cannot {action}: that rebuilds the kernel's loops. Do it before its other steps.")

    @staticmethod
    def _require_in_memory(kernel: Kernel, name: str, reading: bool) -> None:
        names = [node.name for node in kernel.tensors.values() if isinstance(node, Stored)]
        names += [] if reading else [write.buffer.name for write in kernel.writes]
        if name not in names:
            raise ScheduleError(f"{name!r} is not one of {names}. Use compute_at() for a computed tensor.")


def steps_from_json(data: dict[str, Any]) -> list[Step]:
    try:
        steps = [Step(primitive, tuple(arguments), kernel) for primitive, arguments, kernel in data["steps"]]
        is_known = data["format"] == FORMAT and all(step.primitive in PRIMITIVES for step in steps)
    except (KeyError, TypeError, ValueError) as error:
        raise ScheduleError(f"this is not a schedule: {error!r}") from error
    if not is_known:
        raise ScheduleError("this schedule comes from a newer autofuse. Upgrade, or tune again.")
    return steps


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_one_of(value: str, *allowed: str) -> None:
    if value not in allowed:
        raise ScheduleError(f"{value!r} is not allowed here. Use one of {list(allowed)}.")
