"""The table from ATen operators to their lowerings, and what a lowering is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from torch import fx

from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Node

Operand: TypeAlias = Node | bool | int | float
Function = TypeVar("Function", bound=Callable[..., Node])


@dataclass(frozen=True)
class Call:
    """One operator being imported."""

    builder: Builder
    dtype: DType  # what PyTorch promotes the operands to
    is_written_by_user: bool  # as opposed to being a part of a decomposed operator

    def operand(self, x: Operand) -> Node:
        """`x` in the type that the operator computes in. Like PyTorch's kernels, that is never a 16-bit float."""
        if isinstance(x, Node):
            return self.builder.relabel(x, self.dtype.compute)
        return self.builder.constant(x, self.dtype.compute)

    def rounded(self, x: Operand) -> Node:
        """`x` as eager PyTorch would have stored it, for operators that magnify a small difference."""
        if not isinstance(x, Node):
            x = self.operand(x)
        elif x.dtype.kind == "f":
            x = self.builder.cast(x, x.dtype)
        return self.builder.cast(x, self.dtype)

    def apply(self, op: str, *operands: Operand) -> Node:
        return self.builder.apply(op, *map(self.operand, operands))


@dataclass(frozen=True)
class Lowering:
    """`function` takes a `Call` and the operator's arguments, and may return its result in any dtype."""

    function: Callable[..., Node]
    obstacle: Callable[[fx.Node], str | None]  # why this use of the operator stays with PyTorch
    kind: str


# What partitioning needs to know about an operator.
VIEW = "view"  # shares its operand's memory
CHEAP = "cheap"  # worth computing again to save memory traffic
COSTLY = "costly"  # worth moving to a consumer, but not computing twice
REDUCTION = "reduction"  # stays where its operand is at hand

LOWERINGS: dict[Any, Lowering] = {}


def lowers(
    *operators: Any, kind: str = CHEAP, unless: Callable[[fx.Node], str | None] = lambda node: None
) -> Callable[[Function], Function]:
    """Registers a lowering for these overloads."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(operators, Lowering(function, unless, kind)))
        return function

    return register


def overloads(packet: Any, names: str) -> Sequence[Any]:
    return [getattr(packet, name) for name in names.split()]


def axis_of(x: Node, dim: int) -> int:
    """PyTorch lets dimensions count from the end, and gives a tensor of rank 0 a dimension 0."""
    return dim % max(len(x.shape), 1)
