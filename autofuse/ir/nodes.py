"""Node constructors that share equal nodes and fold what the extent axioms decide, and rewriting on top of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from autofuse.ir import extents
from autofuse.ir.conditions import always, never
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, Size
from autofuse.ir.graph import Constant, Elementwise, Gather, Node, Position, Select, Shape, View, nodes_of
from autofuse.ir.index import Index, axis_variables, identity
from autofuse.ir.ops import CAST, RELABEL

MAX_INDEX_WEIGHT = 48  # chained reshapes grow an index exponentially; past this they stay separate views
SMALL = 2**62  # int64 arithmetic on positions cannot wrap below this
AnyNode = TypeVar("AnyNode", bound=Node)

# For each comparison, (sign, margin) such that it holds where sign * (a - b) - margin >= 0.
_ORDERINGS = {"greater_equal": (1, 0), "greater": (1, 1), "less_equal": (-1, 0), "less": (-1, 1)}


def at(expression: Index, shape: Shape, index: Sequence[Index], sizes: Mapping[Size, Extent] | None = None) -> Index:
    """An expression over the axes of `shape`, evaluated at `index`."""
    return expression.substitute(dict(zip(axis_variables(shape), index, strict=True)), sizes)


class Nodes:
    """A pool in which structurally equal nodes are one object."""

    def __init__(self) -> None:
        self._pool: dict[Hashable, Node] = {}

    def __len__(self) -> int:
        return len(self._pool)

    def add(self, node: AnyNode) -> Node:
        """The simplest node in the pool that equals `node`."""
        simple = self._simplified(node)
        if simple is not node:
            return simple
        fields = {**vars(node), "name": ""}
        if isinstance(node, Constant):
            fields["value"] = repr(node.value)  # tells -0.0 from 0.0, and lets NaN equal itself
        key: tuple[object, ...] = (type(node), *fields.values())
        return self._pool.setdefault(key, node)

    def view(self, source: Node, shape: Sequence[Extent], index: Sequence[Index]) -> Node:
        return self.add(View(source.dtype, tuple(shape), (source,), tuple(index)))

    def elementwise(self, op: str, dtype: DType, *operands: Node) -> Node:
        return self.add(Elementwise(dtype, operands[0].shape, operands, op))

    def constant(self, value: float, dtype: DType, shape: Shape = ()) -> Node:
        return self.add(Constant(dtype, shape, (), dtype.convert(value)))

    def rewrite(
        self,
        roots: Iterable[Node],
        replacement: Callable[[Node, Node], Node] = lambda old, new: new,
        sizes: Mapping[Size, Extent] | None = None,
    ) -> dict[Node, Node]:
        """Rebuilds the graph from producers to consumers, with `sizes` substituted, and maps old nodes to new.

        `replacement` sees each old node with its rebuilt form, and returns what consumers get.
        """
        rebuilt: dict[Node, Node] = {}
        for old in nodes_of(roots):
            operands = tuple(rebuilt[operand] for operand in old.operands)
            new = old if operands == old.operands else replace(old, operands=operands)
            rebuilt[old] = replacement(old, self.add(_resized(new, sizes) if sizes else new))
        return rebuilt

    def _simplified(self, node: Node) -> Node:
        if node.is_empty:
            return node
        match node:
            case Position(index=index) if not index.terms and isinstance(index.offset, int):
                return self._constant_like(node, index.offset)
            case View():
                return self._simplified_view(node)
            case Select(condition=condition) if always(condition) or never(condition):
                return node.operands[never(condition)]
            case Elementwise():
                return self._simplified_elementwise(node)
        return node

    def _constant_like(self, node: Node, value: float) -> Node:
        return self.add(Constant(node.dtype, node.shape, (), node.dtype.convert(value), name=node.name))

    def _simplified_view(self, view: View) -> Node:
        [source] = view.operands
        if view.shape == source.shape and view.index == identity(view.shape):
            return source
        match source:
            case Constant(value=value):
                return self._constant_like(view, value)
            case Position(index=index):
                return self.add(
                    Position(view.dtype, view.shape, (), at(index, source.shape, view.index), name=view.name)
                )
            case View():
                composed = tuple(at(part, source.shape, view.index) for part in source.index)
                if sum(part.weight for part in composed) <= MAX_INDEX_WEIGHT:
                    return self.add(replace(view, operands=source.operands, index=composed))
        return view

    def _simplified_elementwise(self, node: Elementwise) -> Node:
        first = node.operands[0]
        if isinstance(first, Constant):
            if node.op == "where":
                return node.operands[1 if first.value else 2]
            is_exact = node.dtype.compute is node.dtype and (node.dtype.kind == "f" or first.dtype.kind != "f")
            if node.op == RELABEL or (node.op == CAST and is_exact):
                return self._constant_like(node, first.value)
        if node.op == RELABEL and isinstance(first, Elementwise) and first.op == RELABEL:
            source = first.operands[0]
            return source if source.dtype is node.dtype else self.add(replace(node, operands=(source,)))
        indices = [_as_index(operand) for operand in node.operands]
        return node if None in indices else self._decided(node, *cast("list[Index]", indices))

    def _decided(self, node: Elementwise, first: Index, second: Index | None = None, *_: Index) -> Node:
        """Integer operations on positions whose outcome follows from the ranges of axes and sizes."""
        if second is None:
            return node.operands[0] if node.op == "absolute" and always(first) else node
        gap = first - second
        if node.op in ("maximum", "minimum") and (always(gap) or always(-gap)):
            return node.operands[always(gap) != (node.op == "maximum")]
        if node.op in ("equal", "not_equal") and (gap.bounds == (0, 0) or never(gap) or never(-gap)):
            return self._constant_like(node, (gap.bounds == (0, 0)) == (node.op == "equal"))
        if node.op in _ORDERINGS:
            sign, margin = _ORDERINGS[node.op]
            if always(condition := gap * sign - margin) or never(condition):
                return self._constant_like(node, always(condition))
        return node


def _as_index(node: Node) -> Index | None:
    if isinstance(node, Position):
        index = node.index
    elif isinstance(node, Constant) and node.dtype is DType.INT64:
        index = Index.of(int(node.value))
    else:
        return None
    return index if all(abs(end) < SMALL for bound in index.bounds for end in extents.span(bound)) else None


def _resized(node: Node, sizes: Mapping[Size, Extent]) -> Node:
    shape = tuple(extents.substitute(extent, sizes) for extent in node.shape)

    def moved(expression: Index) -> Index:
        return at(expression, node.shape, identity(shape), sizes)

    match node:
        case Position():
            return replace(node, shape=shape, index=moved(node.index))
        case Select():
            return replace(node, shape=shape, condition=moved(node.condition))
        case View():
            return replace(node, shape=shape, index=tuple(map(moved, node.index)))
        case Gather():
            return replace(node, shape=shape, index=tuple(part and moved(part) for part in node.index))
    return replace(node, shape=shape)
