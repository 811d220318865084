"""How composite operators are broken into those that the importer accepts, while AOTAutograd traces.

Decomposing before the forward and backward passes are separated lets the min-cut partitioner save a narrow input and
recompute from it, where eager PyTorch saves a wide result. A decomposition that returns NotImplemented leaves its
operator whole.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._prims_common import canonicalize_dim, get_computation_dtype, suggest_memory_format
from torch.utils._pytree import tree_leaves

from autofuse.frontend.pytorch import matmul
from autofuse.frontend.pytorch.tensors import aten, layout_of, memory_order, tensor_obstacle

Decomposition = Callable[..., Any]

BORROWED = """
    _softmax _softmax_backward_data _log_softmax _log_softmax_backward_data _safe_softmax logsumexp
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward native_group_norm_backward
    native_batch_norm native_batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _weight_norm_interface
    gelu gelu_backward silu silu_backward mish mish_backward elu elu_backward celu leaky_relu leaky_relu_backward
    hardtanh hardtanh_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    softplus softplus_backward threshold threshold_backward sigmoid_backward tanh_backward glu glu_backward
    log_sigmoid_forward log_sigmoid_backward _prelu_kernel _prelu_kernel_backward logit logit_backward
    nll_loss_forward nll_loss2d_forward mse_loss mse_loss_backward huber_loss huber_loss_backward smooth_l1_loss
    smooth_l1_loss_backward binary_cross_entropy_with_logits soft_margin_loss soft_margin_loss_backward
    addcmul addcdiv lerp frac heaviside logaddexp logaddexp2 nan_to_num xlogy sinc deg2rad rad2deg isposinf isneginf
    linalg_vector_norm nansum count_nonzero aminmax
    arange zeros ones zeros_like ones_like new_zeros new_ones new_full zero
    t transpose stack tril triu slice_backward select_backward pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
"""

_OWN: dict[Any, Decomposition] = dict(matmul.DECOMPOSITIONS)


@functools.cache
def decompositions() -> dict[Any, Decomposition]:
    table = {**get_decompositions([getattr(aten, name) for name in BORROWED.split()]), **_OWN}
    return {operator: _where_fusible(decomposition) for operator, decomposition in table.items()}


def _where_fusible(decomposition: Decomposition) -> Decomposition:
    """Parts that cannot be fused would run slower than the whole operator does."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
        return NotImplemented if any(map(tensor_obstacle, tensors)) else decomposition(*args, **kwargs)

    return decompose


def _decomposes(*operators: Any) -> Callable[[Decomposition], Decomposition]:
    def register(decomposition: Decomposition) -> Decomposition:
        _OWN.update(dict.fromkeys(operators, decomposition))
        return decomposition

    return register


# The importer takes operators with one result. A graph shares what the parts have in common.


@_decomposes(aten.var_mean.correction)
def _var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), aten.mean.dim(x, dim, keepdim)


@_decomposes(aten.std.correction)
def _std(x: Tensor, dim: Any = None, **options: Any) -> Any:
    return aten.var.correction(x.to(get_computation_dtype(x.dtype)), dim, **options).sqrt().to(x.dtype)


@_decomposes(aten.std_mean.correction)
def _std_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return _std(x, dim, correction=correction, keepdim=keepdim), aten.mean.dim(x, dim, keepdim)


