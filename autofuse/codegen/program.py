"""A lowered schedule: source text, and what it takes to launch it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources

from autofuse.ir.concretize import Slot, size_values
from autofuse.ir.extents import Extent, Size, evaluate
from autofuse.ir.signature import Layout, Signature

PRELUDES = {"cuda": ("cuda_types.h", "common.h", "hardware.h", "cuda.h"), "cpu": ("c_types.h", "common.h", "c.h")}
# Multiply-adds are fused where `Numerics` says and nowhere else. Neither list may flush subnormals.
OPTIONS = {
    "cuda": ("--fmad=false",),
    "cpu": (
        "-std=gnu11",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fno-strict-aliasing",
        "-fwrapv",
    ),
}


@cache
def prelude_text(name: str) -> str:
    return (resources.files("autofuse.codegen") / "prelude" / name).read_text()


@dataclass(frozen=True)
class Launch:
    name: str
    blocks: Extent
    threads: int
    cluster: int
    shared_bytes: int


@dataclass(frozen=True)
class Binding:
    """The numbers for one call."""

    outputs: tuple[Layout, ...]
    scratch_bytes: int
    sizes: tuple[int, ...]
    blocks: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    """Kernels run in order, and all take the same 8-byte words.

    These are: each of the graph's inputs, as a pointer or an int64 or float64; a pointer for each output that is a new
    array; the scratch pointer; the pointer to the int32 that a gather sets on a fault; and the binding's sizes.
    A C program exports `void run(const int64_t* words, int threads)`.
    """

    target: str
    body: str
    kernels: tuple[Launch, ...]
    may_fault: bool
    outputs: tuple[tuple[tuple[Extent, ...], tuple[Extent, ...]], ...]  # shapes and strides
    scratch_bytes: Extent
    sizes: Mapping[Size, tuple[Slot, int]]
    options: tuple[str, ...]

    @property
    def source(self) -> str:
        return "\n".join([*map(prelude_text, PRELUDES[self.target]), self.body])

    def bind(self, signature: Signature) -> Binding:
        values = size_values(self.sizes, signature)

        def numbers(extents: tuple[Extent, ...]) -> tuple[int, ...]:
            return tuple(evaluate(extent, values) for extent in extents)

        return Binding(
            tuple(Layout(numbers(shape), numbers(strides)) for shape, strides in self.outputs),
            evaluate(self.scratch_bytes, values),
            tuple(values.values()),
            numbers(tuple(kernel.blocks for kernel in self.kernels)),
        )
