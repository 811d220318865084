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
    kernel, node = frame.kernel, reduction.components[0]
    reducer, name, dtypes = REDUCERS[node.reducer], reduction.name, [value.dtype for value in state]
    loops = [loop for loop in kernel.nest.loops if loop in frame.modes and kernel.folds(reduction, loop)]
    last = [loop for loop in frame.serial(loops) if loop in kernel.factored.get(node.fold, ())]
    chain = [loop for loop in frame.serial(loops) if loop not in last]
    across = [loop for loop in loops if frame.modes[loop].is_parallel]
    tile = list(takewhile(lambda loop: frame.modes[loop] is not Mode.SERIAL, reversed(chain)))[::-1]
    mask = kernel.nest.mask(reduction.reduced)

    def fold(law: Reducer, values: State, where: Mask, along: Sequence[Var], is_pass: bool = False) -> State:
        if not along:
            pairs = zip(values, identity_of(law, values), strict=True)
            return tuple(do("where", Holds(where), value, nothing) if where else value for value, nothing in pairs)
        stage = Fold(frame, f"{name}_part", law, values, where, along, ())
        stage.early = is_pass
        return stage.result

    def tile_pass(simple: str, term: Term) -> Value:
        value = term(state)
        if isinstance(value, Number) and simple == "sum" and not mask:
            count = product(loop.extent for loop in tile) * int(value.number)
            return converted(IndexValue(DType.INT64, Index.of(count)), value.dtype)
        return fold(REDUCERS[simple], (value,), mask, tile, is_pass=True)[0]

    def is_long(along: Sequence[Var]) -> bool:
        count = greatest(product(loop.extent for loop in along))
        return reducer.accumulates and dtypes[0].kind == "f" and count > LONGEST_CHAIN

    if (
        isinstance(position := state[-1], IndexValue)
        and reducer.append
        and greatest(position.index.bounds[1]) < 2**31 - 1
    ):
        state = (state[0], IndexValue(DType.INT32, position.index))
    if reducer.in_passes and tile:
        state, mask, chain = reducer.in_passes(do, tile_pass), (), chain[: -len(tile)]
    while is_long(chain) and (inner := next((chain[n:] for n in range(1, len(chain)) if not is_long(chain[n:])), [])):
        state, mask, chain = fold(reducer, state, mask, inner, is_pass=True), (), chain[: -len(inner)]
    if is_long(chain):
        if dtypes[0] is DType.FLOAT64 and reducer.name == "sum":
            total, lost = fold(REDUCERS["compensated_sum"], (*state, Number(DType.FLOAT64, 0)), mask, chain)
            state = (do("where", do("isfinite", lost), do("add", total, lost), total),)
        else:
            wide = fold(reducer, tuple(converted(value, DType.FLOAT64) for value in state), mask, chain)
            state = tuple(map(converted, wide, dtypes))
        mask, chain = (), []
    if last and chain and not frame.is_gpu and len(last) == 1 and frame.vectors(last):
        (state, chain), mask = _halved(frame, reducer, fold(reducer, state, mask, chain), *last), ()
    elif last:
        state, mask, chain = fold(reducer, state, mask, chain), (), last
    if chain or across:
        state = Fold(frame, name, reducer, state, mask, chain, across).result
    else:
        state = fold(reducer, state, mask, ())
    return tuple(map(converted, state, dtypes))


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
