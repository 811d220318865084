"""The symbolic sizes of one trace, and the guards on which its decisions rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from autofuse.ir.extents import Extent, Size, at_most, evaluate, sizes_in, substitute, tidy


@dataclass(frozen=True)
class Guard:
    """The claim that `extent` is zero ("=="), is not ("!="), or is at least zero (">=")."""

    extent: Extent
    relation: str

    def holds(self, values: Mapping[Size, int]) -> bool:
        value = evaluate(self.extent, values)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    @property
    def is_proved(self) -> bool:
        if self.relation == "==":
            return bool(self.extent == 0)
        if self.relation == "!=":
            return at_most(1, self.extent) or at_most(self.extent, -1)
        return at_most(0, self.extent)

    def __str__(self) -> str:
        return f"{self.extent} {self.relation} 0"


class Sizes:
    """Decides questions about sizes by their example values, and records a guard for each answer."""

    def __init__(self) -> None:
        self.examples: dict[Size, int] = {}
        self.solved: dict[Size, Extent] = {}  # sizes that an equality has eliminated
        self._guards: dict[Guard, None] = {}

    def new(self, example: int) -> Extent:
        """A fresh size. Sizes are positive, so an example that is not stays a number."""
        if example < 1:
            return example
        size = Size(f"n{len(self.examples)}")
        self.examples[size] = example
        return size

    def value(self, extent: Extent) -> int:
        """The example value, with no guard: nothing in the graph may depend on it."""
        return evaluate(extent, self.examples)

    def simplify(self, extent: Extent) -> Extent:
        return substitute(extent, self.solved)

    def equal(self, first: Extent, second: Extent) -> bool:
        difference = self.simplify(first - second)
        if self.value(difference):
            self._record(difference, "!=")
            return False
        if not self._solve(difference):
            self._record(difference, "==")
        return True

    def less(self, first: Extent, second: Extent) -> bool:
        if first == 0 and isinstance(second, Size):
            return True
        is_less = self.value(first) < self.value(second)
        self._record(second - first - 1 if is_less else first - second, ">=")
        return is_less

    def fix(self, extent: Extent) -> int:
        """The value as a Python number. The graph then serves this value only."""
        value = self.value(extent)
        self.equal(extent, value)
        return value

    @property
    def guards(self) -> tuple[Guard, ...]:
        simplified = dict.fromkeys(Guard(self.simplify(guard.extent), guard.relation) for guard in self._guards)
        return tuple(guard for guard in simplified if not guard.is_proved)

    def _record(self, extent: Extent, relation: str) -> None:
        self._guards[Guard(tidy(extent), relation)] = None

    def _solve(self, zero: Extent) -> bool:
        """Eliminates the newest size that the equation gives outright."""
        unknowns = sizes_in(zero)
        for size in (size for size in reversed(self.examples) if size in unknowns):
            for solution in (tidy(size - zero), tidy(size + zero)):
                if size not in sizes_in(solution):
                    self.solved = {old: substitute(new, {size: solution}) for old, new in self.solved.items()}
                    self.solved[size] = solution
                    self._record(solution - 1, ">=")
                    return True
        return False
