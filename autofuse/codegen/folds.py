"""Reductions as stages. One reduction becomes a few nested folds, each over some of its loops."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import cast

from autofuse.codegen.frame import Frame
from autofuse.codegen.loops import (
    Apply,
    Assign,
    Holds,
    IndexValue,
    Number,
    Read,
    Statement,
    Value,
    converted,
    do,
    guarded,
)
from autofuse.codegen.spelling import INT32_MAX
from autofuse.codegen.stages import Stage, Tile, declared, hoisted
from autofuse.ir.conditions import Mask
from autofuse.ir.domain import Reduction
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import at_most, greatest, product
from autofuse.ir.index import ZERO, Index, Var
from autofuse.ir.nest import Mode
from autofuse.ir.reducers import REDUCERS, Reducer, Term

State = tuple[Value, ...]
LONGEST_CHAIN = 256  # additions in a row before an accumulator gets more precision


def identity_of(reducer: Reducer, state: State) -> State:
    numbers = reducer.identity(state[0].dtype)
    return tuple(Number(value.dtype, number) for value, number in zip(state, numbers, strict=True))


class Fold(Stage):
    """Combines `state` over the serial loops `along`, where `mask` holds, and then between the threads `across`.

    Kept loops that lie inside the first loop of `along` become `slots`: the accumulator has an element for each.
    """

    def __init__(
        self,
        frame: Frame,
        name: str,
        reducer: Reducer,
        state: State,
        mask: Mask,
        along: Sequence[Var],
        across: Sequence[Var],
    ) -> None:
        state = tuple(hoisted(frame, value) for value in state)
        values = [*state, Holds(mask)]
        kept = [loop for loop in frame.serial(v for value in values for v in value.variables) if loop not in along]
        depth = min((frame.places[loop] for loop in along), default=len(frame.places))
        outer = [loop for loop in kept if frame.places[loop] < depth and loop not in frame.inside(name, kept)]
        while across and name not in frame.kernel.positions and outer and frame.modes[outer[-1]] is Mode.UNROLLED:
            outer.pop()  # one exchange then serves all those iterations
        self.slots = [loop for loop in kept if loop not in outer]
        super().__init__(frame, outer, frame.serial([*self.slots, *along]), values)
        self.name, self.reducer, self.state, self.mask = name, reducer, state, mask
        self.along, self.across = along, tuple(across)
        self.places = [frame.private(f"{name}_acc", value.dtype, self.slots) for value in state]
        for array, _ in self.places:
            array.stage = self

    @property
    def result(self) -> State:
        return tuple(Read(array, slot) for array, slot in self.places)

    def assigned(self, state: State) -> Assign:
        return Assign([(array, slot, value) for (array, slot), value in zip(self.places, state, strict=True)])

    def before(self, is_in_loop: bool) -> list[Statement]:
        start = identity_of(self.reducer, self.state)
        if position := self._ascending_position():
            start = (start[0], IndexValue(position.dtype, position.index.substitute(dict.fromkeys(self.along, ZERO))))
        fill = self.frame.nested(self.slots, [self.assigned(start)]) if self.along or self.mask else []
        return [*declared(*(array for array, _ in self.places)), *fill]

    def body(self) -> list[Statement]:
        term = self.state[0]
        if not self.along:
            update = self.state
        elif (
            self.reducer.name == "sum" and isinstance(term, Apply) and term.op == "multiply" and term.dtype.kind == "f"
        ):
            update = (do("fma", *term.operands, *self.result),)
        elif self.reducer.append and self._ascending_position():
            update = self.reducer.append(do, self.result, self.state)
        else:
            update = self.reducer.combine(do, self.result, self.state)
        if self.frame.is_gpu and self.mask:  # a branch for each lane would cost more than the update
            holds = Holds(self.mask)
            return [self.assigned(tuple(do("where", holds, *pair) for pair in zip(update, self.result, strict=True)))]
        return guarded(self.mask, [self.assigned(update)])

    def _ascending_position(self) -> IndexValue | None:
        """The position that an arg-reduction tracks, if the loops meet every position, and in order."""
        position = self.state[-1]
        if not self.reducer.append or self.mask or not isinstance(position, IndexValue):
            return None
        covered = 0
        for loop in reversed(self.along):
            stride = position.index.stride(loop)
            if stride is None or not at_most(covered + 1, stride):
                return None
            covered += stride * (loop.extent - 1)
        return position


def reduce(frame: Frame, reduction: Reduction, state: State) -> State:
    """The result of `reduction`, or its partial state if a later kernel finishes it."""
    kernel = frame.kernel
    loops = [loop for loop in kernel.nest.loops if loop in frame.modes and kernel.folds(reduction, loop)]
    last = [loop for loop in frame.serial(loops) if loop in kernel.factored.get(reduction.components[0].fold, ())]
    folding = _Folding(frame, reduction, state, [loop for loop in frame.serial(loops) if loop not in last])
    folding.narrow_position()
    folding.take_tile_in_passes()
    folding.shorten_chain()
    if last:
        folding.keep_partials(last)
    return folding.finish(across=[loop for loop in loops if frame.modes[loop].is_parallel])


class _Folding:
    """What is left of one reduction: to combine `state` along the serial loops of `chain`, where `mask` holds."""

    def __init__(self, frame: Frame, reduction: Reduction, state: State, chain: list[Var]) -> None:
        self.frame, self.name, self.reducer = frame, reduction.name, REDUCERS[reduction.components[0].reducer]
        self.state, self.chain, self.mask = state, chain, frame.kernel.nest.mask(reduction.reduced)
        self.dtypes = [value.dtype for value in state]

    def narrow_position(self) -> None:
        position = self.state[-1]
        if isinstance(position, IndexValue) and self.reducer.append and greatest(position.index.bounds[1]) < INT32_MAX:
            self.state = (self.state[0], IndexValue(DType.INT32, position.index))

    def take_tile_in_passes(self) -> None:
        """Values that are in registers can be read twice, so simple folds do there what a merged law does."""
        tile = list(takewhile(lambda loop: self.frame.modes[loop] is not Mode.SERIAL, reversed(self.chain)))[::-1]

        def tile_pass(simple: str, term: Term) -> Value:
            value = term(self.state)
            if isinstance(value, Number) and simple == "sum" and not self.mask:
                count = product(loop.extent for loop in tile) * int(value.number)
                return converted(IndexValue(DType.INT64, Index.of(count)), value.dtype)
            return self._fold(REDUCERS[simple], (value,), tile, is_pass=True)[0]

        if self.reducer.in_passes and tile:
            self._advance(self.reducer.in_passes(do, tile_pass), self.chain[: -len(tile)])

    def shorten_chain(self) -> None:
        """Sums inner loops apart, and gives a loop that is too long by itself more precision."""
        while self._is_long(chain := self.chain):
            inner = next((chain[n:] for n in range(1, len(chain)) if not self._is_long(chain[n:])), None)
            if inner:
                self._advance(self._fold(self.reducer, self.state, inner, is_pass=True), chain[: -len(inner)])
            elif self.dtypes[0] is DType.FLOAT64 and self.reducer.name == "sum":
                total, lost = self._fold(REDUCERS["compensated_sum"], (*self.state, Number(DType.FLOAT64, 0)), chain)
                self._advance((do("where", do("isfinite", lost), do("add", total, lost), total),), [])
            else:
                wide = self._fold(self.reducer, tuple(converted(value, DType.FLOAT64) for value in self.state), chain)
                self._advance(tuple(map(converted, wide, self.dtypes)), [])

    def keep_partials(self, last: list[Var]) -> None:
        """Leaves only `last` to fold. A CPU combines its lanes by halves, which stays in vector registers."""
        frame, state = self.frame, self._fold(self.reducer, self.state, self.chain)
        is_simd = self.chain and not frame.is_gpu and len(last) == 1 and frame.vectors(last)
        self._advance(*(_halved(frame, self.reducer, state, *last) if is_simd else (state, last)))

    def finish(self, across: Sequence[Var]) -> State:
        if self.chain or across:
            state = Fold(self.frame, self.name, self.reducer, self.state, self.mask, self.chain, across).result
        else:
            state = self._fold(self.reducer, self.state, ())
        return tuple(map(converted, state, self.dtypes))

    def _advance(self, state: State, chain: list[Var]) -> None:
        """The first fold has applied the mask."""
        self.state, self.chain, self.mask = state, chain, ()

    def _fold(self, law: Reducer, values: State, along: Sequence[Var], is_pass: bool = False) -> State:
        if not along:
            pairs = zip(values, identity_of(law, values), strict=True)
            return tuple(do("where", Holds(self.mask), *pair) for pair in pairs) if self.mask else values
        stage = Fold(self.frame, f"{self.name}_part", law, values, self.mask, along, ())
        stage.early = is_pass
        return stage.result

    def _is_long(self, along: Sequence[Var]) -> bool:
        count = greatest(product(loop.extent for loop in along))
        return self.reducer.accumulates and self.dtypes[0].kind == "f" and count > LONGEST_CHAIN


def _halved(frame: Frame, reducer: Reducer, state: State, lanes: Var) -> tuple[State, list[Var]]:
    """Combines half of the lanes with the other half, while it can. Also returns the loop that is left, if any."""
    while lanes.extent % 2 == 0 and all(isinstance(value, Read) and lanes in value.index.variables for value in state):
        reads, half = cast(tuple[Read, ...], state), frame.stand_in(lanes, "half", lanes.extent // 2)
        low, high = (
            tuple(Read(read.array, read.index.substitute({lanes: Index.of(half) + start})) for read in reads)
            for start in (0, half.extent)
        )
        combined = reducer.combine(do, low, high)
        state, lanes = tuple(Tile(frame, "halved", v, frame.vectors(v.variables)).result for v in combined), half
    return state, [lanes] if lanes.extent != 1 else []
