"""Makes a launch of fused kernels a step of autograd's graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autofuse.ir.graph import Graph
from autofuse.runtime.pytorch.replay import replay


class FusedCall(torch.autograd.Function):
    """Saves only its inputs. The backward pass runs the graph again, unfused, and differentiates that."""

    @staticmethod
    def forward(ctx: Any, launch: Callable[[], Sequence[Tensor]], graph: Graph, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.graph = graph
        ctx.scalars = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in inputs))
        ctx.set_materialize_grads(False)
        return tuple(launch())

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        used = [(out.node, grad) for out, grad in zip(ctx.graph.outputs, incoming, strict=True) if grad is not None]
        if not used:
            return (None,) * len(ctx.needs_input_grad)
        nodes, grads = zip(*used, strict=True)
        with torch.enable_grad():
            # An alias for each input keeps their gradients apart where one is, or is made from, another.
            pairs = zip(ctx.saved_tensors, ctx.scalars, strict=True)
            inputs = [scalar if tensor is None else tensor.view_as(tensor) for tensor, scalar in pairs]
            outputs = replay(ctx.graph, nodes, inputs, grads[0].device)
        return None, None, *pull_back(outputs, grads, inputs, ctx.needs_input_grad[2:], torch.is_grad_enabled())


def pull_back(
    outputs: Sequence[Tensor], grads: Sequence[Tensor], inputs: Sequence[Any], wanted: Sequence[bool], record: bool
) -> list[Tensor | None]:
    """The gradient of each wanted input that some output depends on. With `record`, they can be differentiated."""
    live = [(output, grad) for output, grad in zip(outputs, grads, strict=True) if output.requires_grad]
    if not live:
        return [None] * len(inputs)
    ends, seeds = zip(*live, strict=True)
    starts = [value for value, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    found = iter(torch.autograd.grad(ends, starts, seeds, create_graph=record, allow_unused=True))
    return [next(found) if is_wanted else None for is_wanted in wanted]
