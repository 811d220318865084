"""A graph run as plain array code runs it: one NumPy or CuPy call, and one temporary, for each operation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Elementwise, Reduce
from autofuse.ir.ops import CAST, OPS
from autofuse.ir.reference import Evaluator, Value


class UnfusedEvaluator(Evaluator):
    """For timing only. Narrow floats are held as float32, and are not rounded."""

    def holder(self, dtype: DType) -> np.dtype[Any]:
        return dtype.compute.numpy

    def elementwise(self, node: Elementwise, operands: Sequence[Value]) -> Value:
        arrays = [array for (array,) in operands]
        if node.op == CAST:
            return (arrays[0].astype(self.holder(node.dtype)),)
        return (self.xp.asarray(OPS[node.op].reference(self.xp, *arrays)),)

    def reduce(self, node: Reduce, operands: Sequence[Value]) -> Value:
        (x,), xp = operands[0], self.xp
        if not node.component:
            result = getattr(xp, node.reducer.removeprefix("arg"))(x, node.axes)
            return (xp.asarray(result, self.holder(node.dtype)),)
        last = xp.moveaxis(x, node.axes, range(-len(node.axes), 0))
        rows = last.reshape(*self.shape(node), math.prod(x.shape[axis] for axis in node.axes))
        return (xp.asarray(getattr(xp, node.reducer)(rows, -1)),)
