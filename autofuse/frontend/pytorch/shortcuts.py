"""Calls common operators through PyTorch's own bindings, which take a third of the host time of `torch.ops`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from autofuse.frontend.pytorch.tensors import aten

_FUNCTIONS: dict[Any, Any] = {
    aten.mm.default: torch.mm,
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.convolution.default: torch.convolution,
    aten.select.int: torch.select,
    aten.unsqueeze.default: torch.unsqueeze,
}
_METHODS = {
    aten.view.default: "view",
    aten._unsafe_view.default: "view",
    aten.permute.default: "permute",
    aten.expand.default: "expand",
}


def copy_call(graph: fx.Graph, node: fx.Node, values: Mapping[fx.Node, fx.Node]) -> fx.Node:
    """Adds the like of `node` to `graph`. `values` holds the likes of its operands."""
    args: Any = fx.map_arg(node.args, values.__getitem__)
    if node.target in _FUNCTIONS and not node.kwargs:
        return graph.call_function(_FUNCTIONS[node.target], args)
    # Autograd refuses to update a result in place if it knows it as a view.
    is_result = any(user.op == "output" for user in node.users)
    if node.target in _METHODS and len(args) == 2 and args[1] and not is_result:
        return graph.call_method(_METHODS[node.target], (args[0], *args[1]))
    return graph.node_copy(node, values.__getitem__)
