"""The operations from which front ends build a graph. Each gets its exact symbolic shape as it is defined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autofuse.errors import LimitError, TraceError
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, Size, product, substitute
from autofuse.ir.graph import (
    Gather,
    Graph,
    Input,
    Node,
    Output,
    Parameter,
    Position,
    Reduce,
    Select,
    Shape,
    nodes_of,
)
from autofuse.ir.index import ZERO, Index, delinearize, identity, linearize
from autofuse.ir.nodes import Nodes
from autofuse.ir.ops import CAST, OPS, RELABEL
from autofuse.ir.reducers import REDUCERS
from autofuse.ir.sizes import Guard, Sizes

MAX_RANK = 16
MAX_NODES = 20_000
MAX_ARGUMENTS = 400  # inputs plus outputs; a CUDA kernel takes 4 KB of arguments


class Builder:
    """Shape errors are raised as ValueError, as NumPy raises them."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self._nodes = Nodes()
        self._inputs: list[Input | Parameter] = []
        self._integers: list[Extent] = []

    def input(self, dtype: DType, example_shape: Sequence[int]) -> Node:
        self._inputs.append(Input(dtype, tuple(map(self.sizes.new, example_shape)), (), len(self._inputs)))
        return self._checked(self._inputs[-1])

    def parameter(self, dtype: DType) -> Node:
        self._inputs.append(Parameter(dtype, (), (), len(self._inputs)))
        return self._inputs[-1]

    def size_argument(self, example: int) -> Extent:
        self._integers.append(self.sizes.new(example))
        return self._integers[-1]

    def constant(self, value: float, dtype: DType) -> Node:
        return self._nodes.constant(value, dtype)

    def size(self, extent: Extent) -> Node:
        return self._nodes.add(Position(DType.INT64, (), (), Index.of(extent)))

    def iota(self, extent: Extent) -> Node:
        shape = self._shape([extent])
        return self._nodes.add(Position(DType.INT64, shape, (), identity(shape)[0]))

    def apply(self, op: str, *operands: Node) -> Node:
        """An entry of `OPS` on operands of one dtype, broadcast against each other."""
        entry, dtype = OPS[op], operands[-1].dtype
        expected = [DType.BOOL, dtype, dtype] if op == "where" else [dtype] * entry.arity
        if [operand.dtype for operand in operands] != expected or entry.spelling(dtype) is None:
            raise TraceError(f"{op} is not defined for ({', '.join(str(operand.dtype) for operand in operands)})")
        shape = self.broadcast_shapes(*(operand.shape for operand in operands))
        broadcast = (self.broadcast(operand, shape) for operand in operands)
        return self._checked(self._nodes.elementwise(op, entry.result or dtype, *broadcast))

    def cast(self, x: Node, dtype: DType) -> Node:
        """An explicit conversion. It rounds to a narrow float even if `x` nominally has that dtype already."""
        if x.dtype is dtype and (dtype.compute is dtype or isinstance(x, Input)):
            return x
        if x.dtype.compute is dtype:
            return self.relabel(x, dtype)
        return self._nodes.elementwise(CAST, dtype, x)

    def relabel(self, x: Node, dtype: DType) -> Node:
        """`x` under another dtype, rounded only as far as that dtype's compute type."""
        if x.dtype.compute is not dtype.compute:
            x = self._nodes.elementwise(CAST, dtype.compute, x)
        return x if x.dtype is dtype else self._nodes.elementwise(RELABEL, dtype, x)

    def reduce(self, reducer: str, x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
        """One of sum, prod, max, min, any and all, in the dtype of `x`."""
        if reducer in ("any", "all"):
            x, reducer = self.cast(x, DType.BOOL), "sum" if reducer == "any" else "prod"
        if reducer in ("max", "min"):
            self._require_elements(reducer, x, axes)
        return self._reduce(reducer, (x,), axes, keepdims)

    def arg_reduce(self, reducer: str, x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
        """For argmax and argmin: the row-major position, among `axes`, of the first extreme value or first NaN."""
        self._require_elements(reducer, x, axes)
        axes, index = sorted(axes), identity(x.shape)
        flat = linearize([index[axis] for axis in axes], [x.shape[axis] for axis in axes])
        return self._reduce(reducer, (x, self._nodes.add(Position(DType.INT64, x.shape, (), flat))), axes, keepdims, 1)

    def mean(self, x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
        return self.apply("divide", self.reduce("sum", x, axes, keepdims), self._count(x, axes))

    def variance(self, x: Node, axes: Sequence[int], correction: float = 0, keepdims: bool = False) -> Node:
        """The two-pass form. A schedule may merge the passes by a stable law."""
        deviation = self.apply("subtract", x, self.mean(x, axes, keepdims=True))
        freedom = self._count(x, axes)
        if correction:
            freedom = self.apply("subtract", freedom, self.constant(correction, x.dtype))
            freedom = self.apply("maximum", freedom, self.constant(0, x.dtype))
        squares = self.apply("multiply", deviation, deviation)
        return self.apply("divide", self.reduce("sum", squares, axes, keepdims), freedom)

    def broadcast_shapes(self, *shapes: Shape) -> Shape:
        result: list[Extent] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, extent in enumerate(shape, len(result) - len(shape)):
                if self.sizes.simplify(result[axis]) == 1:
                    result[axis] = extent
                elif not self._broadcasts(extent, result[axis]):
                    if not self._broadcasts(result[axis], extent):
                        raise ValueError(f"shapes {' and '.join(map(self._text, shapes))} do not broadcast together")
                    result[axis] = extent
        return tuple(result)

    def broadcast(self, x: Node, shape: Sequence[Extent]) -> Node:
        if x.shape == tuple(shape):
            return x
        shape = self._shape(shape)
        lead = len(shape) - len(x.shape)
        if lead < 0 or not all(map(self._broadcasts, x.shape, shape[lead:])):
            raise ValueError(f"shape {self._text(x.shape)} cannot be broadcast to {self._text(shape)}")
        return self.view(x, shape, [self._follow(extent, shape, lead + axis) for axis, extent in enumerate(x.shape)])

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        shape = tuple(x.shape[axis] for axis in order)
        index = identity(shape)
        return self.view(x, shape, [index[list(order).index(axis)] for axis in range(len(shape))])

    def reshape(self, x: Node, shape: Sequence[Extent]) -> Node:
        """Whether this splits, merges or does nothing is decided when the sizes are known."""
        shape = self._shape(shape)
        if not self.sizes.equal(product(x.shape), product(shape)):
            raise ValueError(f"cannot reshape an array of shape {self._text(x.shape)} into {self._text(shape)}")
        if x.is_empty:
            return self._nodes.constant(0, x.dtype, shape)
        source, shape = self._shape(x.shape), self._shape(shape)
        return self.view(x, shape, delinearize(linearize(identity(shape), shape), source))

    def slice(self, x: Node, axis: int, start: Extent, length: Extent, step: int = 1) -> Node:
        """`length` elements from `start`; the caller has clamped both."""
        shape = self._shape(_with(x.shape, axis, length))
        index = list(identity(shape))
        index[axis] = index[axis] * step + start
        return self.view(x, shape, index)

    def pad(self, x: Node, axis: int, before: Extent, after: Extent, fill: Node) -> Node:
        """A negative width crops."""
        for width, at_start in ((before, True), (after, False)):
            if self.sizes.less(0, width):
                border = self.broadcast(fill, _with(x.shape, axis, width))
                x = self.concatenate([border, x] if at_start else [x, border], axis)
        start = -before if self.sizes.less(before, 0) else 0
        end = x.shape[axis] + after if self.sizes.less(after, 0) else x.shape[axis]
        return self.slice(x, axis, start, end - start)

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        first = parts[0]
        for part in parts[1:]:
            same_rank = len(part.shape) == len(first.shape)
            if not same_rank or not all(map(self.sizes.equal, _with(part.shape, axis, 1), _with(first.shape, axis, 1))):
                raise ValueError(f"cannot concatenate {self._text(first.shape)} and {self._text(part.shape)}")
        shape = self._shape(_with(first.shape, axis, sum(part.shape[axis] for part in parts)))
        index, start = identity(shape), shape[axis]
        result: Node | None = None
        for part in reversed([part for part in parts if not part.is_empty]):
            end, start = start, start - part.shape[axis]
            placed = self.view(part, shape, [*index[:axis], index[axis] - start, *index[axis + 1 :]])
            result = self._select(-index[axis] + (end - 1), placed, result) if result else placed
        return result or self._nodes.constant(0, first.dtype, shape)

    def assign(self, x: Node, axis: int, start: Extent, step: int, value: Node) -> Node:
        """`x` with the slice from `start` replaced by `value`, whose other axes match those of `x`."""
        if value.is_empty:
            return x
        index = identity(x.shape)
        distance = (index[axis] - start) * (1 if step > 0 else -1)
        placed = self.view(value, x.shape, [*index[:axis], distance // abs(step), *index[axis + 1 :]])
        for condition in (-(distance % abs(step)), distance, -distance + (value.shape[axis] - 1) * abs(step)):
            placed = self._select(condition, placed, x)
        return placed

    def gather(self, source: Node, index: Sequence[Node | int], shape: Sequence[Extent]) -> Node:
        """Each entry of `index` is an integer tensor, or the axis of the result that this axis of `source` follows."""
        shape = self._shape(shape)
        if 0 in shape:
            return self._nodes.constant(0, source.dtype, shape)
        if source.is_empty:
            raise IndexError("cannot take elements from an empty axis")
        tensors = tuple(self.broadcast(part, shape) for part in index if isinstance(part, Node))
        followed = tuple(
            None if isinstance(part, Node) else self._follow(extent, shape, part)
            for part, extent in zip(index, source.shape, strict=True)
        )
        return self._checked(self._nodes.add(Gather(source.dtype, shape, (source, *tensors), followed)))

    def finish(self, outputs: Sequence[Output]) -> Graph:
        """The graph, with sizes and nodes named by their order alone."""
        if len(self._inputs) + len(outputs) > MAX_ARGUMENTS:
            raise LimitError(f"a graph may have {MAX_ARGUMENTS} inputs and outputs in all; split the function")
        free = [size for size in self.sizes.examples if size not in self.sizes.solved]
        renamed: dict[Size, Extent] = {size: Size(f"n{number}") for number, size in enumerate(free)}
        sizes = {size: substitute(self.sizes.simplify(size), renamed) for size in self.sizes.examples}
        roots = [*self._inputs, *(output.node for output in outputs)]
        resized = Nodes().rewrite(roots, sizes=sizes)
        named: dict[Node, Node] = {}
        for number, node in enumerate(nodes_of(resized[root] for root in roots)):
            name = f"x{number}" if number < len(self._inputs) else f"t{number - len(self._inputs)}"
            named[node] = replace(node, operands=tuple(named[operand] for operand in node.operands), name=name)
        return Graph(
            tuple(node for node in named.values() if isinstance(node, Input | Parameter)),
            tuple(replace(output, node=named[resized[output.node]]) for output in outputs),
            tuple(Guard(substitute(guard.extent, renamed), guard.relation) for guard in self.sizes.guards),
            tuple(substitute(integer, sizes) for integer in self._integers),
        )

    def _reduce(
        self, reducer: str, state: tuple[Node, ...], axes: Sequence[int], keepdims: bool, component: int = 0
    ) -> Node:
        source, dtype, axes = state[0].shape, state[component].dtype, tuple(sorted(axes))
        shape = tuple(extent for axis, extent in enumerate(source) if axis not in axes)
        if 0 in source:
            result = self._nodes.constant(REDUCERS[reducer].identity(state[0].dtype)[component], dtype, shape)
        else:
            result = self._checked(self._nodes.add(Reduce(dtype, shape, state, reducer, axes, component)))
        if not keepdims:
            return result
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(source))
        return self.view(result, kept, [part for axis, part in enumerate(identity(kept)) if axis not in axes])

    def _require_elements(self, reducer: str, x: Node, axes: Sequence[int]) -> None:
        if any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(f"{reducer} of an empty axis has no value")

    def _count(self, x: Node, axes: Sequence[int]) -> Node:
        return self.relabel(self.size(product(x.shape[axis] for axis in axes)), x.dtype)

    def view(self, x: Node, shape: Shape, index: Sequence[Index]) -> Node:
        """`x` read at `index`, which is written over `identity(shape)`."""
        if 0 in shape:
            return self._checked(self._nodes.constant(0, x.dtype, shape))
        return self._checked(self._nodes.view(x, shape, index))

    def _select(self, condition: Index, chosen: Node, other: Node) -> Node:
        return self._nodes.add(Select(chosen.dtype, chosen.shape, (chosen, other), condition))

    def _shape(self, extents: Sequence[Extent]) -> Shape:
        """Makes "every extent is positive" true: an empty axis becomes the number 0, under a guard."""
        if any(self.sizes.value(extent) < 0 for extent in extents):
            raise ValueError(f"negative dimensions are not allowed: {self._text(extents)}")
        return tuple(self.sizes.simplify(e) if self.sizes.less(0, e) else self.sizes.fix(e) for e in extents)

    def _broadcasts(self, extent: Extent, target: Extent) -> bool:
        """Asks as little as it can, because each answer narrows the calls that the graph serves."""
        if extent == target or self.sizes.simplify(extent) == 1:
            return True
        if self.sizes.value(extent) == self.sizes.value(target):
            return self.sizes.equal(extent, target)
        return self.sizes.value(extent) == 1 and self.sizes.equal(extent, 1)

    def _follow(self, extent: Extent, shape: Shape, axis: int) -> Index:
        """The index into an axis of `extent` that equals that axis of `shape`, or else is broadcast along it."""
        is_broadcast = self.sizes.simplify(extent) == 1 or not self.sizes.equal(extent, shape[axis])
        return ZERO if is_broadcast else identity(shape)[axis]

    def _text(self, shape: Sequence[Extent]) -> str:
        return str(tuple(map(self.sizes.value, shape)))

    def _checked(self, node: Node) -> Node:
        if len(node.shape) > MAX_RANK:
            raise LimitError(f"an array has {len(node.shape)} axes and the limit is {MAX_RANK}; reshape it")
        if len(self._nodes) > MAX_NODES:
            raise LimitError(f"the function has more than {MAX_NODES:,} operations; split it")
        return node


def _with(shape: Shape, axis: int, extent: Extent) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])
