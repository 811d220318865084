"""What a call says about its arguments, apart from their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

MAX_ALIGNMENT = 16
Number = TypeVar("Number")


class Layout(NamedTuple):
    """Strides count elements. `alignment` is a power of two, in bytes, that divides the address of element 0."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = MAX_ALIGNMENT

    @staticmethod
    def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> Layout:
        return Layout(tuple(shape), dense_strides(shape, range(len(shape)) if order is None else order))


class Signature(NamedTuple):
    """A layout for each array input and a value for each size argument."""

    layouts: tuple[Layout, ...]
    integers: tuple[int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        layouts = [
            {"shape": list(shape), "strides": list(strides), "alignment": alignment}
            for shape, strides, alignment in self.layouts
        ]
        return {"layouts": layouts, "integers": list(self.integers)}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Signature:
        layouts = tuple(
            Layout(tuple(map(int, layout["shape"])), tuple(map(int, layout["strides"])), int(layout["alignment"]))
            for layout in data["layouts"]
        )
        return Signature(layouts, tuple(map(int, data["integers"])))


def dense_strides(shape: Sequence[Number], order: Sequence[int]) -> tuple[Number, ...]:
    """The strides of a gapless array whose axes lie in `order`, outermost first."""
    strides: list[Any] = [1] * len(shape)
    step: Any = 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * (shape[axis] or 1)
    return tuple(strides)
