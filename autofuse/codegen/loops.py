"""The loop IR: scalar values, and the statements that store them. Guards, allocations and barriers are all nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from autofuse.ir.buffers import Buffer
from autofuse.ir.conditions import NEVER, Mask
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent
from autofuse.ir.index import Index, Lookup, Var
from autofuse.ir.nest import Mode
from autofuse.ir.ops import OPS
from autofuse.ir.signature import MAX_ALIGNMENT


@dataclass(eq=False)
class Array:
    """`memory` is "register", "shared" or "global". Values convert to and from `dtype` as they pass."""

    name: str
    dtype: DType
    memory: str
    size: Extent = 1
    buffer: Buffer | None = None  # what a global array holds
    is_packed: bool = False  # in 32-bit words, zero until written
    is_streamed: bool = False
    stage: Any = None  # what fills it, if this kernel does

    @property
    def alignment(self) -> int:
        return self.buffer.alignment if self.buffer else MAX_ALIGNMENT

    @property
    def address_range(self) -> tuple[Extent, Extent]:
        return self.buffer.address_range if self.buffer else (0, self.size - 1)


class Value:
    """A scalar of a compute dtype. It depends on the loops in `variables` and reads what `needs` produce."""

    def __init__(self, dtype: DType, operands: Sequence[Value] = (), indices: Sequence[Index] = ()) -> None:
        self.dtype, self.operands = dtype, tuple(operands)
        self.children = (*operands, *lookups_in(indices))
        parts: list[Value | Index] = [*self.children, *indices]
        self.variables: frozenset[Var] = frozenset().union(*(part.variables for part in parts))
        self.needs: frozenset[Any] = frozenset().union(*(child.needs for child in self.children))


def lookups_in(indices: Iterable[Index]) -> list[Value]:
    sources = (atom.source for index in indices for atom in index.atoms() if isinstance(atom, Lookup))
    return [source for source in sources if isinstance(source, Value)]


class Number(Value):
    def __init__(self, dtype: DType, number: float) -> None:
        super().__init__(dtype)
        self.number = dtype.convert(number)


class Argument(Value):
    def __init__(self, dtype: DType, name: str) -> None:
        super().__init__(dtype)
        self.name = name


class IndexValue(Value):
    def __init__(self, dtype: DType, index: Index) -> None:
        super().__init__(dtype, indices=[index])
        self.index = index


class Holds(Value):
    def __init__(self, mask: Mask) -> None:
        super().__init__(DType.BOOL, indices=mask)
        self.mask = mask


class Apply(Value):
    def __init__(self, op: str, operands: Sequence[Value]) -> None:
        super().__init__(OPS[op].result or operands[-1].dtype, operands)
        self.op = op


class Convert(Value):
    """The operand rounded to `target`, and held in that type's compute type."""

    def __init__(self, target: DType, operand: Value) -> None:
        super().__init__(target.compute, [operand])
        self.target = target


class Read(Value):
    """An element of `array`; where `mask` fails, any value, and no access outside the array."""

    def __init__(self, array: Array, index: Index, mask: Mask = ()) -> None:
        super().__init__(array.dtype.compute, indices=[index, *mask])
        self.array, self.index, self.mask = array, index, mask
        if array.stage:
            self.needs |= {array.stage}
            self.variables |= array.stage.outer


class CheckedIndex(Value):
    """The operand as an index below `extent`. Out of range it is 0, and a fault where `mask` holds."""

    def __init__(self, operand: Value, extent: Extent, mask: Mask) -> None:
        super().__init__(DType.INT64, [operand], mask)
        self.extent, self.mask = extent, mask


class Shuffle(Value):
    """The operand as another lane of the warp has it: the one whose number differs from this one's in bit `flip`."""

    def __init__(self, operand: Value, flip: int) -> None:
        super().__init__(operand.dtype, [operand])
        self.flip = flip


class Arithmetic:
    """The `Algebra` in which reducers build values. It folds the ones and zeros in an element's state."""

    def __call__(self, op: str, *operands: Any) -> Value:
        dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Value))
        values = [operand if isinstance(operand, Value) else Number(dtype, operand) for operand in operands]
        match op, [value.number if isinstance(value, Number) else None for value in values]:
            case ("multiply", [_, 1]) | ("reciprocal_count", [1]):
                return values[0]
            case "multiply", [1, _]:
                return values[1]
            case "fma", [1, _, _]:
                return Apply("add", values[1:])
            case "fma", [_, _, 0] if values[0] is values[1]:  # a square is never -0
                return Apply("multiply", values[:2])
        return Apply(op, values)

    def dtype(self, value: Value) -> DType:
        return value.dtype


do = Arithmetic()


def converted(value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else Convert(dtype, value)


class Statement:
    pass


@dataclass
class For(Statement):
    """With `limit`, a condition that falls by one in each iteration, it stops where that fails."""

    loop: Var
    mode: Mode
    body: list[Statement]
    limit: Index | None = None


@dataclass
class If(Statement):
    """Inside `body`, the conditions of `mask` and `implied` are known to hold, and those of `excluded` to fail."""

    mask: Mask
    body: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)
    implied: Mask = ()
    excluded: Mask = ()


@dataclass
class Declare(Statement):
    array: Array


@dataclass
class Assign(Statement):
    """Computes all values and then stores each."""

    stores: list[tuple[Array, Index, Value]]


@dataclass
class Transfer(Statement):
    """Moves one aligned vector between memory and packed registers, in either direction."""

    target: Array
    target_index: Index
    source: Array
    source_index: Index
    width: int


@dataclass
class Realign(Statement):
    """Copies `length` elements between packed arrays, from `shift` past `source_index`. The shift is below `width`."""

    target: Array
    target_index: Index
    source: Array
    source_index: Index
    shift: Index
    length: int
    width: int


@dataclass
class StoreVector(Statement):
    target: Array
    index: Index
    values: list[Value]


@dataclass
class Pin(Statement):
    """Keeps a packed array packed across this point."""

    array: Array


@dataclass
class Prefetch(Statement):
    array: Array
    index: Index


@dataclass
class OpenMailbox(Statement):
    mailbox: Array


@dataclass
class Send(Statement):
    """Stores into the shared memory of block `rank` of the cluster, whose `mailbox` counts the bytes."""

    stores: list[tuple[Array, Index, Value]]
    rank: Index
    mailbox: Array


@dataclass
class Receive(Statement):
    """Waits until `size` bytes have been sent to this block."""

    mailbox: Array
    size: Extent


@dataclass
class Synchronize(Statement):
    kind: str  # "barrier", "cluster_barrier", "cluster_announce" or "cluster_wait"


def guarded(mask: Mask, body: list[Statement], otherwise: Sequence[Statement] = ()) -> list[Statement]:
    if NEVER in mask:
        return list(otherwise)
    return [If(mask, body, list(otherwise))] if mask and (body or otherwise) else body


def repeated(loop: Var, body: list[Statement], mode: Mode = Mode.UNROLLED) -> list[Statement]:
    return body if loop.extent == 1 or not body else [For(loop, mode, body)]


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, For | If):
            yield from walk(statement.body)
        if isinstance(statement, If):
            yield from walk(statement.otherwise)


@dataclass
class LoopKernel:
    """`bound` gives each parallel loop in terms of `block` and `thread`."""

    name: str
    block: Var
    thread: Var
    cluster: int
    occupancy: int
    bound: dict[Var, tuple[Mode, Index]]
    arrays: list[Array]  # the shared and global ones
    written: set[Array]
    body: list[Statement]
