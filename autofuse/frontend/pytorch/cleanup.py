"""Removes the operators that would make a region compute or store a tensor for nothing."""

from __future__ import annotations

import itertools

from torch import fx
from torch._ops import OpOverload
from torch._prims.rng_prims import run_with_rng_state

from autofuse.frontend.pytorch.one_hot import skip_zeros
from autofuse.frontend.pytorch.pooling import split_pools
from autofuse.frontend.pytorch.scatters import close_gaps, drop_whole_slices
from autofuse.frontend.pytorch.seeds import RANDOM
from autofuse.frontend.pytorch.sizes import compute_sizes
from autofuse.frontend.pytorch.support import is_view, mutates, obstacle, only_reads, readers_of, root_of
from autofuse.frontend.pytorch.tensors import aten, example, have_one_layout

_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def clean(graph: fx.Graph) -> None:
    for check in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(check)  # tracing has checked it
    for node in graph.nodes:
        node.meta.pop("obstacle", None)  # separating the passes has changed some operands
        if node.target is run_with_rng_state:  # a replayed draw, to which checkpointing gives no example
            state, draw, *args = fx.map_arg(node.args, example)
            with state.fake_mode:
                node.meta["val"] = draw(*args, **node.kwargs)
    compute_sizes(graph)
    graph.eliminate_dead_code()
    close_gaps(graph)
    drop_whole_slices(graph)
    earlier: dict[str, fx.Node] = {}
    for node in itertools.takewhile(lambda node: not mutates(node), graph.nodes):
        if source := _same_view(node) or _needlessly_copied(node) or _computed_before(node, earlier):
            node.replace_all_uses_with(source, lambda user: user.op != "output")
        elif node.target in _RESHAPES and (inner := node.all_input_nodes[0]).target in _RESHAPES:
            node.replace_input_with(inner, inner.all_input_nodes[0])
    skip_zeros(graph)
    graph.eliminate_dead_code()
    split_pools(graph)


def _same_view(node: fx.Node) -> fx.Node | None:
    """The earliest tensor in a chain of views that addresses the same elements in the same way as `node`."""
    same, source = None, node
    while is_view(source):
        source = source.all_input_nodes[0]
        if have_one_layout(source, node):
            same = source
    return same


def _needlessly_copied(node: fx.Node) -> fx.Node | None:
    """The source of a clone that changes no layout."""
    if node.target is aten.clone.default and have_one_layout(source := node.all_input_nodes[0], node):
        return source if _can_stand_in(source, node) else None
    return None


def _computed_before(node: fx.Node, earlier: dict[str, fx.Node]) -> fx.Node | None:
    """An equal node. PyTorch's own pass for this also merges two draws of `randn_like`, and 0.0 with -0.0."""
    if obstacle(node) or node.target in RANDOM:
        return None
    first = earlier.setdefault(repr((node.target, node.args, node.kwargs, node.meta.get("recompute"))), node)
    return first if first is not node and (is_view(node) or _can_stand_in(first, node)) else None


def _can_stand_in(source: fx.Node, node: fx.Node) -> bool:
    """Whether nobody can tell if two equal tensors are one."""
    root = root_of(source)
    is_alias = isinstance(root.target, OpOverload) and root.target.is_view
    is_constant = not is_alias and all(user.op == "output" or only_reads(user) for user in readers_of(root))
    return is_constant and all(map(only_reads, readers_of(node)))
