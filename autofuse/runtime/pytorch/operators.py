"""The operators that stand for a traced function in a compiled model's graphs.

They call the function itself, so it runs its tuned schedules and follows its globals as it does outside a model.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from autofuse.frontend.trees import Structure, flatten, unflatten
from autofuse.ir.signature import dense_strides
from autofuse.runtime.errors import ArgumentError, GradientError
from autofuse.runtime.function import functions
from autofuse.runtime.pytorch.autograd import pull_back

TENSOR: Any = object()
"""Marks the leaves that come as the operators' tensors."""
_RECOMPILE = "Call torch.compiler.reset() after such a change."


@dataclass
class Site:
    """One call in a model's graph: all of its arguments but the tensors, and what it returns but the sizes."""

    handle: str
    structure: Structure
    leaves: Sequence[Any]
    outputs: Sequence[tuple[torch.dtype, tuple[int, ...]]]  # each with its axes, outermost in memory first
    grad_enabled: bool
    revision: int = 0  # the function's, at the latest forward pass

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The new tensors in the function's result, each once."""
        given = iter(tensors)
        leaves = [next(given) if leaf is TENSOR else leaf for leaf in self.leaves]
        results, _ = flatten(functions[self.handle].call(*unflatten(self.structure, leaves)))
        arguments = set(map(id, tensors))
        return list({id(result): result for result in results if id(result) not in arguments}.values())

    def layouts(self, sizes: Sequence[Any]) -> Iterator[tuple[torch.dtype, tuple[Any, ...], tuple[Any, ...]]]:
        """Each output's dtype, shape and strides, from all of their sizes in a row."""
        remaining = iter(sizes)
        for dtype, order in self.outputs:
            shape = tuple(itertools.islice(remaining, len(order)))
            yield dtype, shape, dense_strides(shape, order)


_sites: dict[str, Site] = {}
_serials = itertools.count()


def call(site: Site, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> Sequence[Tensor]:
    """Adds the call to the graph that is being traced."""
    # Compilers cache by a graph's text, across processes too, so the key must tell all that they assume.
    key = f"{functions[site.handle].name} {next(_serials)} {site.outputs}"
    _sites[key] = site
    outputs: Sequence[Tensor] = torch.ops.autofuse.call(key, tensors, sizes)
    return outputs


def _forward(key: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    site = _sites[key]
    function, layouts = functions[site.handle], list(site.layouts(sizes))
    with torch.set_grad_enabled(site.grad_enabled):
        outputs = site.run([tensor.detach() if tensor.requires_grad else tensor for tensor in tensors])
    site.revision = function.revision
    if [(output.dtype, output.shape) for output in outputs] != [layout[:2] for layout in layouts]:
        raise ArgumentError(f"{function.name} returns other shapes than when the model was compiled. {_RECOMPILE}")
    if any(output.requires_grad for output in outputs):
        raise GradientError(f"{function.name} reads a parameter that it did not when it was compiled. {_RECOMPILE}")
    return [_with_strides(output, strides) for output, (_, _, strides) in zip(outputs, layouts, strict=True)]


def _with_strides(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    return tensor if tensor.stride() == strides else tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _backward(key: str, tensors: list[Tensor], grads: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    site = _sites[key]
    function = functions[site.handle]
    with _autograd_inside_operator(), torch.enable_grad():
        inputs = [tensor.detach().requires_grad_(is_wanted) for tensor, is_wanted in zip(tensors, wanted, strict=True)]
        outputs = [output for output in site.run(inputs) if output.is_floating_point()]
        if function.revision != site.revision:
            raise GradientError(
                f"A global or closure value of {function.name} changed between a compiled model's forward and "
                "backward passes. Change it after backward(), or pass it as an argument."
            )
        found = itertools.compress(zip(tensors, pull_back(outputs, grads, inputs, wanted, False), strict=True), wanted)
    return [torch.zeros_like(like) if grad is None else torch.empty_like(like).copy_(grad) for like, grad in found]


def _autograd_inside_operator() -> Any:
    """The dispatcher switches autograd off before it reaches an operator's implementation."""
    keys = torch._C.DispatchKey
    switched_off = torch._C.DispatchKeySet(keys.AutogradFunctionality).add(keys.ADInplaceOrView)
    included, excluded = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    return torch._C._ForceDispatchKeyGuard(included, excluded - switched_off)


def _fake_forward(key: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    layouts = _sites[key].layouts(sizes)
    return [tensors[0].new_empty_strided(shape, strides, dtype=dtype) for dtype, shape, strides in layouts]


def _fake_backward(key: str, tensors: list[Tensor], grads: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    return list(map(torch.empty_like, itertools.compress(tensors, wanted)))


def _save_inputs(ctx: Any, inputs: tuple[str, list[Tensor], list[int]], output: Any) -> None:
    ctx.key, tensors, sizes = inputs
    ctx.for_sizes = None if sizes else []  # PyTorch takes an empty list for one of tensors
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    wanted = list(ctx.needs_input_grad[1])
    floating = itertools.compress(grads, (dtype.is_floating_point for dtype, _ in _sites[ctx.key].outputs))
    found = iter(torch.ops.autofuse.call_backward(ctx.key, ctx.saved_tensors, list(floating), wanted))
    return None, [next(found) if is_wanted else None for is_wanted in wanted], ctx.for_sizes


torch.library.define("autofuse::call", "(str site, Tensor[] tensors, SymInt[] sizes) -> Tensor[]")
torch.library.impl("autofuse::call", "default", _forward)
torch.library.register_fake("autofuse::call", _fake_forward)
torch.library.register_autograd("autofuse::call", _differentiate, setup_context=_save_inputs)

torch.library.define(
    "autofuse::call_backward", "(str site, Tensor[] inputs, Tensor[] grads, bool[] wanted) -> Tensor[]"
)
torch.library.impl("autofuse::call_backward", "default", _backward)
torch.library.register_fake("autofuse::call_backward", _fake_backward)
