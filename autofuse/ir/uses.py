"""Uses are index maps: reading a tensor at an index means reading its operands at others."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from autofuse.ir.graph import Gather, Node, Reduce, View, nodes_of
from autofuse.ir.index import ZERO, Index, Lookup, Var, axis_variables
from autofuse.ir.nodes import at

Point = tuple[Index, ...]
Use = tuple[Node, Point]


def variables_of(point: Iterable[Index]) -> frozenset[Var]:
    return frozenset().union(*(part.variables for part in point))


def operand_uses(node: Node, point: Point, reduced: Sequence[Index] = ()) -> list[Use]:
    """`reduced` gives the index along each axis that a reduction folds."""
    match node:
        case View():
            return [(node.operands[0], tuple(at(part, node.shape, point) for part in node.index))]
        case Gather():
            chosen = iter(node.operands[1:])
            source, uses = [], []
            for axis, part in enumerate(node.index):
                if part is None:
                    uses.append(_without_broadcasts(next(chosen), point))
                    extent = node.operands[0].shape[axis]
                    source.append(Index.of(Lookup(f"{node.name}_{axis}", uses[-1], extent, variables_of(uses[-1][1]))))
                else:
                    source.append(at(part, node.shape, point))
            return [(node.operands[0], tuple(source)), *uses]
        case Reduce():
            kept, folded = iter(point), iter(reduced)
            point = tuple(next(folded if axis in node.axes else kept) for axis in range(len(node.operands[0].shape)))
    return [(operand, point) for operand in node.operands]


def _without_broadcasts(node: Node, point: Point) -> Use:
    """An equal use that mentions only the axes along which `node` changes."""
    if not isinstance(node, View):
        return node, point
    changing = variables_of(node.index)
    return node, tuple(
        part if axis in changing else ZERO for axis, part in zip(axis_variables(node.shape), point, strict=True)
    )


def stages_of(roots: Iterable[Node]) -> list[list[Node]]:
    """The nodes, producers first, with the components of each reduction together."""
    stages: dict[Hashable, list[Node]] = {}
    for node in nodes_of(roots):
        stages.setdefault(node.fold if isinstance(node, Reduce) else node, []).append(node)
    return list(stages.values())
