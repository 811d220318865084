"""Concretization: a graph meets the sizes, strides and alignments of a call.

Each size becomes a number or, if it is to stay dynamic, a multiple of a symbol that knows its range. Those facts are
the only axioms that later proofs can use, and `Concrete.accepts` checks every one of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from autofuse.errors import AutofuseError
from autofuse.ir.buffers import Buffer, Stored, Write, memory_orders
from autofuse.ir.extents import Extent, FloorDiv, Size, evaluate, product, substitute, tidy
from autofuse.ir.graph import Graph, Input, Node
from autofuse.ir.nodes import Nodes
from autofuse.ir.signature import MAX_ALIGNMENT, Layout, Signature

# One number in a signature: ("shape" or "strides", array, axis) or ("integers", 0, position).
Slot = tuple[str, int, int]


@dataclass(frozen=True, eq=False)
class Concrete:
    """A graph under axioms. `sizes` maps each remaining symbol to the slot that holds `factor` times its value."""

    traced: Graph
    signature: Signature
    graph: Graph
    sizes: Mapping[Size, tuple[Slot, int]]
    arrays: tuple[Buffer, ...]  # one for each of the graph's array inputs

    @cached_property
    def examples(self) -> dict[Size, int]:
        return size_values(self.sizes, self.signature)

    def accepts(self, signature: Signature) -> bool:
        """Whether every fact that a kernel of this graph may rest on is true of `signature`."""
        if not self.traced.accepts(signature):
            return False
        values = size_values(self.sizes, signature)
        return (
            all(size.low <= value <= size.high for size, value in values.items())
            and tuple(evaluate(extent, values) for extent in self.graph.integers) == signature.integers
            and all(_fits(*pair, values) for pair in zip(self.arrays, signature.layouts, strict=True))
        )

    @cached_property
    def writes(self) -> tuple[Write, ...]:
        """One for each output, over a graph whose leaves are buffers."""
        buffers = {node.position: buffer for node, buffer in zip(self.graph.arrays, self.arrays, strict=True)}

        def stored(_: Node, node: Node) -> Node:
            if isinstance(node, Input):
                return Stored(node.dtype, node.shape, (), buffers[node.position], name=node.name)
            return node

        rebuilt = Nodes().rewrite((output.node for output in self.graph.outputs), stored)
        nodes = [rebuilt[output.node] for output in self.graph.outputs]
        writes = []
        for number, (output, node, order) in enumerate(
            zip(self.graph.outputs, nodes, memory_orders(nodes, self.examples), strict=True)
        ):
            fresh = Buffer.dense(f"y{number}", "output", node.dtype, node.shape, output.order or order)
            writes.append(Write(fresh if output.into is None else buffers[output.into], node))
        return tuple(writes)

    @cached_property
    def moved_bytes(self) -> int:
        """What the example call must read and write if it touches every element of every array once."""
        total = 0
        for buffer in [*self.arrays, *(write.buffer for write in self.writes)]:
            moving = (size for size, step in zip(buffer.shape, buffer.strides, strict=True) if step != 0 or size == 0)
            total += evaluate(product(moving), self.examples) * buffer.dtype.itemsize
        return total


def size_values(sizes: Mapping[Size, tuple[Slot, int]], signature: Signature) -> dict[Size, int]:
    return {size: _read(signature, slot) // factor for size, (slot, factor) in sizes.items()}


def varying(first: Signature, second: Signature) -> frozenset[Slot]:
    """The slots in which two calls of one graph differ."""
    return frozenset(slot for slot in _slots(first) if _read(first, slot) != _read(second, slot))


def concretize(graph: Graph, signature: Signature, dynamic: frozenset[Slot] = frozenset()) -> Concrete:
    """One walk from producers to consumers settles each reshape, slice and pad, and removes axes of size 1."""
    values = graph.size_values(signature)
    if values is None:
        raise AutofuseError(f"the graph was not traced for arguments like {signature}")
    symbols = _Symbols(signature)
    homes = _homes(graph, signature, dynamic)
    sizes: dict[Size, Extent] = {
        size: symbols.new(size.name, homes[size], *_classes(graph, signature, size, value)) if size in homes else value
        for size, value in values.items()
    }
    rebuilt = Nodes().rewrite(graph.nodes, sizes=sizes)
    concrete = Graph(
        tuple(rebuilt[node] for node in graph.inputs),  # type: ignore[misc]
        tuple(replace(output, node=rebuilt[output.node]) for output in graph.outputs),
        integers=tuple(substitute(extent, sizes) for extent in graph.integers),
    )
    arrays = tuple(
        Buffer(node.name, "input", node.dtype, node.shape, _strides(node, number, dynamic, symbols), layout.alignment)
        for number, (node, layout) in enumerate(zip(concrete.arrays, signature.layouts, strict=True))
    )
    return Concrete(graph, signature, concrete, symbols.made, arrays)


class _Symbols:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.made: dict[Size, tuple[Slot, int]] = {}

    def new(self, name: str, slot: Slot, factor: int, is_row: bool) -> Extent:
        value = _read(self.signature, slot)
        low, high = _bucket(abs(value), is_row)
        size = Size(name, -(-low // factor), high // factor)
        if size.low == size.high:
            return value
        self.made[size] = (slot, factor if value > 0 else -factor)
        return tidy(self.made[size][1] * size)


def _bucket(value: int, is_row: bool) -> tuple[int, int]:
    """The range of sizes that share a kernel: narrow for a row, which may have to fit in registers."""
    low, high = 2, 8
    while high < value:
        low, high = high + 1, high * (2 if is_row and high >= 128 else 4)
    return (low, high) if value > 1 else (1, 1)


def _homes(graph: Graph, signature: Signature, dynamic: frozenset[Slot]) -> dict[Size, Slot]:
    """A slot for each size that is to stay dynamic."""
    homes = {}
    for slot in _slots(signature):
        kind, array, axis = slot
        if slot in dynamic and kind != "strides":
            homes[graph.arrays[array].shape[axis] if kind == "shape" else graph.integers[axis]] = slot
    return {size: slot for size, slot in homes.items() if isinstance(size, Size)}


def _classes(graph: Graph, signature: Signature, size: Size, value: int) -> tuple[int, bool]:
    """A factor of `value` that is worth a kernel of its own, and whether `size` is some array's fastest axis."""
    divisions = {
        part.args
        for node in graph.nodes
        for extent in node.shape
        if not isinstance(extent, int)
        for part in extent.atoms(FloorDiv)
    }
    exact = [int(by) for whole, by in divisions if whole == size and by.is_Integer and value % by == 0]
    factor = math.lcm(*exact)
    lanes = [
        MAX_ALIGNMENT // node.dtype.itemsize
        for node, layout in zip(graph.arrays, signature.layouts, strict=True)
        if (size, 1) in zip(node.shape, layout.strides, strict=True)
    ]
    vector = factor * max(lanes, default=1)
    return (factor if value % vector else vector), bool(lanes)


