"""Indexing by integer arrays: a gather to read, and a search to write."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from autofuse.errors import LimitError
from autofuse.frontend.array import Array
from autofuse.frontend.functions.keys import Selection
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, product
from autofuse.ir.graph import Node, Position
from autofuse.ir.index import identity

MAX_SEARCH = 2**32  # comparisons in one assignment through integer arrays
_MAX_SEARCH_OF_KNOWN = 2**16  # beyond this, indices that are known while tracing are inverted then


class Lookups:
    """The integer arrays of a key, broadcast to their common shape."""

    def __init__(self, selection: Selection) -> None:
        view, self._arrays, self._place = selection.view, selection.lookups, selection.place
        self._recording, self._builder = view.recording, view.recording.builder
        try:
            self._common = self._builder.broadcast_shapes(*(index.extents for index in self._arrays.values()))
        except ValueError as error:
            raise IndexError(f"shape mismatch in the indexing arrays: {error}") from None
        self._indices = {axis: self._builder.broadcast(a.node, self._common) for axis, a in self._arrays.items()}
        self.others = [axis for axis in range(view.ndim) if axis not in self._arrays]
        rest = [view.extents[axis] for axis in self.others]
        self.shape = (*rest[: self._place], *self._common, *rest[self._place :])
        self.result_axes = range(self._place, self._place + len(self._common))
        # An index such as np.arange(n) merely follows an axis of the common shape, and needs no look-up.
        self._followed: dict[int, int] = {}
        for axis, index in self._indices.items():
            if isinstance(index, Position) and index.index in (own := identity(index.shape)):
                common_axis = own.index(index.index)
                if common_axis not in self._followed.values() and self._is_whole(view, axis, common_axis):
                    self._followed[axis] = common_axis

    def result_axis(self, other: int) -> int:
        number = self.others.index(other)
        return number if number < self._place else number + len(self._common)

    def gather(self, source: Node) -> Node:
        inner = [1] * (len(self.others) - self._place)
        index: dict[int, Node | int] = {other: self.result_axis(other) for other in self.others}
        for axis, node in self._indices.items():
            is_followed = axis in self._followed
            index[axis] = self._place + self._followed[axis] if is_followed else self._reshaped(node, inner)
        return self._builder.gather(source, [index[axis] for axis in sorted(index)], self.shape)

    def scatter(self, target: Node, value: Node) -> Node:
        """The graph cannot write to computed places. So each place looks for the last index that names it."""
        builder = self._builder
        value = builder.broadcast(value, self.shape)
        if value.is_empty:
            return target
        followed = [self._followed[axis] for axis in sorted(self._followed)]
        searched = [axis for axis in range(len(self._common)) if axis not in followed]
        # Indices and values become (an axis for each indexed axis, one for all the candidates, the other axes).
        count = product(self._common[axis] for axis in searched)
        places = [target.shape[axis] for axis in self._indices]
        candidates = [target.shape[axis] if axis in self._followed else 1 for axis in self._indices] + [count]
        order = [*followed, *searched]
        rest = [target.shape[axis] for axis in self.others]
        value = builder.permute(
            value, [self._place + axis for axis in order] + list(map(self.result_axis, self.others))
        )
        value = builder.reshape(value, candidates + rest)
        winner = self._reshaped(self._winner(places, candidates, order), [1] * len(rest))
        if count == 1:
            value = builder.reshape(value, candidates[:-1] + rest)
        else:
            shape = places + rest
            value = builder.gather(value, [*range(len(places)), winner, *range(len(places), len(shape))], shape)
        is_hit = builder.apply("greater_equal", winner, builder.constant(0, DType.INT64))
        front = [*self._indices, *self.others]
        result = builder.apply("where", is_hit, value, builder.permute(target, front))
        return builder.permute(result, [front.index(axis) for axis in range(len(front))])

    def _winner(self, places: list[Extent], candidates: list[Extent], order: list[int]) -> Node:
        """For each place, the number of the last candidate that names it, or -1."""
        builder, sizes, count = self._builder, self._recording.sizes, candidates[-1]
        work = math.prod(map(sizes.value, places)) * sizes.value(count)
        if (
            work > _MAX_SEARCH_OF_KNOWN
            and not self._followed
            and all(map(self._recording.is_known, self._arrays.values()))
        ):
            return self._known_winner(places)
        if count != 1 and sizes.less(MAX_SEARCH, product([*places, count])):
            raise LimitError(
                f"an assignment through integer arrays compares every index with every place, {work:,} times here, "
                f"and the limit is {MAX_SEARCH:,}. Do it outside the function"
            )
        is_hit = builder.constant(True, DType.BOOL)
        for number, (axis, index) in enumerate(self._indices.items()):
            if axis not in self._followed:
                every = builder.iota(places[number])
                named = builder.gather(every, [index], self._common)  # wraps negative indices and checks the range
                named = builder.reshape(builder.permute(named, order), candidates)
                is_named = builder.apply("equal", named, self._reshaped(every, [1] * (len(places) - number)))
                is_hit = builder.apply("logical_and", is_hit, is_named)
        numbers = builder.apply("where", is_hit, builder.iota(count), builder.constant(-1, DType.INT64))
        numbers = builder.broadcast(numbers, [*places, count])
        return builder.reshape(numbers, places) if count == 1 else builder.reduce("max", numbers, [len(places)])

    def _known_winner(self, places: list[Extent]) -> Node:
        recording = self._recording
        key = np.broadcast_arrays(*(recording.known_value(index, "an index") for index in self._arrays.values()))
        winner = np.full([recording.sizes.fix(extent) for extent in places], -1)
        winner[key] = np.arange(key[0].size).reshape(key[0].shape)
        return self._builder.broadcast(recording.constant(winner).node, places)

    def _is_whole(self, view: Array, axis: int, common_axis: int) -> bool:
        return self._recording.sizes.equal(view.extents[axis], self._common[common_axis])

    def _reshaped(self, node: Node, trailing: Sequence[Extent]) -> Node:
        return self._builder.reshape(node, [*node.shape, *trailing])
