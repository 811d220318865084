"""Removes the operators that would make a region store a tensor for nothing."""

from __future__ import annotations

from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from autofuse.frontend.pytorch.pooling import split_pools
from autofuse.frontend.pytorch.support import is_view, readers_of, root_of
from autofuse.frontend.pytorch.tensors import aten, example, is_tensor


def clean(graph: fx.Graph) -> None:
    for check in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(check)  # tracing has checked it
    graph.eliminate_dead_code()
    for node in graph.nodes:
        if source := _same_view(node) or _needlessly_copied(node):
            node.replace_all_uses_with(source, lambda user: user.op != "output")
    graph.eliminate_dead_code()
    split_pools(graph)


def _same_view(node: fx.Node) -> fx.Node | None:
    """The earliest tensor in a chain of views that addresses the same elements in the same way as `node`."""
    same, source = None, node
    while is_view(source):
        source = source.all_input_nodes[0]
        if _have_one_layout(source, node):
            same = source
    return same


def _needlessly_copied(node: fx.Node) -> fx.Node | None:
    """The source of a clone that changes no layout, if nobody can tell the two apart."""
    if node.target is not aten.clone.default or not _have_one_layout(source := node.all_input_nodes[0], node):
        return None
    return source if all(map(_only_reads, readers_of(node))) and not _may_change(root_of(source)) else None


def _may_change(node: fx.Node) -> bool:
    is_alias = isinstance(node.target, OpOverload) and node.target.is_view
    return is_alias or not all(user.op == "output" or _only_reads(user) for user in readers_of(node))


def _only_reads(node: fx.Node) -> bool:
    """Whether `node` neither changes its operands, nor aliases them, nor looks at the storage around them."""
    if not isinstance(node.target, OpOverload) or "as_strided" in node.target.name():
        return False
    return not any(argument.alias_info for argument in node.target._schema.arguments)


def _have_one_layout(first: fx.Node, second: fx.Node) -> bool:
    if not is_tensor(first) or not is_tensor(second):
        return False
    layouts = [(*x.shape, *x.stride(), x.storage_offset()) for x in (example(first), example(second))]
    return len(layouts[0]) == len(layouts[1]) and statically_known_true(sym_eq(*layouts))
