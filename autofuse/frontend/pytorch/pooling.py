"""Max pooling, fused with its neighbours.

PyTorch's operator gives the backward pass an int64 index for each result. Where nothing else reads those indices,
`split_pools` swaps in three operators that exist only to be imported, and that pass on one byte instead: the tap, the
winner's place in its window.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from autofuse.frontend.pytorch.lowering import REDUCTION, Call, lowers
from autofuse.frontend.pytorch.movement import unsqueeze
from autofuse.frontend.pytorch.tensors import aten, example, insert, tensor_obstacle
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, ceil_div, floor_div
from autofuse.ir.graph import Node

MAX_TAPS = 25  # each is unrolled
NO_TAP = -1

_WINDOW = "int[] kernel, int[] stride, int[] padding"
_library: Any = torch.library.Library("autofuse", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(f"max_pool2d(Tensor x, Tensor? taps, {_WINDOW}) -> Tensor")
_library.define(f"max_pool2d_taps(Tensor x, {_WINDOW}) -> Tensor")
_library.define(f"max_pool2d_backward(Tensor grad, Tensor taps, SymInt[] size, {_WINDOW}) -> Tensor")
_own: Any = torch.ops.autofuse


def split_pools(graph: fx.Graph) -> None:
    for pool in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices.default):
        x, window = pool.args[0], _window(*pool.args[1:])
        indices = [item for item in pool.users if item.args[1] == 1]
        backward = [user for item in indices for user in item.users]
        is_private = all(user.target is aten.max_pool2d_with_indices_backward.default for user in backward)
        if not window or not is_private or tensor_obstacle(example(x)) or not example(x).is_floating_point():
            continue
        taps = None
        if backward:
            with graph.inserting_before(pool):
                taps = graph.call_function(_own.max_pool2d_taps.default, (x, *window))
                taps.meta = pool.meta | {"val": example(indices[0]).to(torch.int8)}
                size = [n if type(n) is int else insert(graph, aten.sym_size.int, x, axis) for axis, n in _plane(x)]
            for user in backward:
                user.target, user.args = _own.max_pool2d_backward.default, (user.args[0], taps, size, *window)
        for item in indices:
            graph.erase_node(item)
        for item in list(pool.users):
            item.target, item.args = _own.max_pool2d.default, (x, taps, *window)
        graph.erase_node(pool)


def _plane(x: fx.Node) -> list[tuple[int, Any]]:
    return list(enumerate(example(x).shape))[-2:]


def _window(kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil: bool = False) -> Any:
    """The kernel, stride and padding of both axes, or None for a pool that stays with PyTorch."""
    window = [[values[0], values[-1]] for values in (kernel, stride or kernel, padding)]
    is_plain = not ceil and set(dilation) == {1}
    return window if is_plain and math.prod(map(max, *window[:2])) <= MAX_TAPS else None


def _tap_number(row: int, column: int, kernel: Sequence[int], stride: Sequence[int]) -> int:
    """Rows are a whole number of strides long, so that the backward pass's taps past a row's end name no other."""
    return row * int(ceil_div(kernel[1], stride[1])) * stride[1] + column


def _taps_of(call: Call, x: Node, fill: float, *window: Sequence[int]) -> list[Node]:
    """For each tap, the element that it takes from each window."""
    builder, taps = call.builder, [x]
    for axis, (size, step, border) in enumerate(zip(*window, strict=True), len(x.shape) - 2):
        count = floor_div(x.shape[axis] + 2 * border - size, step) + 1
        padded = [builder.pad(tap, axis, border, border, builder.constant(fill, x.dtype)) for tap in taps]
        taps = [builder.slice(tap, axis, start, count, step) for tap in padded for start in range(size)]
    return taps


@lowers(_own.max_pool2d.default, kind=REDUCTION)
def _max_pool(call: Call, x: Node, taps: Node | None, *window: Sequence[int]) -> Node:
    """`taps` is an operand only so that the forward pass computes it, while `x` is at hand."""
    values = _taps_of(call, call.builder.cast(x, x.dtype) if taps else x, -math.inf, *window)  # as `taps` reads them
    return functools.reduce(functools.partial(call.builder.apply, "maximum"), values)


@lowers(_own.max_pool2d_taps.default, kind=REDUCTION)
def _winning_tap(call: Call, x: Node, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> Node:
    """The first tap that holds the maximum, or else the last NaN, and never the padding."""
    builder, window = call.builder, (kernel, stride, padding)
    values = _taps_of(call, builder.cast(x, x.dtype), -math.inf, *window)
    inside = _taps_of(call, builder.broadcast(builder.constant(True, DType.BOOL), x.shape[-2:]), False, *window)
    best, winner = builder.constant(-math.inf, x.dtype), call.operand(NO_TAP)
    for (row, column), value, is_inside in zip(itertools.product(*map(range, kernel)), values, inside, strict=True):
        is_first = builder.apply("bitwise_and", is_inside, call.apply("equal", winner, NO_TAP))
        beats = builder.apply("bitwise_or", builder.apply("greater", value, best), builder.apply("isnan", value))
        number = call.operand(_tap_number(row, column, kernel, stride))
        winner = builder.apply("where", builder.apply("bitwise_or", is_first, beats), number, winner)
        best = builder.apply("maximum", best, value)
    return winner


@lowers(_own.max_pool2d_backward.default, kind=REDUCTION)
def _max_pool_backward(call: Call, grad: Node, taps: Node, size: Sequence[Extent], *window: Sequence[int]) -> Node:
    """Each element sums the gradients of the windows that chose it: the last one to cover it, and a few before."""
    builder, rows, (kernel, stride, padding) = call.builder, len(grad.shape) - 2, window

    def spread(pooled: Node, fill: int, back: Sequence[int]) -> Node:
        """At each element of the input, the value of the window `back` places before the last one to cover it."""
        for axis, (step, border, shift) in enumerate(zip(stride, padding, back, strict=True), rows):
            count: Extent = ceil_div(size[axis - rows] + border, step)
            beyond = count - shift - pooled.shape[axis]
            pooled = builder.pad(pooled, axis, shift, beyond, builder.constant(fill, pooled.dtype))
            before, after = pooled.shape[:axis], pooled.shape[axis + 1 :]
            pooled = builder.broadcast(unsqueeze(call, pooled, axis + 1), (*before, count, step, *after))
            pooled = builder.slice(
                builder.reshape(pooled, (*before, count * step, *after)), axis, border, size[axis - rows]
            )
        return pooled

    def phase(axis: int, scale: int) -> Node:
        """The place of each element in the last window to cover it, times `scale`."""
        extent, step = size[axis], stride[axis]
        count = ceil_div(extent + padding[axis], step)
        cycle = builder.reshape(builder.broadcast(builder.iota(step), (count, step)), (count * step,))
        place = builder.cast(builder.slice(cycle, 0, padding[axis], extent), taps.dtype)
        return builder.apply("multiply", place, builder.constant(scale, taps.dtype))

    nearest = builder.apply("add", unsqueeze(call, phase(0, _tap_number(1, 0, kernel, stride)), 1), phase(1, 1))
    shares = []
    for back in itertools.product(*(range(ceil_div(width, step)) for width, step in zip(kernel, stride, strict=True))):
        offset = _tap_number(back[0] * stride[0], back[1] * stride[1], kernel, stride)
        tap = builder.apply("add", nearest, builder.constant(offset, taps.dtype))
        is_chosen = builder.apply("equal", spread(taps, NO_TAP, back), tap)
        shares.append(builder.apply("where", is_chosen, call.operand(spread(grad, 0, back)), call.operand(0)))
    return functools.reduce(functools.partial(call.apply, "add"), shares)
