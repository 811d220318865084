"""Large made-up databases, for timing look-ups and pages. Their times are random numbers, not measurements."""

import random
from collections.abc import Iterator

from autofuse.ir.builder import Builder
from autofuse.ir.device import H100
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Graph, Output
from autofuse.ir.signature import Layout, Signature
from autofuse.store.records import Problem


def scaled_softmax(scale: float) -> Graph:
    """A distinct graph for each scale."""
    builder = Builder()
    x = builder.apply("multiply", builder.input(DType.FLOAT32, (8, 16)), builder.constant(scale, DType.FLOAT32))
    e = builder.apply("exp", builder.apply("subtract", x, builder.reduce("max", x, [1], keepdims=True)))
    return builder.finish([Output(builder.apply("divide", e, builder.reduce("sum", e, [1], keepdims=True)))])


def problem(name: str, graph: Graph, rows: int, columns: int) -> Problem:
    return Problem(name, graph, Signature((Layout.dense((rows, columns)),)), H100)


def distinct_shapes(rng: random.Random) -> Iterator[tuple[int, int]]:
    seen = set()
    while True:
        shape = round(2 ** rng.uniform(0, 16)), round(2 ** rng.uniform(3, 16))
        if shape not in seen:
            seen.add(shape)
            yield shape