def _strides(node: Input, number: int, dynamic: frozenset[Slot], symbols: _Symbols) -> tuple[Extent, ...]:
    """A stride that steps exactly over a faster axis is written as that product, so that the two axes collapse."""
    shape, strides, _ = symbols.signature.layouts[number]
    result: list[Extent] = [0] * len(shape)
    lanes = MAX_ALIGNMENT // node.dtype.itemsize
    known: dict[int, Extent] = {0: 0, 1: 1}
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        step, slot = abs(strides[axis]), ("strides", number, axis)
        if shape[axis] == 1 or node.is_empty:
            continue
        if step in known:
            magnitude = known[step]
        elif slot in dynamic:
            symbol = symbols.new(f"s{number}_{axis}", slot, 1 if step % lanes else lanes, is_row=False)
            magnitude = symbol if strides[axis] > 0 else -symbol
        else:
            magnitude = step
        result[axis] = tidy(magnitude if strides[axis] > 0 else -magnitude)
        known.setdefault(step * shape[axis], tidy(magnitude * node.shape[axis]))
    return tuple(result)


def _fits(buffer: Buffer, layout: Layout, values: Mapping[Size, int]) -> bool:
    if tuple(evaluate(extent, values) for extent in buffer.shape) != layout.shape:
        return False
    axes = zip(buffer.shape, buffer.strides, layout.strides, strict=True)
    return 0 in layout.shape or (
        layout.alignment >= buffer.alignment
        and all(extent == 1 or evaluate(stride, values) == given for extent, stride, given in axes)
    )


def _slots(signature: Signature) -> Iterator[Slot]:
    for array, layout in enumerate(signature.layouts):
        yield from ((kind, array, axis) for kind in ("shape", "strides") for axis in range(len(layout.shape)))
    yield from (("integers", 0, position) for position in range(len(signature.integers)))


def _read(signature: Signature, slot: Slot) -> int:
    kind, array, axis = slot
    value: int = getattr(signature if kind == "integers" else signature.layouts[array], kind)[axis]
    return value
