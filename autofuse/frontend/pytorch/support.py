"""Which nodes of an ATen graph can be imported, and why the others cannot."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from autofuse.frontend.pytorch import movement, pointwise, pooling, reductions, seeds  # noqa: F401  (fill the table)
from autofuse.frontend.pytorch.lowering import LOWERINGS, VIEW
from autofuse.frontend.pytorch.tensors import (
    SYMBOLIC,
    aten,
    element_count,
    example,
    hint,
    is_dense,
    is_tensor,
    tensor_obstacle,
)

MAX_OPERANDS = 32
_LIBRARY_WORK = {"mm": "matrix product", "convolution": "convolution", "attention": "attention"}


def obstacle(node: fx.Node) -> str | None:
    """Why `node` stays with PyTorch, or None if it can be imported."""
    if node.target not in LOWERINGS:
        return library_work(node) or "autofuse has no lowering for it"
    if "obstacle" not in node.meta:
        node.meta["obstacle"] = _obstacle(node)
    reason: str | None = node.meta["obstacle"]
    return reason


def is_view(node: fx.Node) -> bool:
    """Whether `node` is a view that regions can read through."""
    return node.target in LOWERINGS and LOWERINGS[node.target].kind == VIEW and not obstacle(node)


def root_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def sources_of(node: fx.Node) -> list[fx.Node]:
    """The tensors that `node` reads, directly or through views."""
    return [root_of(operand) for operand in node.all_input_nodes if is_tensor(operand)]


def readers_of(node: fx.Node) -> Iterator[fx.Node]:
    """The nodes that use `node` or a view of it."""
    pending = [node]
    while pending:
        for user in pending.pop().users:
            if is_view(user):
                pending.append(user)
            else:
                yield user


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(node.target._schema.is_mutable)


def only_reads(node: fx.Node) -> bool:
    """Whether `node` neither changes its operands, nor aliases them, nor looks at the storage around them."""
    target = node.target
    if not isinstance(target, OpOverload) or target.namespace not in ("aten", "prims"):  # a collective reads later
        return False
    is_honest = not any(mark in target._opname for mark in ("as_strided", "unsafe_split", "unsafe_view"))
    return is_honest and not any(argument.alias_info for argument in target._schema.arguments)


def library_work(node: fx.Node) -> str | None:
    """The kind of work, if `node` is one for cuBLAS, cuDNN and their like."""
    is_known = getattr(node.target, "namespace", None) in ("aten", "autofuse")
    name = node.target._opname if is_known and isinstance(node.target, OpOverload) else ""
    return next((kind for mark, kind in _LIBRARY_WORK.items() if name.endswith(mark) or f"{mark}_" in name), None)


def is_library_result(node: fx.Node) -> bool:
    """Whether `node` is a new tensor from a matrix product or a convolution. Attention may return slices of one."""
    call = node.all_input_nodes[0] if node.target is operator.getitem else node
    return library_work(call) in ("matrix product", "convolution") and not mutates(call)


def origin_of(node: fx.Node) -> str:
    """The name of the operator that the model called, of which `node` may be a part."""
    return str(getattr(node.meta.get("original_aten") or node.target, "_opname", ""))


def named_arguments(node: fx.Node) -> Iterator[tuple[str, str, Any]]:
    """The name, the type in the operator's schema and the value of each argument, the positional ones first."""
    assert isinstance(node.target, OpOverload)
    types = {argument.name: str(argument.real_type) for argument in node.target._schema.arguments}
    for name, value in [*zip(types, node.args, strict=False), *node.kwargs.items()]:
        yield name, types.get(name, "Tensor"), value


def _obstacle(node: fx.Node) -> str | None:
    if not is_tensor(node):
        return "its result is not a tensor"
    result, operands = example(node), [example(operand) for operand in node.all_input_nodes]
    tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
    if reason := next(filter(None, map(tensor_obstacle, [result, *tensors])), None):
        return reason
    is_transfer = node.target in (aten._to_copy.default, aten.copy.default)
    if any(x.device != result.device and (is_transfer or x.ndim or not x.is_cpu) for x in tensors):
        return "it moves data between devices"
    if node.kwargs.get("pin_memory"):
        return "its result is in pinned memory"
    if len(operands) > MAX_OPERANDS:
        return f"it has more than {MAX_OPERANDS} operands"
    if not element_count(node):
        return "its result is empty"
    if LOWERINGS[node.target].kind != VIEW and not is_dense(result):
        return "its result has gaps in memory"
    return _number_obstacle(node) or LOWERINGS[node.target].obstacle(node)


def _number_obstacle(node: fx.Node) -> str | None:
    for operand in node.all_input_nodes:
        if not is_tensor(operand) and (not isinstance(example(operand), SYMBOLIC) or hint(example(operand)) is None):
            return "an argument depends on data"
    for name, _, value in named_arguments(node):
        if isinstance(value, complex):
            return "an argument is complex"
        if name == "correction" and isinstance(value, fx.Node):
            return "its correction is not a constant"
    return None
