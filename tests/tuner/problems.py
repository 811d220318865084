"""Small problems for the tuner's tests."""

from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Output
from autofuse.ir.signature import Layout, Signature
from autofuse.tuner.problem import Problem


def problem_of(build, *arrays, name="test", values=()):
    """`arrays` are (dtype, shape or Layout). `build(builder, *inputs)` returns a node, or a list of Outputs."""
    b = Builder()
    layouts = tuple(shape if isinstance(shape, Layout) else Layout.dense(shape) for _, shape in arrays)
    result = build(
        b, *(b.input(DType(dtype), layout.shape) for (dtype, _), layout in zip(arrays, layouts, strict=True))
    )
    return Problem(name, b.finish(result if isinstance(result, list) else [Output(result)]), Signature(layouts), values)


def softmax(rows=64, columns=256, dtype="float32"):
    def build(b, x):
        e = b.apply("exp", b.apply("subtract", x, b.reduce("max", x, [1], True)))
        return b.apply("divide", e, b.reduce("sum", e, [1], True))

    return problem_of(build, (dtype, (rows, columns)), name="softmax")


def negative(count=4096, dtype="float32"):
    return problem_of(lambda b, x: b.apply("negative", x), (dtype, (count,)), name="negative")
