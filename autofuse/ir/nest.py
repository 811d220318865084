"""A kernel's reference loop nest: its loops, how each runs, and each axis as a function of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from autofuse.ir.conditions import Mask, inside, mask_of
from autofuse.ir.extents import Extent, ceil_div, greatest, product, tidy
from autofuse.ir.index import Index, Var


class Mode(StrEnum):
    SERIAL = "serial"
    UNROLLED = "unrolled"
    VECTOR = "vector"
    THREAD = "thread"
    CLUSTER = "cluster"
    GRID = "grid"

    @property
    def is_parallel(self) -> bool:
        return self in (Mode.THREAD, Mode.CLUSTER, Mode.GRID)


class _Rewrite:
    """The last step in making the loops: it gave these `values` to some earlier ones.

    An index takes the steps one at a time. Contiguous axes cancel right after their merge, which a later split hides.
    """

    def __init__(self, earlier: _Rewrite | None, values: Mapping[Var, Index]) -> None:
        self._earlier, self._values = earlier, values
        self._results: dict[Index, Index] = {}

    def apply(self, index: Index) -> Index:
        if index not in self._results:
            self._results[index] = (self._earlier.apply(index) if self._earlier else index).substitute(self._values)
        return self._results[index]


@dataclass(frozen=True)
class Nest:
    """Every point of the axes is visited exactly once among the iterations in which all `guards` hold.

    Each uneven split has a guard of its own. Split 12 by 6, then that 6 by 4: testing only `i < 12` would visit 6 and
    7 twice, which a copy survives and a sum does not.
    """

    modes: Mapping[Var, Mode]  # the loops, outermost first
    origins: Mapping[Var, frozenset[Var]]  # loop -> the axes that it was made from
    guards: tuple[tuple[Index, frozenset[Var]], ...] = ()  # each with the axes that it restricts
    names: frozenset[str] = frozenset()
    history: _Rewrite | None = None

    @staticmethod
    def over(axes: Sequence[Var]) -> Nest:
        return Nest(
            dict.fromkeys(axes, Mode.SERIAL),
            {axis: frozenset([axis]) for axis in axes},
            names=frozenset(axis.name for axis in axes),
        )

    @cached_property
    def loops(self) -> list[Var]:
        return list(self.modes)

    def having(self, *modes: Mode) -> list[Var]:
        return [loop for loop, mode in self.modes.items() if mode in modes]

    def count(self, *modes: Mode) -> Extent:
        return product(loop.extent for loop in self.having(*modes))

    def loops_of(self, axes: frozenset[Var]) -> list[Var]:
        return [loop for loop in self.modes if self.origins[loop] & axes]

    def mask(self, axes: frozenset[Var]) -> Mask:
        return mask_of(guard for guard, restricted in self.guards if restricted & axes)

    def entangled(self, axes: frozenset[Var]) -> frozenset[Var]:
        """`axes` and every axis that merges have tied to them."""
        while (wider := axes.union(*(self.origins[loop] for loop in self.loops_of(axes)))) != axes:
            axes = wider
        return axes

    def at(self, index: Index) -> Index:
        """An expression over the axes, in terms of the loops."""
        return self.history.apply(index) if self.history else index

    def split(self, loop: Var, factor: int) -> tuple[Nest, Var, Var]:
        stem = loop.name if "_" in loop.name else f"{loop.name}_"
        outer, inner = self._new(f"{stem}o", ceil_div(loop.extent, factor)), self._new(f"{stem}i", factor)
        value = Index.of(outer) * factor + Index.of(inner)
        return self._replaced({loop: value}, [outer, inner], inside(value, loop.extent)), outer, inner

    def merge(self, outer: Var, inner: Var) -> tuple[Nest, Var]:
        merged = self._new(outer.name[0] + inner.name[0] + "_m", product([outer.extent, inner.extent]))
        position = Index.of(merged)
        return self._replaced({outer: position // inner.extent, inner: position % inner.extent}, [merged]), merged

    def shift(self, loop: Var, offset: Index) -> tuple[Nest, Var]:
        """Starts `loop` early by `offset`, which is never negative and may depend on other loops."""
        window = self._new(f"{loop.name[0]}_w", tidy(loop.extent + offset.bounds[1]))
        value = Index.of(window) - offset
        return self._replaced({loop: value}, [window], inside(value, loop.extent)), window

    def pad(self, loop: Var) -> tuple[Nest, Var]:
        """Lengthens `loop` to the greatest extent that it may have."""
        padded = Var(loop.name, greatest(loop.extent))
        return self._replaced({loop: Index.of(padded)}, [padded], inside(Index.of(padded), loop.extent)), padded

    def reverse(self, loop: Var) -> Nest:
        return self._replaced({loop: -Index.of(loop) + (loop.extent - 1)}, [loop]).marked(loop, self.modes[loop])

    def reorder(self, loops: Sequence[Var]) -> Nest:
        """`loops` take each other's places; the rest stay."""
        moved = iter(loops)
        order = [next(moved) if loop in loops else loop for loop in self.modes]
        return replace(self, modes={loop: self.modes[loop] for loop in order})

    def marked(self, loop: Var, mode: Mode) -> Nest:
        """Vector loops are kept innermost."""
        modes = {**self.modes, loop: mode}
        return replace(self, modes=dict(sorted(modes.items(), key=lambda item: item[1] is Mode.VECTOR)))

    def _new(self, name: str, extent: Extent) -> Var:
        candidates = (f"{name}{number if number > 1 else ''}" for number in range(1, len(self.names) + 2))
        return Var(next(candidate for candidate in candidates if candidate not in self.names), extent)

    def _replaced(self, old: Mapping[Var, Index], new: Sequence[Var], guards: Iterable[Index] = ()) -> Nest:
        """`new` stand where the last of `old` stood."""
        axes = frozenset().union(*(self.origins[loop] for loop in old))
        last = [loop for loop in self.modes if loop in old][-1]
        order = [kept for loop in self.modes for kept in (new if loop == last else () if loop in old else [loop])]
        return Nest(
            {loop: self.modes.get(loop, Mode.SERIAL) for loop in order},
            {loop: self.origins.get(loop, axes) for loop in order},
            (
                *((guard.substitute(old), restricted) for guard, restricted in self.guards),
                *((guard, axes) for guard in mask_of(guards)),
            ),
            self.names | {loop.name for loop in new},
            _Rewrite(self.history, old),
        )