@_decomposes(aten.max.dim)
def _max(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return x.amax(dim, keepdim), (x.byte() if x.dtype == torch.bool else x).argmax(dim, keepdim)


@_decomposes(aten.min.dim)
def _min(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return x.amin(dim, keepdim), (x.byte() if x.dtype == torch.bool else x).argmin(dim, keepdim)


@_decomposes(aten.split_with_sizes.default)
def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    ends = list(itertools.accumulate(sizes, initial=0))
    return [aten.slice(x, dim, start, end) for start, end in itertools.pairwise(ends)]


@_decomposes(aten.split.Tensor)
def _split(x: Tensor, size: int, dim: int = 0) -> Any:
    count = int((x.shape[dim] + size - 1) // size) if x.shape[dim] else 1
    return [aten.slice(x, dim, size * part, size * (part + 1) if part + 1 < count else None) for part in range(count)]


@_decomposes(aten.unbind.int)
def _unbind(x: Tensor, dim: int = 0) -> Any:
    return [x.select(dim, index) for index in range(x.shape[dim])]


# PyTorch's own decompositions of these end in operators that cannot be fused, or lose precision.


@_decomposes(aten.full_like.default)
def _full_like(x: Tensor, value: Any, *, memory_format: Any = None, **options: Any) -> Any:
    """Depends on the shape alone, so that `x` need not be kept for it."""
    like = torch.empty_like(x, memory_format=memory_format or torch.preserve_format)
    order = memory_order(*layout_of(like)[:2])
    dtype, device = options.get("dtype") or x.dtype, options.get("device") or x.device
    stored = torch.full([x.shape[axis] for axis in order], value, dtype=dtype, device=device)
    return stored if list(order) == sorted(order) else stored.permute([order.index(axis) for axis in range(x.ndim)])


@_decomposes(aten.fill.Scalar)
def _fill(x: Tensor, value: Any) -> Any:
    return torch.full_like(x, value)


@_decomposes(aten.fill.Tensor)
def _fill_with_tensor(x: Tensor, value: Tensor) -> Any:
    return aten.copy(x, value)


@_decomposes(aten.roll.default)
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not x.numel() or not x.is_contiguous():
        return NotImplemented
    if not dims:
        return x.flatten().roll(shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        start = -shift % x.shape[dim]
        x = torch.cat([aten.slice(x, dim, start), aten.slice(x, dim, 0, start)], dim)
    return x.contiguous()


@_decomposes(aten.native_group_norm.default)
def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, batch: int, channels: int, _: int, groups: int, eps: float
) -> Any:
    """Normalizes `x` in its own shape, and reshapes only for the statistics."""
    wide, spatial = x.to(get_computation_dtype(x.dtype)), [1] * (x.ndim - 2)
    grouped = wide.reshape(batch, groups, channels // groups, *x.shape[2:])
    variance, mean = torch.var_mean(grouped, list(range(2, grouped.ndim)), correction=0)
    scale = torch.rsqrt(variance + eps)

    def by_channel(statistic: Tensor) -> Tensor:
        return statistic[:, :, None].expand(batch, groups, channels // groups).reshape(batch, channels, *spatial)

    result = (wide - by_channel(mean)) * by_channel(scale)
    result = result if weight is None else result * weight.view(channels, *spatial)
    result = result if bias is None else result + bias.view(channels, *spatial)
    result = result.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))
    return result, mean.to(x.dtype), scale.to(x.dtype)


@_decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total_weight: Tensor
) -> Any:
    """Compares where PyTorch scatters, so the one-hot gradient is never stored."""
    axis = canonicalize_dim(x.ndim, 1 if x.ndim > 1 else 0)
    trailing = [1] * (x.ndim - axis - 1)
    grad = -grad / total_weight if reduction == torch.nn._reduction.get_enum("mean") else -grad
    if axis:
        target, grad = target.unsqueeze(axis), grad.unsqueeze(axis) if grad.ndim else grad
    grad = grad if weight is None else grad * weight.view(-1, *trailing)
    classes = torch.arange(x.shape[axis], device=x.device).view(-1, *trailing)
    return torch.where(classes == target, torch.where(target == ignored, 0, grad), 0).contiguous()


@_decomposes(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """Draws in float32 whatever the dtype: bfloat16 would keep only 8 bits of the probability."""
    if train is False or not 0 < p < 1 or not x.is_floating_point():
        return NotImplemented
    kept = torch.rand_like(x, dtype=torch.float32) >= p
    return _dropout_backward(x, kept, 1 / (1 - p)), kept


@_decomposes(aten.native_dropout_backward.default)
def _dropout_backward(grad: Tensor, kept: Tensor, scale: float) -> Any:
    return grad * kept * scale


@_decomposes(aten.bernoulli.p)
def _bernoulli_like(x: Tensor, p: float, *, generator: Any = None) -> Any:
    return NotImplemented if generator else (torch.rand_like(x, dtype=torch.float32) < p).to(x.dtype)


@_decomposes(aten.convolution.default)
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    """On CUDA, PyTorch adds the bias in a kernel of its own."""
    if bias is None or not x.is_cuda:
        return NotImplemented
    return aten.convolution(x, weight, None, *geometry) + bias.view(-1, *[1] * (weight.ndim - 2))
