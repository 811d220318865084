"""Assignments to a part of a tensor. AOTAutograd spells each as a changed copy of the whole, be it a whole KV cache."""

from __future__ import annotations

import operator
from typing import cast

from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from autofuse.frontend.pytorch.support import is_view, obstacle, only_reads, readers_of, root_of
from autofuse.frontend.pytorch.tensors import (
    aten,
    element_count,
    example,
    have_one_layout,
    insert,
    is_dense,
    tensor_obstacle,
)
from autofuse.ir.graph import postorder

SMALL_PART = 4  # a part of an input that is this many times smaller is written alone, and a larger one is fused

_VIEWS = {aten.slice_scatter.default: aten.slice.Tensor, aten.select_scatter.default: aten.select.int}
_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten._unsafe_index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.index_fill.int_Scalar: aten.index_fill_.int_Scalar,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
    aten.scatter_reduce.two: aten.scatter_reduce_.two,
}


def close_gaps(graph: fx.Graph) -> None:
    """The new value of a part has that part's strides. Assigning needs none, and kernels write only dense results."""
    for node in graph.nodes:
        if node.target in (aten.copy.default, *_VIEWS) and not tensor_obstacle(value := example(node)):
            is_assigned = all(user.target in _VIEWS and user.args[0] is not node for user in node.users)
            if is_assigned and not is_dense(value):
                node.meta["val"] = value.new_empty(value.shape)


def drop_whole_slices(graph: fx.Graph) -> None:
    """`x[:, at] = v` also assigns the changed `x[:]` to `x`."""
    for node in graph.find_nodes(op="call_function", target=aten.slice_scatter.default):
        value = _assigned(node)
        is_own = len(value.users) == 1 and (value.target in _IN_PLACE or _is_intermediate(value))
        if is_own and have_one_layout(value, node) and example(value).dtype == example(node).dtype:
            node.replace_all_uses_with(value)
            graph.erase_node(node)


def scatter_in_place(graph: fx.Graph) -> None:
    """Lets scatters change the input that they end up in, or an intermediate that nothing needs afterwards.

    A rewritten node returns the tensor that it changes, so the rest of the plan may take it for pure.
    """
    for update in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if scatters := _scatters_behind(update):
            for scatter in scatters:
                _rewrite(graph, scatter)
            update.replace_all_uses_with(update.all_input_nodes[1])
            graph.erase_node(update)
    for node in graph.nodes:
        if node.target in _IN_PLACE and _is_intermediate(node.all_input_nodes[0]) and _is_last_use(node):
            _rewrite(graph, node)


def is_in_place(node: fx.Node) -> bool:
    return node.target in (operator.call, write_part)


def write_part(whole: Tensor, part: Tensor, value: Tensor) -> Tensor:
    part.copy_(value)
    return whole


def _scatters_behind(update: fx.Node) -> list[fx.Node]:
    """The scatters that lead from an input to its new value, if all of them can work in place."""
    destination, node = update.all_input_nodes[0], update.all_input_nodes[-1]
    if destination.op != "placeholder" or not all(x is update or only_reads(x) for x in readers_of(node)):
        return []
    scatters = []
    while node is not destination:
        if not (node.target in _IN_PLACE or _writes_small_part(node)) or not _is_last_use(node, update):
            return []
        scatters.append(node)
        node = node.all_input_nodes[0]
    return scatters


def _writes_small_part(node: fx.Node) -> bool:
    if node.target not in _VIEWS or obstacle(node):
        return False
    value = _assigned(_nest(node)[-1])
    return element_count(value) * SMALL_PART <= element_count(node) and not obstacle(value) and not is_view(value)


def _nest(scatter: fx.Node) -> list[fx.Node]:
    """`x[a, b] = v` is a scatter into `x` of a scatter into `x[a]`. The outermost comes first."""
    (whole, _, *where), value = scatter.args, _assigned(scatter)
    if value.target in _VIEWS and len(value.users) == 1 and not obstacle(value):
        part = value.all_input_nodes[0]
        if (part.target, part.args, part.kwargs) == (_VIEWS[scatter.target], (whole, *where), scatter.kwargs):
            return [scatter, *_nest(value)]
    return [scatter]


def _assigned(scatter: fx.Node) -> fx.Node:
    return cast(fx.Node, scatter.args[1])


def _is_intermediate(node: fx.Node) -> bool:
    return not obstacle(node) and not is_view(node)


def _is_last_use(scatter: fx.Node, update: fx.Node | None = None) -> bool:
    """Whether all else that reads the scatter's tensor serves only the scatter, so that no region reads it later."""
    whole = scatter.all_input_nodes[0]
    operands: list[fx.Node] = []
    fx.map_arg((scatter.args[1:], scatter.kwargs), operands.append)
    keeps_strides = statically_known_true(sym_eq(example(whole).stride(), example(scatter).stride()))
    if not keeps_strides or whole in map(root_of, operands):
        return False
    readers = [reader for reader in readers_of(whole) if reader not in (scatter, update)]
    served = postorder(readers, lambda node: list(node.users) if node < scatter else [])
    return all(map(only_reads, readers)) and all(node is scatter or (node < scatter and node.users) for node in served)


def _rewrite(graph: fx.Graph, scatter: fx.Node) -> None:
    if scatter.target in _IN_PLACE:
        scatter.target, scatter.args = operator.call, (_IN_PLACE[scatter.target], *scatter.args)
        return
    _, *inner = nest = _nest(scatter)
    container, value, *where = nest[-1].args
    with graph.inserting_before(scatter):
        part = insert(graph, _VIEWS[nest[-1].target], container, *where, **nest[-1].kwargs)
    scatter.target, scatter.args, scatter.kwargs = write_part, (scatter.args[0], part, value), {}
    for node in inner:
        graph.erase_node(node)
