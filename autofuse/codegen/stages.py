"""Stages: the pieces of a kernel that have loops of their own. Everything else is an expression inside one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count

from autofuse.codegen.frame import Frame
from autofuse.codegen.loops import Apply, Array, Assign, Convert, Declare, Read, Statement, Value, guarded
from autofuse.ir.conditions import Mask
from autofuse.ir.extents import LARGEST, greatest
from autofuse.ir.graph import postorder
from autofuse.ir.index import Var

_numbers = count()


class Stage:
    """Runs `before`, then `body` inside `loops`, then `after`, wherever all the loops in `outer` are open.

    `arrange` shares `loops` between stages that are ready together, starting with those that are `early`.
    """

    early = False

    def __init__(self, frame: Frame, outer: Iterable[Var], loops: Sequence[Var], values: Iterable[Value]) -> None:
        self.frame, self.outer, self.loops = frame, frozenset(outer), tuple(loops)
        needs: frozenset[Stage] = frozenset().union(*(value.needs for value in values))
        self.needs = sorted(needs, key=lambda stage: stage.number)
        self.number: int = next(_numbers)  # only to keep the order of statements the same in every process

    def before(self, is_in_loop: bool) -> list[Statement]:
        return []

    def body(self) -> list[Statement]:
        return []

    def after(self) -> list[Statement]:
        return []


def declared(*arrays: Array) -> list[Statement]:
    return [Declare(array) for array in arrays if array.memory == "register"]


class Tile(Stage):
    """`value` for every iteration of `slots`, which also give the array's order, where `mask` holds."""

    early = True

    def __init__(
        self,
        frame: Frame,
        name: str,
        value: Value,
        slots: Sequence[Var],
        around: Iterable[Var] = (),
        in_shared: bool = False,
        mask: Mask = (),
    ) -> None:
        self.value = value = hoisted(frame, value)
        outer = set(frame.serial([*value.variables, *around])) - set(slots)
        loops = frame.serial(slots)
        if isinstance(value, Read) and value.array.buffer and not frame.is_gpu:  # a copy follows the order of memory
            loops.sort(key=lambda loop: -abs(greatest(value.index.stride(loop) or LARGEST)))
        super().__init__(frame, outer, loops, [value])
        self.array, self.slot = frame.private(name, value.dtype, slots, in_shared)
        self.array.stage, self.mask = self, mask

    @property
    def result(self) -> Read:
        return Read(self.array, self.slot)

    def before(self, is_in_loop: bool) -> list[Statement]:
        return declared(self.array)

    def body(self) -> list[Statement]:
        return guarded(self.mask, [Assign([(self.array, self.slot, self.value)])])


def hoisted(frame: Frame, root: Value) -> Value:
    """`root`, with each part that stays the same along some loop computed ahead of that loop.

    Native compilers do this too, but give up on anything that branches, such as a logarithm.
    """
    done, tiles = frame.hoisted, frame.invariants

    def ahead_of(loops: int, operand: Value) -> Value:
        if not isinstance(operand, Apply | Convert) or len(frame.serial(operand.variables)) == loops:
            return operand
        if operand not in tiles:
            tiles[operand] = Tile(frame, "invariant", operand, frame.vectors(operand.variables)).result
        return tiles[operand]

    for value in postorder([root], lambda value: () if value in done else value.operands):
        if value not in done:
            new = value
            if isinstance(value, Apply):
                loops = len(frame.serial(value.variables))
                new = Apply(value.op, [ahead_of(loops, done[operand]) for operand in value.operands])
            elif isinstance(value, Convert):
                new = Convert(value.target, done[value.operands[0]])
            done[value] = done[new] = new
    return done[root]
