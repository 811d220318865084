"""Runs a graph one PyTorch operator at a time, so that autograd can differentiate it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autofuse.ir.graph import (
    Constant,
    Elementwise,
    Gather,
    Graph,
    Input,
    Node,
    Parameter,
    Position,
    Reduce,
    Select,
    View,
    nodes_of,
)
from autofuse.ir.index import Index, axis_variables, linearize
from autofuse.ir.ops import CAST, RELABEL

# The other operations have the same name in PyTorch.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "equal": torch.eq,
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "power": torch.pow,
    "right_shift": torch.bitwise_right_shift,
    "rint": torch.round,
}
_FOLDS: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum,
    "prod": torch.prod,
    "max": torch.amax,
    "min": torch.amin,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
}


def replay(graph: Graph, wanted: Sequence[Node], inputs: Sequence[Any], device: torch.device) -> list[Tensor]:
    """The `wanted` nodes of a graph whose extents are numbers, from a tensor or a scalar for each of its inputs."""
    values: dict[Node, Tensor] = {}
    for node in nodes_of(wanted):
        value = _value(node, [values[operand] for operand in node.operands], inputs, device)
        values[node] = value.to(getattr(torch, node.dtype.compute.value)).expand(node.shape)
    return [values[node].to(getattr(torch, node.dtype.value)) for node in wanted]


def _value(node: Node, operands: Sequence[Tensor], inputs: Sequence[Any], device: torch.device) -> Any:
    match node:
        case Input():
            return inputs[node.position]
        case Parameter() | Constant():
            number = node.value if isinstance(node, Constant) else inputs[node.position]
            return torch.full((), number, dtype=getattr(torch, node.dtype.compute.value), device=device)
        case Position():
            return _on_grid(node.index, node, device)
        case Elementwise(op=op) if op in (CAST, RELABEL):
            return operands[0].to(getattr(torch, node.dtype.value)) if op == CAST else operands[0]
        case Elementwise():
            return (_OPERATORS.get(node.op) or getattr(torch, node.op))(*operands)
        case Reduce():
            return _fold(node, operands[0])
        case View():
            return _view(node, operands[0])
        case Select():
            return torch.where(_on_grid(node.condition, node, device) >= 0, *operands)
        case Gather():
            source, *looked_up = operands
            parts = [looked_up.pop(0).long() if part is None else _on_grid(part, node, device) for part in node.index]
            return source[tuple(part % extent for part, extent in zip(parts, source.shape, strict=True))]
    raise NotImplementedError(type(node).__name__)


def _fold(node: Reduce, x: Tensor) -> Tensor:
    rows = x.movedim(node.axes, tuple(range(-len(node.axes), 0))).reshape(*node.shape, -1)
    return _FOLDS[node.reducer](rows.byte() if rows.dtype is torch.bool else rows, -1)


def _view(node: View, source: Tensor) -> Tensor:
    flat, offset = source.contiguous().view(-1), linearize(node.index, source.shape)
    strides: list[Any] = [offset.stride(variable) for variable in axis_variables(node.shape)]
    first, last = offset.bounds
    if None not in strides and min(strides, default=0) >= 0 and first >= 0 and last < len(flat):
        return flat[first:].as_strided(node.shape, strides)
    return flat[_on_grid(offset, node, source.device).clamp(0, len(flat) - 1)]  # a Select discards what is outside


def _on_grid(index: Index, node: Node, device: torch.device) -> Tensor:
    """The value at each position of `node`, with only the axes that it depends on."""
    rank = len(node.shape)
    grid = {
        variable: torch.arange(variable.extent, device=device).view(-1, *[1] * (rank - axis - 1))
        for axis, variable in enumerate(axis_variables(node.shape))
        if variable in index.variables
    }
    value: Tensor = index.evaluate(grid) if grid else torch.full((), index.offset, device=device)
    return value
