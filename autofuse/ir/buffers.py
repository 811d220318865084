"""Tensors that lie in global memory, and the order in which a new one lays out its axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, Size, evaluate, greatest, product, tidy
from autofuse.ir.graph import Gather, Node, Reduce, Shape, View, nodes_of
from autofuse.ir.index import ZERO, Index, identity
from autofuse.ir.nodes import at
from autofuse.ir.signature import MAX_ALIGNMENT, dense_strides


@dataclass(frozen=True, eq=False)
class Buffer:
    """`role` is "input", "output" or "scratch". `alignment`, in bytes, divides the address of element 0."""

    name: str
    role: str
    dtype: DType
    shape: Shape
    strides: tuple[Extent, ...]
    alignment: int = MAX_ALIGNMENT

    @staticmethod
    def dense(name: str, role: str, dtype: DType, shape: Shape, order: Sequence[int]) -> Buffer:
        return Buffer(name, role, dtype, shape, tuple(map(tidy, dense_strides(shape, order))))

    def address(self, index: Sequence[Index]) -> Index:
        """In elements from element 0."""
        return Index.sum(zip(index, self.strides, strict=True))

    @cached_property
    def address_range(self) -> tuple[Extent, Extent]:
        """The lowest and highest address. Anything between them may be read."""
        return self.address(identity(self.shape)).bounds

    @cached_property
    def nbytes(self) -> int:
        """The bytes of its distinct elements, for the greatest sizes that the axioms allow."""
        extents = (extent for extent, stride in zip(self.shape, self.strides, strict=True) if stride != 0)
        return greatest(product(extents)) * self.dtype.itemsize

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Stored(Node):
    """A tensor that a kernel finds in memory: an argument, or what an earlier kernel left."""

    buffer: Buffer

    def describe(self) -> str:
        return f"{self.buffer.role} with strides {list(self.buffer.strides)}"


@dataclass(frozen=True, eq=False)
class Write:
    """A tensor that a kernel leaves in memory."""

    buffer: Buffer
    node: Node


def memory_orders(roots: Sequence[Node], examples: Mapping[Size, int]) -> list[tuple[int, ...]]:
    """For each root, its axes from outermost to innermost, following the first operand with the most real axes.

    Every tensor gets the strides it would have as a view of that operand, so the order survives reshapes.
    """
    steps: dict[Node, tuple[int, ...]] = {}
    for node in nodes_of(roots):
        inherited = [steps[operand] for operand in node.operands]
        widest = max(inherited, key=lambda candidate: sum(map(bool, candidate)), default=())
        match node:
            case Stored(buffer=buffer):
                steps[node] = tuple(evaluate(stride, examples) for stride in buffer.strides)
            case View():
                steps[node] = _steps_through(node, widest, examples)
            case Reduce(axes=axes):
                steps[node] = tuple(step for axis, step in enumerate(widest) if axis not in axes)
            case _:
                steps[node] = widest if inherited and not isinstance(node, Gather) else (0,) * len(node.shape)
    return [_order_by(steps[root]) for root in roots]


def _steps_through(view: View, source_steps: Sequence[int], examples: Mapping[Size, int]) -> tuple[int, ...]:
    address = Index.sum(zip(view.index, source_steps, strict=True))

    def address_of(moved: int | None) -> int:
        point = [Index.of(1) if axis == moved else ZERO for axis in range(len(view.shape))]
        return int(at(address, view.shape, point, examples).offset)

    return tuple(address_of(axis) - address_of(None) for axis in range(len(view.shape)))


def _order_by(steps: Sequence[int]) -> tuple[int, ...]:
    """Axes that do not move through memory stay where they are."""
    moving = iter(sorted((axis for axis, step in enumerate(steps) if step), key=lambda axis: -abs(steps[axis])))
    return tuple(next(moving) if step else axis for axis, step in enumerate(steps))
