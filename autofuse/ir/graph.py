"""The tensor graph: a few kinds of immutable node, compared by identity."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, Size, evaluate
from autofuse.ir.index import Index
from autofuse.ir.signature import Signature
from autofuse.ir.sizes import Guard

Shape = tuple[Extent, ...]
Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A tensor. Index expressions in a node are written over `axis_variables(shape)`."""

    dtype: DType
    shape: Shape
    operands: tuple[Node, ...]
    name: str = field(default="", kw_only=True)  # given by `Builder.finish`; schedule steps refer to it

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def __repr__(self) -> str:
        return self.name or type(self).__name__


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    """The array at `position` among the graph's inputs."""

    position: int

    def describe(self) -> str:
        return f"input({self.position})"


@dataclass(frozen=True, eq=False, repr=False)
class Parameter(Node):
    """The scalar at `position` among the graph's inputs: bool, int64 or float64, passed at each call."""

    position: int

    def describe(self) -> str:
        return f"parameter({self.position})"


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Node):
    """One number, of any shape. `value` is exact in the dtype's compute type."""

    value: bool | int | float

    def describe(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class Position(Node):
    """An int64 function of the position and the sizes: an iota, or a size used as a value."""

    index: Index

    def describe(self) -> str:
        return f"position({self.index})"


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Node):
    """An entry of `OPS`, or a conversion, applied to operands of this node's shape."""

    op: str

    def describe(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.operands))})"


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """One component of a reducer's state, folded over `axes`, which the result drops.

    Each element contributes the state that `operands` give it, one operand for each component.
    """

    reducer: str
    axes: tuple[int, ...]
    component: int = 0

    @property
    def fold(self) -> Hashable:
        """What the components of one reduction have in common."""
        return self.reducer, self.operands, self.axes

    def describe(self) -> str:
        component = f"[{self.component}]" if len(self.operands) > 1 else ""
        return f"{self.reducer}({', '.join(map(repr, self.operands))}, axes={self.axes}){component}"


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    """operands[0] read at `index`: a broadcast, permutation, reshape, slice or flip.

    The index may leave the source only where a `Select` discards the value.
    """

    index: tuple[Index, ...]

    def describe(self) -> str:
        return f"{self.operands[0]!r}[{', '.join(map(str, self.index)) or '()'}]"


@dataclass(frozen=True, eq=False, repr=False)
class Select(Node):
    """operands[0] where `condition` >= 0 and operands[1] elsewhere: a pad, concatenation or slice assignment."""

    condition: Index

    def describe(self) -> str:
        return f"{self.operands[0]!r} if {self.condition} >= 0 else {self.operands[1]!r}"


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Node):
    """A view of operands[0] in which each None is read from the next operand, an integer tensor of this shape.

    A negative value counts from the end. One that is out of range reads nothing outside and raises the fault flag.
    """

    index: tuple[Index | None, ...]

    def describe(self) -> str:
        looked_up = iter(self.operands[1:])
        return f"{self.operands[0]!r}[{', '.join(repr(part or next(looked_up)) for part in self.index)}]"


@dataclass(frozen=True)
class Output:
    """A result. `order` lists its axes, outermost in memory first; by default it follows the inputs.

    With `into`, the result overwrites the input at that position instead of a new array.
    """

    node: Node
    order: tuple[int, ...] | None = None
    into: int | None = None


@dataclass(frozen=True, eq=False)
class Graph:
    """A traced function. It serves every call that `accepts` admits. `integers` are the size arguments."""

    inputs: tuple[Input | Parameter, ...]
    outputs: tuple[Output, ...]
    guards: tuple[Guard, ...] = ()
    integers: tuple[Extent, ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        """Producers before consumers."""
        return nodes_of([*self.inputs, *(output.node for output in self.outputs)])

    @cached_property
    def arrays(self) -> tuple[Input, ...]:
        """The inputs that a signature has layouts for."""
        return tuple(node for node in self.inputs if isinstance(node, Input))

    @cached_property
    def key(self) -> str:
        """A hash of the structure alone."""
        return hashlib.sha256(f"{self}{self.integers}".encode()).hexdigest()[:32]

    def size_values(self, signature: Signature) -> dict[Size, int] | None:
        """The value of each size in a call, or None if the graph does not serve that call."""
        declared = [*(node.shape for node in self.arrays), self.integers]
        given = [*(layout.shape for layout in signature.layouts), signature.integers]
        if list(map(len, declared)) != list(map(len, given)):
            return None
        pairs = [
            pair for extents, values in zip(declared, given, strict=True) for pair in zip(extents, values, strict=True)
        ]
        values = {extent: value for extent, value in pairs if isinstance(extent, Size)}
        try:
            serves = (
                all(value > 0 for value in values.values())
                and all(guard.holds(values) for guard in self.guards)
                and all(evaluate(extent, values) == value for extent, value in pairs)
            )
        except ZeroDivisionError:
            return None
        return values if serves else None

    def accepts(self, signature: Signature) -> bool:
        return self.size_values(signature) is not None

    def __str__(self) -> str:
        results = (
            repr(output.node)
            + (f" in order {output.order}" if output.order is not None else "")
            + (f" into {self.inputs[output.into]!r}" if output.into is not None else "")
            for output in self.outputs
        )
        return f"{listing(self.nodes)}\nreturn {', '.join(results)}"


def listing(nodes: Iterable[Node]) -> str:
    return "\n".join(f"{node!r}: {node.dtype}{list(node.shape)} = {node.describe()}" for node in nodes)


def postorder(roots: Iterable[Item], children: Callable[[Item], Sequence[Item]]) -> list[Item]:
    """Everything reachable from `roots`, children first. Iterative, because graphs are deeper than Python's stack."""
    order: list[Item] = []
    seen: set[Item] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, is_expanded = stack.pop()
        if is_expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack.extend((child, False) for child in reversed(children(item)))
    return order


def nodes_of(roots: Iterable[Node]) -> list[Node]:
    return postorder(roots, lambda node: node.operands)
