"""Merging a reduction with a second one that depends on it, so that both take a single pass over their input.

sum(exp(x - max(x)))             ->  the "rescaled_sum" reducer
sum((x - sum(x) / count) ** 2)   ->  the "moments" reducer
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from autofuse.ir.buffers import Write
from autofuse.ir.extents import Extent, product
from autofuse.ir.graph import Constant, Elementwise, Node, Position, Reduce, View
from autofuse.ir.index import Index, identity
from autofuse.ir.nodes import Nodes
from autofuse.ir.ops import CAST, RELABEL
from autofuse.ir.uses import Point, Use, operand_uses


@dataclass(frozen=True)
class DependentPair:
    first: Reduce
    second: Reduce
    reducer: str
    rest_of_state: tuple[int, ...]  # an element's state, after the element itself


def dependent_pairs(nodes: Iterable[Node]) -> list[DependentPair]:
    pairs = (_match(node) for node in nodes if isinstance(node, Reduce) and node.reducer == "sum")
    # A reduction takes part in one pair at most.
    taken: set[Node] = set()
    distinct = []
    for pair in pairs:
        if pair and taken.isdisjoint((pair.first, pair.second)):
            taken |= {pair.first, pair.second}
            distinct.append(pair)
    return distinct


def merge_pairs(writes: Sequence[Write], pairs: Collection[DependentPair]) -> list[Write]:
    pool = Nodes()
    firsts, seconds = {pair.first: pair for pair in pairs}, {pair.second: pair for pair in pairs}
    merged: dict[DependentPair, Reduce] = {}

    def replacement(old: Node, new: Node) -> Node:
        if isinstance(old, Reduce) and old in firsts:
            pair, x = firsts[old], new.operands[0]
            state = (x, *(pool.constant(value, x.dtype, x.shape) for value in pair.rest_of_state))
            merged[pair] = replace(old, operands=state, reducer=pair.reducer)
            return merged[pair]
        if isinstance(old, Reduce) and old in seconds:
            first = merged[seconds[old]]
            second = replace(first, component=len(first.operands) - 1, name=old.name, dtype=old.dtype)
            if first.reducer == "moments":
                return second
            # The two-pass form is NaN if the maximum is infinite, and so is peak - peak.
            poison = Elementwise(old.dtype, old.shape, (first, first), "subtract", name=f"{old.name}_nan")
            return Elementwise(old.dtype, old.shape, (second, poison), "add", name=f"{old.name}_total")
        return new

    rebuilt = pool.rewrite((write.node for write in writes), replacement)
    return [Write(write.buffer, rebuilt[write.node]) for write in writes]


def _match(second: Reduce) -> DependentPair | None:
    if second.dtype.kind != "f":
        return None
    shape = second.operands[0].shape
    point = identity(shape)
    kept = tuple(part for axis, part in enumerate(point) if axis not in second.axes)

    def reduces(use: Use, reducer: str, x: Use) -> Reduce | None:
        first, where = use
        if isinstance(first, Reduce) and (first.reducer, first.axes, where) == (reducer, second.axes, kept):
            return first if first.operands[0].shape == shape and _resolved(first.operands[0], point) == x else None
        return None

    summand = _resolved(second.operands[0], point)
    if (exponent := _operands(summand, "exp")) and (difference := _operands(exponent[0], "subtract")):
        first = reduces(difference[1], "max", difference[0])
        return DependentPair(first, second, "rescaled_sum", (1,)) if first else None
    if (
        (factors := _operands(summand, "multiply"))
        and factors[0] == factors[1]
        and (difference := _operands(factors[0], "subtract"))
        and (mean := _operands(difference[1], "divide"))
        and _equals(mean[1], product(shape[axis] for axis in second.axes))
    ):
        first = reduces(mean[0], "sum", difference[0])
        return DependentPair(first, second, "moments", (1, 0)) if first else None
    return None


def _resolved(node: Node, point: Point) -> Use:
    """The first node behind any views and relabels."""
    while isinstance(node, View) or (isinstance(node, Elementwise) and node.op == RELABEL):
        [(node, point)] = operand_uses(node, point)
    return node, point


def _operands(use: Use, op: str) -> list[Use]:
    node, point = use
    is_match = isinstance(node, Elementwise) and node.op == op
    return [_resolved(operand, point) for operand in node.operands] if is_match else []


def _equals(use: Use, count: Extent) -> bool:
    node = use[0]
    if isinstance(node, Constant):
        return isinstance(count, int) and node.value == node.dtype.convert(count)
    source = _operands(use, CAST)
    return bool(source) and node.dtype.compute is node.dtype and _is_position(source[0][0], count)


def _is_position(node: Node, count: Extent) -> bool:
    return isinstance(node, Position) and node.index == Index.of(count)
