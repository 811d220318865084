"""Turns what users pass to NumPy's functions into arrays and graph nodes."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autofuse.frontend.array import Array
from autofuse.frontend.masked import Unsized
from autofuse.frontend.promotion import common_element, element_of, is_weak, kind_of, require_castable
from autofuse.frontend.scalar import Scalar, Traced, is_number
from autofuse.frontend.scope.proxies import opened
from autofuse.frontend.trees import leaves_of
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent
from autofuse.ir.graph import Node

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording


def as_operand(recording: Recording, value: Any) -> Any:
    """An Array, or a number, which stays one so that it can stay weak."""
    return value if is_number(value) else as_array(recording, value)


def as_array(recording: Recording, value: Any, element: DType | None = None) -> Array:
    """`element` is the dtype for numbers and sequences. An array keeps its own."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Unsized):
        raise value.refusal()
    if isinstance(value, Scalar):
        element = element or element_of(np.asarray(value.example).dtype)
        return recording.computed(cast_node(recording, value, element))
    if isinstance(value, list | tuple) and any(isinstance(leaf, Traced) for leaf in leaves_of(opened(value))):
        parts = [as_array(recording, part, element) for part in value]
        return recording.fresh(recording.call(np.stack, parts, dtype=element and element.numpy, casting="unsafe").node)
    if isinstance(value, np.ndarray):
        recording.copied.append(weakref.ref(value.base if isinstance(value.base, np.ndarray) else value))
        return recording.constant(value)
    if isinstance(lifted := recording.watcher.lift(value), Array):
        return lifted
    constant = recording.constant(np.asarray(value, element and element.numpy))
    constant.is_scalar = is_number(value)
    return constant


def as_node(recording: Recording, operand: Any, element: DType) -> Node:
    """An implicit conversion. A narrow float is not rounded, as it would not be in the middle of a kernel."""
    builder, host = recording.builder, recording.host
    if isinstance(operand, Array):
        return builder.relabel(operand.node, element)
    if isinstance(operand, Scalar) and operand.follows_shapes and isinstance(operand.example, bool | np.bool_):
        operand = operand.fixed()
    if not isinstance(operand, Scalar) and not isinstance(operand := host.source_of(operand), Scalar):
        return builder.constant(_converter(element)(operand), element)
    if host.is_size(operand):
        if element.kind in "iu" and not host.fix(host.apply(fits, operand, element)):
            _converter(element)(operand.example)  # raises
        return builder.relabel(builder.size(host.extent(operand)), element)
    if element.kind != "f" or type(operand.example) is not float:
        operand = host.apply(_converter(element), operand)
    return builder.relabel(recording.parameter(operand), element)


def cast_node(recording: Recording, operand: Any, element: DType) -> Node:
    """The conversion in an assignment or a constructor. It rounds, unless the dtype stays the same."""
    if isinstance(operand, Array):
        return operand.node if operand.element is element else recording.builder.cast(operand.node, element)
    if not isinstance(operand, Scalar):
        return recording.constant(np.asarray(operand, element.numpy)).node
    if element.compute is not element:
        return recording.builder.cast(as_node(recording, operand, DType.FLOAT64), element)
    return as_node(recording, operand, element)


def promoted(recording: Recording, *values: Any) -> tuple[list[Node], list[Array]]:
    """The values in their common dtype, and those of them that are arrays."""
    operands = [as_operand(recording, value) for value in values]
    element = common_element(*map(kind_of, operands))
    return [as_node(recording, operand, element) for operand in operands], arrays_among(operands)


def arrays_among(operands: Sequence[Any]) -> list[Array]:
    return [operand for operand in operands if isinstance(operand, Array)]


def fits(number: Any, element: DType) -> bool:
    low, high = element.limits
    return bool(low <= number <= high)


def exceeds(recording: Recording, operand: Any, element: DType) -> bool:
    """Whether `operand` is a Python int outside the range of the integer type `element`."""
    is_integer = not isinstance(operand, Array) and is_weak(kind_of(operand)) and isinstance(operand, int)
    return is_integer and element.kind in "iu" and not recording.host.apply(fits, operand, element)


def assign(into: Any, value: Any, casting: Any = "unsafe", where: Any = True) -> Array:
    """`into[...] = value`, in the places that `where` selects."""
    target = writable_target(into, value)
    recording = target.recording
    if not is_number(value):
        value = as_array(recording, value, target.element if casting == "unsafe" else None)
        require_castable(value.element, target.element, casting)
    node = without_leading_ones(recording, cast_node(recording, value, target.element), target.ndim)
    if where is not True:
        node = recording.builder.apply("where", as_mask(recording, where), node, target.node)
    target.store(node)
    return target


def writable_target(target: Any, value: Any) -> Array:
    if isinstance(target, Array):
        return target
    raise value.recording.refusal(
        "a traced value cannot be written into an array that the trace does not follow. Make it with np.zeros or "
        "np.empty_like inside the function, or pass it as an argument"
    )


def store_result(out: Any, result: Array, casting: Any = "same_kind", where: Any = True) -> Array:
    """What `out=` does."""
    out = writable_target(out[0] if isinstance(out, tuple) else out, result)
    out.recording.builder.broadcast(result.node, out.extents)  # unlike an assignment, it drops no leading axes
    return assign(out, result, casting, where)


def without_leading_ones(recording: Recording, node: Node, rank: int) -> Node:
    extra = len(node.shape) - rank
    if extra > 0 and all(recording.sizes.equal(extent, 1) for extent in node.shape[:extra]):
        return recording.builder.reshape(node, node.shape[extra:])
    return node


def as_mask(recording: Recording, value: Any) -> Node:
    return as_node(recording, as_operand(recording, value), DType.BOOL)


def as_extents(recording: Recording, value: Any) -> list[Extent]:
    """An integer or a sequence of them, such as a shape."""
    is_single = is_number(value) or getattr(value, "ndim", 1) == 0
    return [recording.host.extent(item) for item in ([value] if is_single else value)]


def as_axis(axis: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(axis), rank)


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """None is every axis."""
    return tuple(range(rank)) if axes is None else normalize_axis_tuple(axes, rank)


@cache
def _converter(element: DType) -> Any:
    """Makes the bool, float or int64 that carries a number of this dtype, or raises as NumPy does."""

    def integer(number: Any) -> int:
        value = int(np.asarray(number, element.numpy))
        return value - 2**64 if value >= 2**63 else value

    return {"b": bool, "f": float}.get(element.kind, integer)
