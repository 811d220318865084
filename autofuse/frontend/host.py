"""The part of a trace that runs on the host at each call: its guards, and the arithmetic on scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from autofuse.frontend.sameness import is_compared_by_value, same
from autofuse.frontend.scalar import Scalar
from autofuse.frontend.source import Source, indented, or_else
from autofuse.frontend.trace import Specialize
from autofuse.ir import extents
from autofuse.ir.builder import Builder
from autofuse.ir.extents import Extent, Size
from autofuse.ir.graph import postorder

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording

# The operations on Python integers that the graph's sizes can follow exactly.
_ON_EXTENTS: dict[Any, Callable[..., Extent]] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.neg: operator.neg,
    operator.floordiv: extents.floor_div,
    operator.mod: extents.mod,
}
# The type of other results may depend on values, as that of `2 ** n` does, and so needs a guard.
_OF_FIXED_TYPE = {*_ON_EXTENTS, operator.truediv, abs, bool, float, int}


class Host:
    def __init__(self, recording: Recording, builder: Builder) -> None:
        self._recording, self._builder = recording, builder
        self._source = Source()
        self._scalars: dict[tuple[Any, ...], Scalar] = {}
        self._sizes: dict[Extent, Scalar] = {}
        self._integers: list[Scalar] = []
        self._fixed: dict[int, Scalar] = {}
        self._surroundings: dict[str, None] = {}  # conditions on what lies outside the arguments
        self._arguments: list[str] = []  # conditions on the arguments that are neither arrays nor numbers
        self._exported: list[Scalar] = []

    def argument(self, position: int, example: Any) -> Scalar:
        scalar = Scalar(self._recording, example, f"leaves[{position}]")
        scalar.follows_shapes = False
        return scalar

    def declare_shape(self, position: int, shape: Sequence[Extent]) -> None:
        for axis, size in enumerate(shape):
            if isinstance(size, Size):
                scalar = Scalar(self._recording, self._builder.sizes.value(size), f"shapes[{position}][{axis}]")
                scalar.extent, self._sizes[size] = size, scalar

    def apply(self, function: Callable[..., Any], *operands: Any, key: Hashable = None) -> Any:
        """`function(*operands)`, replayed at each call. `key` identifies a function that is made afresh each time."""
        self._recording.require_active()
        inputs = [operand for operand in operands if isinstance(operand, Scalar)]
        if not inputs:
            return function(*operands)
        identity = key or function, *(id(o) if isinstance(o, Scalar) else (type(o), repr(o)) for o in operands)
        if identity not in self._scalars:
            try:
                example = function(*(o.example if isinstance(o, Scalar) else o for o in operands))
            except Exception:  # if the user's code catches it, what follows is right for these values only
                for scalar in inputs:
                    self.fix(scalar)
                raise
            self._scalars[identity] = Scalar(self._recording, example, function, operands)
        return self._scalars[identity]

    def fix(self, scalar: Scalar) -> Any:
        self._fixed[id(scalar)] = scalar
        return scalar.example

    def source_of(self, number: Any) -> Any:
        """`number`, or a scalar of its value if NumPy may have made it from a float argument, as `dtype.type(s)` does.

        The trace serves that float only, but the next one then has the same graph and needs no compiling.
        """
        if isinstance(number, np.floating):
            for scalar in self._fixed.values():
                if not scalar.follows_shapes and isinstance(scalar, float) and type(number)(scalar.example) == number:
                    return self.apply(lambda _: number, scalar, key=(type(number), repr(number)))
        return number

    def fix_sizes(self) -> None:
        for scalar in self._sizes.values():
            self.fix(scalar)

    def size(self, extent: Extent) -> Any:
        """An extent as user code sees it: an int, or a scalar that behaves as one."""
        extent = self._builder.sizes.simplify(extent)
        if isinstance(extent, int):
            return extent
        if isinstance(extent, Size) and self._sizes[extent].extent == extent:
            return self._sizes[extent]
        sizes = sorted(extents.sizes_in(extent), key=str)
        evaluate = lru_cache(4096)(lambda *values: extents.evaluate(extent, dict(zip(sizes, values, strict=True))))
        scalar = self.apply(evaluate, *(self._sizes[size] for size in sizes), key=extent)
        scalar.extent = extent
        return scalar

    def extent(self, value: Any) -> Extent:
        """An integer of the user's as the graph's sizes see it."""
        if not isinstance(value, Scalar):
            return operator.index(value)
        operator.index(value.example)
        if value.extent is None:
            value.extent = self._followed(value) if self._can_follow(value) else self._size_argument(value)
        return self._builder.sizes.simplify(value.extent)

    def is_size(self, scalar: Scalar) -> bool:
        """Whether the graph can compute this integer from the shapes, and so prove things about it."""
        if not scalar.follows_shapes or scalar.extent is not None:
            return scalar.follows_shapes
        return self._can_follow(scalar) and all(map(self.is_size, scalar.inputs))

    def watch(self, expression: str, expected: Any, *objects: Any) -> None:
        """The trace is stale once `expression`, with `objects` in its {} fields, no longer gives `expected`."""
        self._surroundings[self._unchanged(expression.format(*map(self._source.name, objects)), expected)] = None

    def require_argument(self, position: int, expected: Any) -> None:
        """The trace serves this argument only, so it is stale once that has gone, and frees the arrays it captured."""
        if type(expected).__weakrefoffset__ and not is_compared_by_value(expected):
            self._source.weaken(expected)
            self.watch("({} is None)", False, expected)
        self._arguments.append(self._unchanged(f"leaves[{position}]", expected))

    def export(self, scalar: Scalar) -> int:
        """The scalar's place in what `Plan.scalars` returns."""
        self._exported.append(scalar)
        return len(self._exported) - 1

    def finish(self) -> tuple[Specialize, Callable[[], bool], list[int], tuple[Any, ...]]:
        """`Trace.specialize`, `Trace.is_stale`, the places of the size arguments, and the example scalars."""
        integers = list(map(self.export, self._integers))
        once: list[str] = []
        each_call = [f"if not ({condition}): return None" for condition in (*self._arguments, *self._surroundings)]
        by_id = {id(scalar): scalar for scalar in (*self._fixed.values(), *self._exported)}

        def inputs(key: int) -> list[int]:
            by_id.update((id(scalar), scalar) for scalar in by_id[key].inputs)
            return list(map(id, by_id[key].inputs))

        for scalar in map(by_id.__getitem__, postorder(list(by_id), inputs)):
            (once if scalar.follows_shapes else each_call).extend(self._statements(scalar))
        accepted = f"if not accepts({self._listed(self._integers)}): return None"
        (once if all(scalar.follows_shapes for scalar in self._integers) else each_call).append(accepted)
        each_call.append(f"return ({self._listed(self._exported)})")
        # An exception in the arithmetic is the user's: tracing again raises it from the user's own line.
        body = [*once, "def scalars(leaves):", *indented(or_else("None", each_call)), "return scalars"]
        stale = [*(f"if not ({condition}): return True" for condition in self._surroundings), "return False"]
        return (
            self._source.define("specialize(shapes, accepts)", or_else("None", body)),
            self._source.define("is_stale()", or_else("True", stale)),
            integers,
            tuple(scalar.example for scalar in self._exported),
        )

    def _statements(self, scalar: Scalar) -> list[str]:
        name, function = self._name(scalar), scalar.function
        if isinstance(function, str):
            lines = [f"{name} = {function}"]
        else:
            lines = [f"{name} = {self._name(function)}({self._listed(scalar.operands)})"]
            if function not in _OF_FIXED_TYPE:
                lines.append(f"if type({name}) is not {self._name(type(scalar.example))}: return None")
        if id(scalar) in self._fixed:
            lines.append(f"if not ({self._unchanged(name, scalar.example)}): return None")
        return lines

    def _unchanged(self, expression: str, expected: Any) -> str:
        name = self._name(expected)
        return f"(now := {expression}) is {name} or {self._name(same)}(now, {name})"

    def _name(self, value: Any) -> str:
        return f"s{id(value):x}" if isinstance(value, Scalar) else self._source.name(value)

    def _listed(self, values: Sequence[Any]) -> str:
        return "".join(f"{self._name(value)}, " for value in values)

    def _can_follow(self, scalar: Scalar) -> bool:
        examples = [o.example if isinstance(o, Scalar) else o for o in scalar.operands]
        return scalar.function in _ON_EXTENTS and all(type(example) in (int, np.int64) for example in examples)

    def _followed(self, scalar: Scalar) -> Extent:
        operands = list(map(self.extent, scalar.operands))
        if scalar.function in (operator.floordiv, operator.mod) and self._builder.sizes.less(operands[1], 1):
            operands[1] = self._builder.sizes.fix(operands[1])
        return extents.tidy(_ON_EXTENTS[scalar.function](*operands))

    def _size_argument(self, scalar: Any) -> Extent:
        """The graph's sizes are positive, so the sign is a guard."""
        number = self.apply(int, scalar)
        if not 0 < abs(number.example) <= extents.LARGEST:
            return int(self.fix(number))
        sign = 1 if number.example > 0 else -1
        magnitude = number * sign
        self.fix(magnitude <= extents.LARGEST)
        size = self._builder.size_argument(magnitude.example)
        magnitude.extent, self._sizes[size] = size, magnitude
        self._integers.append(magnitude)
        return size * sign
