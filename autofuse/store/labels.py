"""Arguments as people read them."""

from collections.abc import Sequence
from itertools import groupby

from autofuse.ir.graph import Graph
from autofuse.ir.signature import MAX_ALIGNMENT, Layout, Signature


def shape_label(graph: Graph, signature: Signature) -> str:
    """As in `2 × bfloat16[64, 4096], float32[4096]`. Layout and alignment are given only where they are unusual."""
    arrays = zip(graph.arrays, signature.layouts, strict=True)
    labels = [f"{node.dtype.value}{list(layout.shape)}{_peculiarities(layout)}" for node, layout in arrays]
    runs = [(len(list(run)), label) for label, run in groupby(labels)]
    tensors = ", ".join(f"{count} × {label}" if count > 1 else label for count, label in runs)
    return " with ".join(filter(None, (tensors, ", ".join(map(str, signature.integers)))))


def _peculiarities(layout: Layout) -> str:
    axes = range(len(layout.shape))
    order = sorted(axes, key=lambda axis: -layout.strides[axis])  # outermost first, as `af.spec` takes it
    if _is_dense(layout, axes):
        memory = ""
    else:
        memory = f" order {order}" if _is_dense(layout, order) else f" strides {list(layout.strides)}"
    return memory + ("" if layout.alignment >= MAX_ALIGNMENT else f" aligned {layout.alignment}")


def _is_dense(layout: Layout, order: Sequence[int]) -> bool:
    dense = Layout.dense(layout.shape, tuple(order)).strides
    return all(size == 1 or a == b for size, a, b in zip(layout.shape, layout.strides, dense, strict=True))
