"""Sees to it that no call drops a PyTorch gradient: it is recorded, or the call is refused."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from autofuse.frontend.trace import Trace
from autofuse.ir.concretize import concretize
from autofuse.ir.graph import Graph
from autofuse.ir.signature import Signature
from autofuse.runtime.errors import GradientError
from autofuse.runtime.libraries import CUPY, NUMPY, PYTORCH, Library, library_of
from autofuse.runtime.recent import Recent

_NO_GRADIENT = "If no gradient is wanted, call it under torch.no_grad() or detach the tensor."


def gradients_for(name: str, trace: Trace, values: Sequence[Any], home: Library) -> Gradients | None:
    """For the calls whose values are like these. None if no gradient can be at stake."""
    tensors = [position for position, value in enumerate(values) if library_of(value) is PYTORCH]
    if tensors and any(output.node.dtype.kind == "f" for output in trace.graph.outputs):
        return Gradients(name, trace, tensors, any(values[position].requires_grad for position in tensors), home)
    return None


class Gradients:
    def __init__(self, name: str, trace: Trace, tensors: Sequence[int], requires_grad: bool, home: Library) -> None:
        self._name, self._trace, self._tensors, self._home = name, trace, tensors, home
        self._requires_grad = requires_grad
        self._torch = sys.modules["torch"]
        self._forward_mode = self._torch.autograd.forward_ad
        self._sized: Recent[Signature, Graph] = Recent(64)

    def are_needed(self, values: Sequence[Any]) -> bool:
        if self._forward_mode._current_level >= 0:
            self._refuse_tangents(values)
        return self._requires_grad and self._torch.is_grad_enabled()

    def record(self, launch: Callable[[], list[Any]], values: Sequence[Any], signature: Signature) -> Sequence[Any]:
        """The outputs of `launch`, as functions of `values` in autograd's graph."""
        from autofuse.runtime.pytorch.autograd import FusedCall

        trace = self._trace
        if trace.updated:
            raise GradientError(
                f"{self._name} updates an array in place, so it cannot give the gradient that a tensor requires.\n"
                f"Return a new array instead. {_NO_GRADIENT}"
            )
        inputs = [values[position] for position in trace.sources]
        if self._home is not PYTORCH or CUPY in map(library_of, inputs):
            raise GradientError(
                f"A tensor of {self._name} requires grad, but not all of its arrays are tensors.\n"
                f"Convert the others with torch.as_tensor. {_NO_GRADIENT}"
            )
        inputs = [PYTORCH.copy_of(value, None) if library_of(value) is NUMPY else value for value in inputs]
        graph = self._sized.get(signature) or self._sized.keep(signature, concretize(trace.graph, signature).graph)
        outputs: Sequence[Any] = FusedCall.apply(launch, graph, *inputs)  # type: ignore[no-untyped-call]
        return outputs

    def _refuse_tangents(self, values: Sequence[Any]) -> None:
        if any(self._forward_mode.unpack_dual(values[position]).tangent is not None for position in self._tensors):
            raise GradientError(
                f"A tensor of {self._name} has a forward-mode tangent, and autofuse differentiates in reverse mode "
                "only.\nUse backward(), or pass the primal of torch.autograd.forward_ad.unpack_dual."
            )
