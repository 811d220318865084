"""Sums a one-hot tensor without visiting its zeros. The gradient of a cross-entropy has such a sum for every row."""

from __future__ import annotations

from typing import Any

from torch import fx

from autofuse.frontend.pytorch.support import obstacle
from autofuse.frontend.pytorch.tensors import aten, example, insert, prims


def skip_zeros(graph: fx.Graph) -> None:
    """`where(arange(n) == index, value, 0).sum(-1, keepdim=True)` is `value` wherever `index` is in range."""
    for total in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        spread, *how = total.args
        if obstacle(total) or total.kwargs or how not in ([[-1], True], [[example(spread).ndim - 1], True]):
            continue
        if _is_one_hot(spread) and example(spread).dtype == example(total).dtype:
            hit, value, zero = spread.args
            classes, index = hit.args
            with graph.inserting_before(total):
                bounds = insert(graph, aten.ge.Scalar, index, 0), insert(graph, aten.lt.Scalar, index, classes.args[0])
                is_in_range = insert(graph, aten.logical_and.default, *bounds)
                total.replace_all_uses_with(insert(graph, aten.where.self, is_in_range, value, zero))


def _is_one_hot(node: Any) -> bool:
    if node.target is not aten.where.self or node.args[0].target is not aten.eq.Tensor:
        return False
    hit, value, zero = node.args
    classes, index = hit.args
    is_arange = classes.target is prims.iota.default and (classes.kwargs["start"], classes.kwargs["step"]) == (0, 1)
    is_zero = zero.target is aten.scalar_tensor.default and zero.args[0] == 0
    is_by_row = _last_extent(index) == "1" and _last_extent(value) in ("1", "")
    return is_arange and is_zero and is_by_row and example(index).dtype == example(classes).dtype


def _last_extent(node: fx.Node) -> str:
    """As text, since comparing a symbolic size would add a guard."""
    return "".join(map(str, example(node).shape[-1:]))
