"""Random numbers inside kernels: a pure function of a seed, drawn from PyTorch's generator, and the position."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from autofuse.frontend.pytorch.lowering import COSTLY, Call, lowers
from autofuse.frontend.pytorch.tensors import TORCH_DTYPES, aten, example, insert
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, product
from autofuse.ir.graph import Node

RANDOM = (aten.rand.default, aten.rand_like.default)


def _needs_more_bits(node: fx.Node) -> str | None:
    return "float64 needs more than 32 random bits" if example(node).dtype == torch.float64 else None


@lowers(aten.rand.default, kind=COSTLY, unless=_needs_more_bits)
def _uniform(call: Call, shape: Sequence[Extent], *, seed: Node, **options: Any) -> Node:
    """Keeps as many bits as the dtype holds exactly, so that no value rounds up to 1."""
    builder, digits = call.builder, 1 - int(math.log2(torch.finfo(TORCH_DTYPES[call.dtype]).eps))
    bits = builder.apply("random_bits", seed, builder.reshape(builder.iota(product(shape)), shape))
    kept = builder.apply("right_shift", bits, builder.constant(32 - digits, DType.UINT32))
    return call.apply("multiply", kept, math.ldexp(1, -digits))


@lowers(aten.rand_like.default, kind=COSTLY, unless=_needs_more_bits)
def _uniform_like(call: Call, x: Node, *, seed: Node, **options: Any) -> Node:
    return _uniform(call, x.shape, seed=seed)


def draw_seeds(graph: fx.Graph, fused: Sequence[fx.Node]) -> None:
    """Gives each random operator among `fused` a `seed` argument. One kernel draws all the seeds of a device."""
    random = [node for node in fused if node.target in RANDOM]
    for device in dict.fromkeys(example(node).device for node in random):
        users = [node for node in random if example(node).device == device]
        with graph.inserting_before(users[0]), example(users[0]).fake_mode:
            # Two words to a seed keep each one 16-byte aligned, so that equal layers have equal signatures.
            drawn = insert(graph, aten.randint.low, -(2**63), 2**63 - 1, [len(users), 2], device=device)
            seeds = insert(graph, aten.unbind.int, insert(graph, aten.select.int, drawn, 1, 0))
            for number, user in enumerate(users):
                user.update_kwarg("seed", insert(graph, operator.getitem, seeds, number))
