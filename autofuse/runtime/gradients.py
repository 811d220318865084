"""Refuses a call that would drop a PyTorch gradient."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from autofuse.ir.graph import Graph
from autofuse.runtime.errors import GradientError
from autofuse.runtime.libraries import PYTORCH, library_of


def gradient_guard(name: str, graph: Graph, values: Sequence[Any]) -> Callable[[Sequence[Any]], None] | None:
    """A check for each call whose values are like these, or None if no gradient can be at stake."""
    tensors = [position for position, value in enumerate(values) if library_of(value) is PYTORCH]
    if not tensors or not any(output.node.dtype.kind == "f" for output in graph.outputs):
        return None
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    requires_grad = any(values[position].requires_grad for position in tensors)

    def check(values: Sequence[Any]) -> None:
        if requires_grad and torch.is_grad_enabled():
            raise GradientError(
                f"A tensor of {name} requires grad, and a plain call of an af.jit function records no gradient.\n"
                "Call it inside torch.compile(..., backend='autofuse'). If no gradient is wanted, call it under "
                "torch.no_grad() or detach the tensor."
            )
        if forward._current_level >= 0 and any(forward.unpack_dual(values[at]).tangent is not None for at in tensors):
            raise GradientError(f"A tensor of {name} has a forward-mode tangent, which autofuse cannot propagate.")

    return check
