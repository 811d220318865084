"""Rules deal a kernel's axes out to layers. Each takes its share off the loops that earlier rules have left."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from autofuse.errors import ScheduleError
from autofuse.ir.domain import Access, Reduction
from autofuse.ir.extents import divides, greatest, tidy
from autofuse.ir.index import Index, Var
from autofuse.ir.kernel import Kernel
from autofuse.ir.schedule import Schedule
from autofuse.ir.uses import variables_of
from autofuse.space.choices import Chooser
from autofuse.space.structure import Structure, volume


def size(*loops: Var) -> int:
    """The most iterations that `loops` make together."""
    return math.prod(greatest(loop.extent) for loop in loops)


def next_power(count: float) -> int:
    return 1 << (math.ceil(max(count, 1)) - 1).bit_length()


@dataclass
class Layers:
    """The nest has the layers in this order. Each lists its loops outermost first."""

    parts: list[Var] = field(default_factory=list)  # grid loops that divide a reduction
    grid: list[Var] = field(default_factory=list)
    cluster: list[Var] = field(default_factory=list)
    threads: list[Var] = field(default_factory=list)
    serial: list[Var] = field(default_factory=list)
    nested: list[Var] = field(default_factory=list)  # unrolled, but outside what a thread holds at once
    strip: list[Var] = field(default_factory=list)  # serial, but inside it
    unrolled: list[Var] = field(default_factory=list)
    vectors: list[Var] = field(default_factory=list)

    @property
    def sweep(self) -> list[Var]:
        """The loop that moves through the data as time passes, if any: a block's walk, or else the grid."""
        return self.serial[:1] if self.parts and self.serial else [*self.parts, *self.grid][:1]

    @property
    def around(self) -> list[Var]:
        return [*self.parts, *self.grid, *self.cluster, *self.threads, *self.serial, *self.nested]


