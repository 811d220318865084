"""What a write to one argument does to another that shares its memory."""

from __future__ import annotations

from autofuse.errors import TraceError
from autofuse.frontend.arguments import ArrayInfo
from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Node


def seen_through(builder: Builder, reader: ArrayInfo, old: Node, written: ArrayInfo, new: Node) -> Node:
    """The value of `reader`, which was `old`, now that `written` holds `new`.

    Each element of `reader` finds the element of `written` at its own address, if there is one.
    """
    distance, misalignment = divmod(reader.address - written.address, written.dtype.itemsize)
    if reader.dtype is not written.dtype or misalignment:
        raise TraceError(
            f"a {written.dtype} argument that is updated in place shares memory with a {reader.dtype} argument whose "
            "elements do not line up with its own. Pass a copy of one of them"
        )
    if not distance and (reader.shape, reader.strides) == (written.shape, written.strides):
        return builder.broadcast(new, old.shape)

    def do(op: str, *operands: Node | int) -> Node:
        return builder.apply(op, *(o if isinstance(o, Node) else builder.constant(o, DType.INT64) for o in operands))

    rest = builder.constant(distance - written.reach[0] // written.dtype.itemsize, DType.INT64)
    for axis, (extent, stride) in enumerate(zip(old.shape, reader.strides, strict=True)):
        along = builder.reshape(builder.iota(extent), [extent, *[1] * (len(old.shape) - axis - 1)])
        rest = do("add", rest, do("multiply", along, stride))
    index = [builder.constant(0, DType.INT64)] * len(written.shape)
    for axis in written.nesting or ():
        stride, last = written.strides[axis], written.shape[axis] - 1
        steps = do("minimum", do("maximum", do("floor_divide", rest, abs(stride)), 0), last)
        rest = do("subtract", rest, do("multiply", steps, abs(stride)))
        index[axis] = steps if stride > 0 else do("subtract", last, steps)
    return builder.apply("where", do("equal", rest, 0), builder.gather(new, index, old.shape) if index else new, old)
