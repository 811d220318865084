"""Arguments that are described instead of given."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autofuse.frontend.arguments import ArrayInfo
from autofuse.ir.dtypes import DType
from autofuse.ir.signature import dense_strides
from autofuse.runtime.errors import ArgumentError

_SHORT_NAMES = {
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "half": "float16",
    "double": "float64",
    "long": "int64",
}


@dataclass(frozen=True, init=False)
class Dim:
    """An extent that varies between calls, and the `sizes` to tune it at.

    It takes one size at a time wherever it appears. Several Dims are tuned in every combination.
    """

    name: str
    sizes: tuple[int, ...]

    def __init__(self, name: str, sizes: Iterable[int]) -> None:
        listed = tuple(dict.fromkeys(_extent(size, f"Dim {name!r}") for size in _listed(sizes)))
        if not listed:
            raise ArgumentError(f"Dim {name!r} has no sizes. List those to tune at, as in sizes=[1, 64, 4096].")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "sizes", listed)


@dataclass(frozen=True)
class Spec:
    """An array that need not exist. `spec` makes one."""

    shape: tuple[int | Dim, ...]
    dtype: DType
    order: tuple[int, ...]
    between: tuple[float, float] | None

    def info(self, on_host: bool) -> ArrayInfo:
        """For a spec whose Dims have been given sizes."""
        shape = tuple(map(operator.index, self.shape))  # type: ignore[arg-type]
        return ArrayInfo(self.dtype, shape, dense_strides(shape, self.order), on_host=on_host)


def spec(
    shape: int | Dim | Sequence[int | Dim],
    dtype: Any,
    order: Sequence[int] | None = None,
    between: tuple[float, float] | None = None,
) -> Spec:
    """Describes an array argument to tune, look up or schedule for.

    Args:
        shape: Integers and `Dim`s.
        dtype: A name such as "float32" or "bf16", or a NumPy or PyTorch dtype.
        order: The axes, outermost in memory first. (0, 2, 3, 1) is channels-last. Default: row-major.
        between: The range [low, high) of the values to check candidates on.
    """
    extents = tuple(extent if isinstance(extent, Dim) else _extent(extent, "a shape") for extent in _listed(shape))
    axes = tuple(range(len(extents)))
    if order is not None and not (len(_listed(order)) == len(axes) and set(_listed(order)) == set(axes)):
        raise ArgumentError(f"order={order!r} must list each of the axes {axes} once, outermost in memory first.")
    ordered = axes if order is None else tuple(map(int, _listed(order)))
    return Spec(extents, parse_dtype(dtype), ordered, None if between is None else _range(between))


def parse_dtype(dtype: Any) -> DType:
    try:
        if isinstance(dtype, str | DType) or type(dtype).__module__ == "torch":
            name = str(dtype).lower().removeprefix("torch.")
            return DType(_SHORT_NAMES.get(name, name))
        if dtype is not None:  # which NumPy takes for float64
            return DType(np.dtype(dtype).name)
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"{dtype!r} is not a supported dtype. Use one of: {', '.join(map(str, DType))}.")


def expand(leaves: Sequence[Any]) -> Iterator[list[Any]]:
    """The leaves of a call, once for each combination of the sizes of their Dims."""
    parts = (part for leaf in leaves for part in (leaf.shape if isinstance(leaf, Spec) else [leaf]))
    dims = list(dict.fromkeys(part for part in parts if isinstance(part, Dim)))
    for first, second in itertools.combinations(dims, 2):
        if first.name == second.name:
            raise ArgumentError(f"Two Dims are named {first.name!r} but have different sizes. Rename one.")
    for sizes in itertools.product(*(dim.sizes for dim in dims)):
        yield [_sized(leaf, dict(zip(dims, sizes, strict=True))) for leaf in leaves]


def _sized(leaf: Any, sizes: dict[Dim, int]) -> Any:
    if isinstance(leaf, Spec):
        return replace(leaf, shape=tuple(_sized(extent, sizes) for extent in leaf.shape))
    return sizes[leaf] if isinstance(leaf, Dim) else leaf


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _extent(value: Any, owner: str) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or not 0 <= value < 2**63:
        raise ArgumentError(f"{value!r} cannot be a size in {owner}. A size is a whole number, zero or more.")
    return int(value)


def _range(between: Any) -> tuple[float, float]:
    try:
        low, high = (bound if type(bound) is int else float(bound) for bound in between)
        if math.isfinite(low) and math.isfinite(high) and low <= high:
            return low, high
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"between={between!r} must be two finite numbers, (low, high).")
