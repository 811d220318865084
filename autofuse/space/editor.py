"""The primitives of one kernel, in the form that rules find handy: on loops rather than on names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from autofuse.errors import ScheduleError
from autofuse.ir.domain import Access
from autofuse.ir.extents import divides, greatest, tidy
from autofuse.ir.index import Index, Var
from autofuse.ir.kernel import Kernel
from autofuse.ir.schedule import Schedule
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.ir.vectors import run_of
from autofuse.space.structure import Structure


def size(loop: Var | None) -> int:
    return greatest(loop.extent) if loop else 1


class Editor:
    """None stands for a loop of one iteration, which needs no steps."""

    def __init__(self, schedule: Schedule, number: int, structure: Structure) -> None:
        self.schedule, self.number, self.structure = schedule, number, structure

    @property
    def kernel(self) -> Kernel:
        return self.schedule.kernels[self.number]

    def step(self, primitive: str, *arguments: object) -> None:
        names = (argument.name if isinstance(argument, Var) else argument for argument in arguments)
        getattr(self.schedule, primitive)(*names, kernel=self.number)

    def attempt(self, primitive: str, *arguments: object) -> bool:
        try:
            self.step(primitive, *arguments)
        except ScheduleError:
            return False
        return True

    def take(self, loop: Var | None, count: int) -> tuple[Var | None, Var | None]:
        """What is left of `loop`, and its innermost `count` iterations."""
        if loop is None or count <= 1:
            return loop, None
        if loop.extent == count:
            return None, loop
        outer, inner = map(self.kernel_loop, self.schedule.split(loop.name, count, kernel=self.number))
        return (None if outer.extent == 1 else outer), inner

    def kernel_loop(self, name: str) -> Var:
        return self.kernel.loop(name)

    def merged(self, loops: Iterable[Var | None]) -> Var | None:
        """One loop over all of `loops`, which are given fastest first."""

        def merge(inner: Var, outer: Var) -> Var:
            return self.kernel_loop(self.schedule.merge(outer.name, inner.name, kernel=self.number))

        real = [loop for loop in loops if loop]
        return reduce(merge, real) if real else None

    def aligned(self, loop: Var, access: Access, width: int) -> Var | None:
        try:
            return self.kernel_loop(self.schedule.align(loop.name, access.buffer.name, width, kernel=self.number))
        except ScheduleError:
            return None

    def mark(self, how: str, loops: Iterable[Var | None]) -> None:
        """`how` is "unroll", "vectorize", or a level to bind to."""
        for loop in filter(None, loops):
            self.step(*((how, loop) if how in ("unroll", "vectorize") else ("bind", loop, how)))

    def arrange(self, loops: Iterable[Var | None]) -> None:
        order = list(filter(None, loops))
        if order != [loop for loop in self.kernel.nest.loops if loop in order]:
            self.step("reorder", *order)

    def axes_of(self, loop: Var) -> frozenset[Var]:
        return self.kernel.nest.origins[loop]

    def address(self, access: Access) -> Index:
        return self.kernel.nest.at(access.address)

    def leading(self, loop: Var) -> list[Access]:
        """The major accesses for which `loop` is the fastest."""
        return [access for access in self.structure.major if self.address(access).stride(loop) == 1]

    def proved_width(self, access: Access, loop: Var) -> int:
        """The widest vectors along `loop` whose alignment in `access` can be proved."""
        run = run_of(self.address(access).without([loop]), (), access.buffer.dtype.itemsize, access.buffer.alignment)
        width = run.width if run.lead == 0 or not access.is_write else run.lead & -run.lead
        return MAX_ALIGNMENT * 2 if width * access.buffer.dtype.itemsize == MAX_ALIGNMENT else width

    def continues(self, inner: Var, outer: Var, accesses: Sequence[Access]) -> bool:
        """Whether `outer` takes up where `inner` ends, in each of `accesses`."""
        addresses = [self.address(access) for access in accesses]
        strides = [(address.stride(inner), address.stride(outer)) for address in addresses]
        return all(step is not None and tidy(step * inner.extent) == leap for step, leap in strides)

    def collapsed(self, lanes: int) -> list[Var]:
        """The axes, fastest first, with neighbours merged where no operand can tell them apart.

        A fastest axis that whole vectors do not fill is also merged if only minor operands can.
        """
        structure, loops = self.structure, self.structure.order[:1]
        for axis in structure.order[1:]:
            last = loops[-1]
            is_alike = all((axis in r.reduced) == (self.axes_of(last) <= r.reduced) for r in structure.reductions)
            is_alike &= (axis in structure.outer) == (self.axes_of(last) <= structure.outer)
            deciding = structure.major if len(loops) == 1 and not divides(lanes, last.extent) else self.kernel.accesses
            if is_alike and self.continues(last, axis, deciding) and not self._is_cut_by_selects(axis, last):
                loops[-1] = self.merged([last, axis]) or last
            else:
                loops.append(axis)
        return loops

    def _is_cut_by_selects(self, axis: Var, inner: Var) -> bool:
        """A padded or shifted operand is contiguous too, but its edges lie along the original axes."""
        axes = self.axes_of(inner) | {axis}
        return any(part.constant and part.variables & axes for access in self.structure.reads for part in access.point)
