"""Values whose length depends on the data. They are never computed, but can be passed on to an assignment.

`y[mask] = f(x[mask])` has a static shape as a whole: it is `y[...] = np.where(mask, f(x), y)` if `f` is elementwise.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autofuse.errors import TraceError
from autofuse.frontend.array import Array
from autofuse.frontend.places import current_place
from autofuse.frontend.scalar import Traced, is_number
from autofuse.frontend.trees import leaves_of, map_leaves
from autofuse.ir.nodes import Nodes

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording

_ELEMENTWISE = {operator.pow, np.where, np.clip, np.round, np.around, np.nan_to_num, np.astype, np.ndarray.astype}


class Unsized(Traced):
    """Any use but the intended one is refused, at the line that made it."""

    def __init__(self, mask: Array, origin: str) -> None:
        self.recording, self.mask = mask.recording, mask.recording.fresh(mask.node, mask)
        self._origin, self._place = origin, current_place()

    def refusal(self) -> TraceError:
        return self.recording.refusal(
            f"{self._origin} gives a shape that depends on the values, so it can only be part of an elementwise "
            "assignment such as y[mask] = x[mask] * 2. Use np.where(mask, a, b), or x.sum(where=mask)",
            self._place,
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self.refusal()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else self.refusal()

    __array__ = __bool__ = __len__ = __iter__ = __getitem__ = __setitem__ = __float__ = __index__ = _refuse


class Positions(Unsized):
    """`np.nonzero(mask)`, which indexes as `mask` does."""


class Masked(Unsized, NDArrayOperatorsMixin):
    """`x[..., mask, ...]`. `values` has the mask's axes in place of the one that they become, before `inner` others."""

    def __init__(self, values: Array, mask: Array, inner: int) -> None:
        super().__init__(mask, "indexing with a boolean array")
        self.values, self.inner = values, inner

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return self._with(self.values.astype(*args, **kwargs))

    def clip(self, *args: Any, **kwargs: Any) -> Any:
        return np.clip(self, *args, **kwargs)

    def copy(self) -> Masked:
        return self._with(self.values.copy("K"))

    def spread(self, other: Any) -> Any:
        """What stands to `values` as `other` stands to the selection; None if it varies along the selected axis."""
        if isinstance(other, Masked):
            return other.values if other.inner == self.inner and _are_equal(other.mask, self.mask) else None
        if isinstance(other, Unsized):
            return None
        if is_number(other) or other.ndim <= self.inner:
            return other
        axis = other.ndim - self.inner - 1
        if other.shape[axis] != 1:
            return None
        return other.reshape(*other.shape[:axis], *[1] * self.mask.ndim, *other.shape[axis + 1 :])

    def _with(self, values: Array) -> Masked:
        result = Masked(values, self.mask, self.inner)
        result._place = self._place
        return result


def _are_equal(first: Array, second: Array) -> bool:
    """One expression, written twice, gives two nodes if sizes were found equal in between."""
    if first.node is second.node:
        return True
    resized = Nodes().rewrite([first.node, second.node], sizes=first.recording.sizes.solved)
    return resized[first.node] is resized[second.node]


def call_elementwise(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with a value of unknown length among its arguments."""
    first = next(leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Unsized))
    is_elementwise = not function.signature if isinstance(function, np.ufunc) else function in _ELEMENTWISE
    if not is_elementwise or not isinstance(first, Masked) or any(isinstance(arg, list | tuple) for arg in args):
        raise first.refusal()
    selections: dict[int, Masked] = {}

    def spread(leaf: Any) -> Any:
        if not isinstance(leaf, Unsized | np.ndarray):
            return leaf
        if (values := first.spread(leaf)) is None:
            raise first.refusal()
        if isinstance(leaf, Masked):
            selections[id(values)] = leaf
        return values

    args, kwargs = map_leaves(spread, (args, kwargs))
    result = recording.call(function, *args, **kwargs)
    return map_leaves(lambda part: selections[id(part)] if id(part) in selections else first._with(part), result)