class Dealer:
    """`left` holds the loops that no rule has taken yet, fastest in memory first."""

    def __init__(self, schedule: Schedule, number: int, structure: Structure, choose: Chooser) -> None:
        self.schedule, self.number, self.structure, self.choose = schedule, number, structure, choose
        self.device, self.layers = schedule.device, Layers()
        self.left = list(structure.order)

    @property
    def kernel(self) -> Kernel:
        return self.schedule.kernels[self.number]

    def step(self, primitive: str, *arguments: object) -> list[Var]:
        """Applies a primitive to loops rather than to their names, and returns the loops that it makes."""
        names = (argument.name if isinstance(argument, Var) else argument for argument in arguments)
        made = getattr(self.schedule, primitive)(*names, kernel=self.number) or ()
        return [self.kernel.loop(name) for name in ([made] if isinstance(made, str) else made)]

    def attempt(self, primitive: str, *arguments: object) -> list[Var] | None:
        try:
            return self.step(primitive, *arguments)
        except ScheduleError:
            return None

    def take(self, loop: Var | None, count: int, layer: list[Var]) -> Var | None:
        """Moves the innermost `count` iterations of `loop` to the outside of `layer`, and returns the rest."""
        if loop is None or count <= 1:
            return loop
        rest, taken = (None, loop) if loop.extent == count else self.step("split", loop, count)
        rest = rest if rest and rest.extent != 1 else None
        self.replace(loop, rest)
        layer.insert(0, taken)
        return rest

    def take_from(self, loops: Sequence[Var], count: int, layer: list[Var]) -> list[Var]:
        """Like `take`, going on to the next of `loops` where one is too short."""
        rest = []
        for loop in loops:
            share = count if loop == loops[-1] else min(count, size(loop))
            rest.append(self.take(loop, share, layer))
            count //= max(share, 1)
        return [loop for loop in rest if loop]

    def take_each(self, loops: Sequence[Var], layer: list[Var]) -> None:
        for loop in list(loops):
            self.take_all(loop, layer)

    def take_all(self, loop: Var | None, layer: list[Var]) -> None:
        if loop:
            self.replace(loop, None)
            layer.insert(0, loop)

    def replace(self, loop: Var, successor: Var | None) -> None:
        place = self.left.index(loop)
        self.left[place : place + 1] = [successor] if successor else []

    def merge(self, loops: Sequence[Var]) -> list[Var]:
        """One loop for each role among `loops`, which are given fastest first."""
        merged: dict[object, Var] = {}
        for loop in list(loops):
            role = self.structure.role(self.axes_of(loop))
            if role in merged:
                [both] = self.step("merge", loop, merged[role])
                self.replace(merged[role], both)
                self.replace(loop, None)
                loop = both
            merged[role] = loop
        return list(merged.values())

    def among(self, axes: frozenset[Var]) -> list[Var]:
        return [loop for loop in self.left if self.axes_of(loop) <= axes]

    def axes_of(self, loop: Var) -> frozenset[Var]:
        return self.kernel.nest.origins[loop]

    def is_outer(self, loop: Var) -> bool:
        return self.axes_of(loop) <= self.structure.outer

    def address(self, access: Access) -> Index:
        return self.kernel.nest.at(access.address)

    def leading(self, loop: Var) -> list[Access]:
        """The major accesses for which `loop` is the fastest."""
        return [access for access in self.structure.major if self.address(access).stride(loop) == 1]

    def second_fastest(self) -> Var | None:
        """Where the operands disagree on the fastest loop, the one that comes second."""
        taken = set(self.leading(self.left[0]))
        others = (loop for loop in self.left[1:] for access in self.leading(loop) if self._matters(access, taken))
        return next(others, None)

    def _matters(self, access: Access, served: set[Access]) -> bool:
        """Reading across the grain costs a whole sector for each element, however narrow that is."""
        return access not in served and volume(variables_of(access.point)) * 3 > volume(self.structure.axes)

    def continues(self, inner: Var, outer: Var, accesses: Iterable[Access]) -> bool:
        """Whether `outer` takes up where `inner` ends, in each of `accesses`."""
        strides = ((address.stride(inner), address.stride(outer)) for address in map(self.address, accesses))
        return all(step is not None and tidy(step * inner.extent) == leap for step, leap in strides)

    def collapse(self, lanes: int) -> None:
        """Merges neighbouring axes that no operand can tell apart.

        A fastest axis that does not fill whole vectors of `lanes` is also merged if only minor operands can.
        """
        structure, last = self.structure, self.left[0]
        for axis in self.left[1:]:
            axes = self.axes_of(last)
            is_ragged = last == self.left[0] and not divides(lanes, last.extent)
            is_contiguous = self.continues(last, axis, structure.major if is_ragged else self.kernel.accesses)
            # A padded or shifted operand may be contiguous too, but its edges lie along the original axes.
            has_edges = any(part.constant and part.variables & axes for read in structure.reads for part in read.point)
            is_alike = structure.role(frozenset([axis])) == structure.role(axes)
            last = self.merge([last, axis])[0] if is_alike and is_contiguous and not has_edges else axis

    def build(self, partial: Sequence[Reduction]) -> None:
        """Orders and marks the loops as they were dealt. `partial` are the reductions that `parts` divide."""
        layers = self.layers
        order = [*layers.around, *layers.strip, *layers.unrolled, *layers.vectors]
        if order != [loop for loop in self.kernel.nest.loops if loop in order]:
            self.step("reorder", *order)
        if layers.parts:
            self.step("rfactor", [r.name for r in partial], [loop.name for loop in layers.parts], "global")
        levels = {"grid": layers.parts + layers.grid, "cluster": layers.cluster, "thread": layers.threads}
        for level, loops in levels.items():
            for loop in loops:
                self.step("bind", loop, level)
        for layer in (layers.nested, layers.unrolled):
            for place, loop in enumerate(layer):
                self.step("unroll", loop)
                layer[place] = self.kernel.loop(loop.name)  # its extent is fixed now
        for loop in reversed(layers.vectors):
            if self.attempt("vectorize", loop) is None:
                self.step("unroll", loop)
