"""Which operations may round differently from NumPy's.

Each is decided once, on the whole graph, so a value has the same bits wherever it is computed again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from autofuse.codegen.loops import Apply, Number, Value, do
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Elementwise, Graph, Node, Reduce, View
from autofuse.ir.ops import CAST, OPS, RELABEL


class Numerics:
    def __init__(self, graph: Graph) -> None:
        uses = Counter(operand for node in graph.nodes for operand in node.operands)
        uses.update(output.node for output in graph.outputs)
        # What feeds a comparison or a rounding to integers takes no short cut: 49 / 49 must not come out below 1.
        exact: set[Node] = set()
        for node in reversed(graph.nodes):
            if node in exact or _jumps(node):
                exact.update(node.operands)
        self._quick: set[str] = set()
        self._fused: dict[str, int] = {}
        for node in graph.nodes:
            if not isinstance(node, Elementwise) or node.dtype.kind != "f" or node in exact:
                continue
            if node.op == "divide" and node.dtype.compute is DType.FLOAT32 and not _is_reduction(node.operands[0]):
                self._quick.add(node.name)
            products = [side for side, operand in enumerate(node.operands) if _is_product(operand)]
            lone = [side for side in products if uses[node.operands[side]] == 1]
            # a*b - b*a stays 0.
            if lone and (node.op == "add" or (node.op == "subtract" and len(products) == 1)):
                self._fused[node.name] = lone[0]

    def apply(self, node: Elementwise, operands: Sequence[Value]) -> Value:
        if node.name in self._quick:
            dividend, divisor = operands
            if isinstance(divisor, Number) and 2**-100 < abs(divisor.number) < 2**100:
                return do("multiply", dividend, 1 / divisor.number)
            return do("quick_divide", dividend, divisor)
        side = self._fused.get(node.name)
        if side is not None and isinstance(term := operands[side], Apply) and term.op == "multiply":
            (left, right), addend = term.operands, operands[1 - side]
            if node.op == "subtract":
                left, addend = (do("negative", left), addend) if side else (left, do("negative", addend))
            return do("fma", left, right, addend)
        return Apply(node.op, operands)


def _jumps(node: Node) -> bool:
    if not isinstance(node, Elementwise) or node.op == RELABEL:
        return False
    return node.dtype.kind != "f" if node.op == CAST else OPS[node.op].jumps


def _is_product(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.op == "multiply"


def _is_reduction(node: Node) -> bool:
    """A mean is rare enough to divide exactly, and then that of equal values is that value."""
    return isinstance(node.operands[0] if isinstance(node, View) else node, Reduce)
