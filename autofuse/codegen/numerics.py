"""Which operations may round differently from NumPy's.

Each is decided once, on the whole graph, so a value has the same bits wherever it is computed again.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence

from autofuse.codegen.loops import Apply, Convert, IndexValue, Number, Value, do
from autofuse.codegen.spelling import INT32_MAX, index_magnitude
from autofuse.ir import ops
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Constant, Elementwise, Graph, Node, Reduce, View
from autofuse.ir.index import axis_variables
from autofuse.ir.ops import CAST, OPS, RELABEL
from autofuse.ir.uses import variables_of

Division = Callable[[Value, Value], Value]
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
LEAST_NORMAL = 2.0**-126


class Numerics:
    def __init__(self, graph: Graph, is_gpu: bool) -> None:
        uses = Counter(operand for node in graph.nodes for operand in node.operands)
        uses.update(output.node for output in graph.outputs)
        # What feeds a comparison or a rounding to integers takes no short cut: 49 / 49 must not come out below 1.
        exact: set[Node] = set()
        for node in reversed(graph.nodes):
            if node in exact or _jumps(node):
                exact.update(node.operands)
        floors = _floors(graph)
        self._ways: dict[str, Callable[..., Value]] = {}
        self._fused: dict[str, int] = {}
        for node in graph.nodes:
            if not isinstance(node, Elementwise) or node.dtype.kind != "f":
                continue
            if node.op == "divide" and node.dtype.compute is DType.FLOAT32:
                self._ways[node.name] = _division(node, node in exact, floors[node.operands[1]], is_gpu)
            if node.op == "sqrt" and node.dtype.compute is DType.FLOAT32 and is_gpu and node not in exact:
                self._ways[node.name] = lambda x: do("quick_sqrt", x)
            products = [side for side, operand in enumerate(node.operands) if _is_product(operand)]
            lone = [side for side in products if uses[node.operands[side]] == 1]
            # a*b - b*a stays 0.
            if lone and node not in exact and (node.op == "add" or (node.op == "subtract" and len(products) == 1)):
                self._fused[node.name] = lone[0]

    def apply(self, node: Elementwise, operands: Sequence[Value]) -> Value:
        if node.name in self._ways:
            return self._ways[node.name](*operands)
        side = self._fused.get(node.name)
        if side is not None and isinstance(term := operands[side], Apply) and term.op == "multiply":
            (left, right), addend = term.operands, operands[1 - side]
            if node.op == "subtract":
                left, addend = (do("negative", left), addend) if side else (left, do("negative", addend))
            return Apply("fma", [left, right, addend])
        if node.op in COMPARISONS and any(map(_is_small_index, operands)):
            operands = list(map(_narrowed, operands))
        return Apply(node.op, operands)


def _is_small_index(value: Value) -> bool:
    return isinstance(value, IndexValue) and index_magnitude(value.index) < INT32_MAX


def _narrowed(value: Value) -> Value:
    """An int32 that compares with any small index as this int64 does."""
    if isinstance(value, IndexValue) and _is_small_index(value):
        return IndexValue(DType.INT32, value.index)
    return Convert(DType.INT32, do("minimum", do("maximum", value, -INT32_MAX), INT32_MAX))


def _division(node: Elementwise, is_exact: bool, floor: float, is_gpu: bool) -> Division:
    """The cheapest way that is good enough. A GPU's own division branches, which keeps loads from overlapping."""
    dividend, divisor = node.operands
    is_broadcast = isinstance(divisor, View) and not _is_bijective(divisor)
    # A mean is rare enough to divide exactly, and then that of equal values is that value.
    is_exact = is_exact or isinstance(dividend.operands[0] if isinstance(dividend, View) else dividend, Reduce)
    if isinstance(divisor, Constant) and 2**-100 < abs(divisor.value) < 2**100:
        reciprocal = Number(DType.FLOAT32, 1 / divisor.value)
        if not is_exact or abs(math.frexp(divisor.value)[0]) == 0.5:
            return lambda a, _: do("multiply", a, reciprocal)
        return (lambda a, b: do("refined_quotient", a, b, reciprocal)) if is_gpu else _plain
    if is_exact:
        return _refined if is_gpu and is_broadcast else _plain
    if (is_gpu or is_broadcast) and _is_root(divisor):
        return lambda a, b: do("multiply", a, do("quick_reciprocal", b))
    if is_gpu and floor >= LEAST_NORMAL and not is_broadcast:
        return _by_square_of_root
    return _by_reciprocal if is_gpu or is_broadcast else _plain


def _plain(a: Value, b: Value) -> Value:
    return do("divide", a, b)


def _refined(a: Value, b: Value) -> Value:
    """Correctly rounded, with all the costly steps depending on `b` alone."""
    scale = do("reciprocal_scale", b)
    scaled = do("multiply", b, scale)
    return do("refined_quotient", do("multiply", a, scale), scaled, do("divide", 1, scaled))


def _by_reciprocal(a: Value, b: Value) -> Value:
    scale = do("reciprocal_scale", b)
    return do("multiply", do("multiply", a, do("quick_reciprocal", do("multiply", b, scale))), scale)


def _by_square_of_root(a: Value, b: Value) -> Value:
    """The hardware would flush a subnormal 1 / b to zero."""
    root = do("quick_rsqrt", b)
    return do("multiply", a, do("multiply", root, root))


def _floors(graph: Graph) -> dict[Node, float]:
    """For each float tensor, a number that no element is below."""
    floors: dict[Node, float] = {}
    for node in graph.nodes:
        below = [floors[operand] for operand in node.operands]
        match node:
            case Constant(value=value):
                floors[node] = value
            case View() | Elementwise(op=ops.RELABEL):
                floors[node] = below[0]
            case Elementwise(op="add") if min(below) >= 0:
                floors[node] = max(below)
            case Elementwise(op="exp" | "absolute" | "sqrt"):
                floors[node] = 0
            case Elementwise(op="multiply") if node.operands[0] is node.operands[1]:
                floors[node] = 0
            case _:
                floors[node] = -math.inf
    return floors


def _jumps(node: Node) -> bool:
    if not isinstance(node, Elementwise) or node.op == RELABEL:
        return False
    return node.dtype.kind != "f" if node.op == CAST else OPS[node.op].jumps


def _is_product(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.op == "multiply"


def _is_root(node: Node) -> bool:
    """A square root, perhaps plus a small number. Neither it nor its reciprocal is ever subnormal."""
    while isinstance(node, View) or (isinstance(node, Elementwise) and node.op == RELABEL):
        node = node.operands[0]
    match node:
        case Elementwise(op="add", operands=(Elementwise(op="sqrt"), Constant(value=value))):
            return LEAST_NORMAL <= value <= 1
    return isinstance(node, Elementwise) and node.op == "sqrt"


def _is_bijective(view: View) -> bool:
    return variables_of(view.index) >= {axis for axis in axis_variables(view.shape) if axis.extent != 1}
