"""Combining states among the lanes of a warp. Afterwards every lane has the same bits of the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autofuse.codegen.folds import State, identity_of
from autofuse.codegen.frame import Frame
from autofuse.codegen.loops import Array, Assign, Read, Shuffle, Statement, Value, do, guarded, repeated
from autofuse.codegen.stages import declared
from autofuse.ir.conditions import inside, mask_of
from autofuse.ir.device import WARP
from autofuse.ir.index import ZERO, Index
from autofuse.ir.nest import Mode
from autofuse.ir.reducers import REDUCERS, Reducer, Term


@dataclass(frozen=True)
class Lanes:
    """`count` lanes of a warp, `stride` apart; both are powers of two. This thread is number `own` of them."""

    count: int = 1
    stride: int = 1
    own: Index = ZERO


class Pool:
    """`count` parts, which `groups` of lanes take in turn. With one part a lane, `groups` may be several."""

    def __init__(self, frame: Frame, name: str, groups: Sequence[Lanes], count: int = 1) -> None:
        self.frame, self.name, self.groups, self.count = frame, name, groups, count
        self.takers = groups[0] if count > 1 else Lanes()
        self.statements: list[Statement] = []

    def combine(self, reducer: Reducer, part: Callable[[Index], State]) -> State:
        """Adds the statements that combine each `part`, and returns the result."""
        if reducer.in_passes:

            def one_pass(simple: str, term: Term) -> Value:
                return self.combine(REDUCERS[simple], lambda number: (term(part(number)),))[0]

            return reducer.in_passes(do, one_pass)
        takers, first = self.takers, part(self.takers.own)
        arrays = [Array(self.frame.name(f"{self.name}_pool"), value.dtype, "register") for value in first]
        state: State = tuple(Read(array, ZERO) for array in arrays)

        def assigned(values: State) -> list[Statement]:
            return [Assign([(array, ZERO, value) for array, value in zip(arrays, values, strict=True)])]

        self.statements += declared(*arrays)
        has_part = mask_of(inside(takers.own, self.count))
        self.statements += guarded(has_part, assigned(first), assigned(identity_of(reducer, first)))
        if self.count > takers.count:
            turn = self.frame.counter("turn", -(-self.count // takers.count) - 1)
            number = (Index.of(turn) + 1) * takers.count + takers.own
            update = guarded(mask_of(inside(number, self.count)), assigned(reducer.combine(do, state, part(number))))
            self.statements += repeated(turn, update, Mode.UNROLLED if turn.extent <= WARP else Mode.SERIAL)
        # Each step of a butterfly combines the same two states in both lanes, and every law here commutes exactly.
        for lanes in self.groups:
            for step in range(lanes.count.bit_length() - 1):
                other = tuple(Shuffle(value, lanes.stride << step) for value in state)
                self.statements += assigned(reducer.combine(do, state, other))
        return state
