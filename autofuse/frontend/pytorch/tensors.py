"""What an FX node's example value says about the tensor that it stands for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true, sym_eq

from autofuse.ir.builder import MAX_RANK
from autofuse.ir.dtypes import DType
from autofuse.ir.signature import MAX_ALIGNMENT, Layout, dense_strides

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def example(node: fx.Node) -> Any:
    """A fake tensor, a symbolic number, a sequence of those, or None."""
    return node.meta.get("val")


def is_tensor(node: fx.Node) -> bool:
    return isinstance(example(node), torch.Tensor)


def insert(graph: fx.Graph, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """Adds a call with its example value. One with no tensor argument needs a fake mode around it."""
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = target(*fx.map_arg(args, example), **kwargs)
    return node


def hint(number: Any) -> Any:
    """The value that a symbolic number had when it was traced, with no guard; None if it depends on data."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def layout_of(tensor: torch.Tensor) -> Layout:
    """The layout of the traced call, supposing that the storage is aligned, as PyTorch's allocators make it."""
    offset = hint(tensor.storage_offset()) * tensor.dtype.itemsize
    return Layout(tuple(map(hint, tensor.shape)), tuple(map(hint, tensor.stride())), math.gcd(offset, MAX_ALIGNMENT))


def element_count(node: fx.Node) -> int:
    return math.prod(map(hint, example(node).shape))


def byte_count(node: fx.Node) -> int:
    return element_count(node) * int(example(node).dtype.itemsize)


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, outermost in memory first. An axis of one element lies inside the axis whose stride it shares."""
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements fill their storage from its start, with no gap and no overlap."""
    shape, strides, _ = layout_of(tensor)
    dense = dense_strides(shape, memory_order(shape, strides))
    fits = all(extent == 1 or found == wanted for extent, found, wanted in zip(shape, strides, dense, strict=True))
    return fits and hint(tensor.storage_offset()) == 0


def have_one_layout(first: fx.Node, second: fx.Node) -> bool:
    if not is_tensor(first) or not is_tensor(second):
        return False
    layouts = [(*x.shape, *x.stride(), x.storage_offset()) for x in (example(first), example(second))]
    return len(layouts[0]) == len(layouts[1]) and statically_known_true(sym_eq(*layouts))


def tensor_obstacle(tensor: torch.Tensor) -> str | None:
    """Why no kernel can read or write this tensor, if there is a reason."""
    if tensor.device.type not in ("cuda", "cpu"):
        return f"autofuse has no {tensor.device.type} target"
    if tensor.dtype not in DTYPES:
        return f"autofuse has no {tensor.dtype}"
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        return "the tensor is not a plain strided array"
    if tensor.ndim > MAX_RANK // 2:  # importing may split every axis in two
        return f"the tensor has more than {MAX_RANK // 2} axes"
    if has_free_unbacked_symbols(tensor):
        return "the shape depends on data"
    return None
