"""Arguments as people read them."""

from itertools import groupby

from autofuse.ir.graph import Graph
from autofuse.ir.signature import MAX_ALIGNMENT, Layout, Signature


def shape_label(graph: Graph, signature: Signature) -> str:
    """As in `2 × bfloat16[64, 4096], float32[4096]`. Strides and alignment are given only where they are unusual."""
    arrays = zip(graph.arrays, signature.layouts, strict=True)
    labels = [f"{node.dtype.value}{list(layout.shape)}{_peculiarities(layout)}" for node, layout in arrays]
    runs = [(len(list(run)), label) for label, run in groupby(labels)]
    tensors = ", ".join(f"{count} × {label}" if count > 1 else label for count, label in runs)
    return " with ".join(filter(None, (tensors, ", ".join(map(str, signature.integers)))))


def _peculiarities(layout: Layout) -> str:
    dense, row_major = 1, True
    for size, stride in zip(reversed(layout.shape), reversed(layout.strides), strict=True):
        row_major &= size == 1 or stride == dense
        dense *= size
    strides = "" if row_major else f" strides {list(layout.strides)}"
    return strides + ("" if layout.alignment >= MAX_ALIGNMENT else f" aligned {layout.alignment}")
