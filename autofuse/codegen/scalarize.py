"""From a scheduled graph to scalar values and stages, all in terms of the kernel's loops.

A walk from consumers to producers finds each point at which a tensor is used. A walk back computes it there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, cast

from autofuse.codegen import folds
from autofuse.codegen.frame import Frame, position_in
from autofuse.codegen.halos import Placed, share_tiles
from autofuse.codegen.loops import (
    Argument,
    CheckedIndex,
    Convert,
    Holds,
    IndexValue,
    Number,
    Read,
    Value,
    converted,
    do,
)
from autofuse.codegen.numerics import Numerics
from autofuse.codegen.spelling import INT32_MAX
from autofuse.codegen.stages import Stage, Tile
from autofuse.codegen.staging import StagedStore, staged_reads
from autofuse.codegen.transfers import FetchAhead, Store, hold
from autofuse.ir.buffers import Buffer, Stored
from autofuse.ir.conditions import NEVER, Mask, inside, mask_of
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, greatest
from autofuse.ir.graph import Constant, Elementwise, Gather, Node, Parameter, Position, Reduce, Select, Shape, postorder
from autofuse.ir.index import ZERO, Index, Lookup, Var
from autofuse.ir.nodes import at
from autofuse.ir.ops import CAST, RELABEL
from autofuse.ir.uses import Point, Use, operand_uses, stages_of, variables_of


class _Wanted(NamedTuple):
    """A tensor at a point: as its consumers get it or, with `is_source`, as its tile computes it."""

    node: Node
    point: Point
    is_source: bool = False


def scalarize(frame: Frame, numerics: Numerics) -> list[Stage]:
    """The stages that write the kernel's results. They lead to all the others."""
    return _Scalarizer(frame, numerics).stores()


class _Scalarizer:
    def __init__(self, frame: Frame, numerics: Numerics) -> None:
        self.frame, self.numerics, self.kernel = frame, numerics, frame.kernel
        self.operands: dict[_Wanted, list[_Wanted]] = {}
        self.in_axes: dict[Point, Point] = {}
        self.placed: dict[Use, Placed] = {}
        self.staged: dict[Node, dict[Index, Read]] = {}
        self.values: dict[_Wanted, Value] = {}
        self.tiles: dict[_Wanted, Read] = {}
        self.states: dict[Hashable, folds.State] = {}
        self.lookups: dict[Lookup, Index] = {}
        self.prefetches: list[Stage] = []

    def stores(self) -> list[Stage]:
        kernel = self.kernel
        results = [_Wanted(write.node, self._in_loops(kernel.domain.homes[write.buffer])) for write in kernel.writes]
        partials = [
            _Wanted(part.reduction.components[0], self._in_loops(part.reduction.points[0]))
            for part in kernel.partials.values()
        ]
        self._find_uses(results + partials)
        for wanted in postorder(results + partials, self._prerequisites):
            self.values[wanted] = self._value(wanted)
        stages = []
        for write, wanted in zip(kernel.writes, results, strict=True):
            home = kernel.domain.homes[write.buffer]
            address = kernel.nest.at(write.buffer.address(home))
            stages.append(self._store(write.buffer, address, self.values[wanted], variables_of(home)))
        for (fold, part), wanted in zip(kernel.partials.items(), partials, strict=True):
            for buffer, value in zip(part.buffers, self.states[fold, wanted.point], strict=True):
                address = kernel.nest.at(buffer.address((ZERO, *part.reduction.points[0])))
                address += position_in(part.loops) * buffer.strides[0]
                stages.append(self._store(buffer, address, value, part.reduction.kept, part.loops))
        return [*stages, *self.prefetches]

    def _in_loops(self, point: Point) -> Point:
        in_loops = tuple(map(self.kernel.nest.at, point))
        self.in_axes.setdefault(in_loops, point)
        return in_loops

    def _at(self, expression: Callable[[Point], Index], point: Point) -> Index:
        """Goes by way of the axes where it can, so that an index is simplified as a whole."""
        return self.kernel.nest.at(expression(self.in_axes[point])) if point in self.in_axes else expression(point)

    def _is_tiled(self, node: Node) -> bool:
        if isinstance(node, Stored):
            return self.frame.is_gpu or node.name in self.kernel.positions
        is_asked = node.name in self.kernel.positions or node.name in self.kernel.shared
        return is_asked and not isinstance(node, Reduce)

    def _find_uses(self, roots: Sequence[_Wanted]) -> None:
        points: dict[Node, dict[Point, None]] = defaultdict(dict)
        for root in roots:
            points[root.node][root.point] = None
        nodes = [node for stage in stages_of(root.node for root in roots) for node in stage]
        after_reduction: set[Node] = set()
        for node in nodes:
            if isinstance(node, Reduce) or not after_reduction.isdisjoint(node.operands):
                after_reduction.add(node)
        for node in reversed(nodes):
            wanted = [_Wanted(node, point) for point in points[node]]
            if self._is_tiled(node):
                # A halo over a reduction would repeat it.
                wanted = self._tile(node, list(points[node]), may_widen=node not in after_reduction)
            for item in wanted:
                self.operands[item] = self._operands(node, item.point)
                for operand in self.operands[item]:
                    points[operand.node][operand.point] = None

    def _operands(self, node: Node, point: Point) -> list[_Wanted]:
        """Follows index maps in terms of the axes if it can. The loops overshoot them, so less can be proved there."""
        along = self.kernel.domain.reductions[node.fold].along if isinstance(node, Reduce) else ()
        if point in self.in_axes and not isinstance(node, Gather):
            uses = operand_uses(node, self.in_axes[point], along)
            return [_Wanted(operand, self._in_loops(where)) for operand, where in uses]
        return [_Wanted(*use) for use in operand_uses(node, point, self._in_loops(along))]

    def _tile(self, node: Node, points: list[Point], may_widen: bool) -> list[_Wanted]:
        own = self._own_loops(node, variables_of(part for point in points for part in point))
        for point, placed in share_tiles(self.frame, points, own if may_widen else ()).items():
            self.placed[node, point] = placed
            self.operands[_Wanted(node, point)] = [_Wanted(node, placed.point, is_source=True)]
        sources = list(dict.fromkeys(self.operands[_Wanted(node, point)][0] for point in points))
        if isinstance(node, Stored) and node.name in self.kernel.shared:
            addresses = [self._at(node.buffer.address, source.point) for source in sources]
            self.staged[node] = staged_reads(self.frame, self.frame.array_of(node.buffer), addresses)
        return sources

    def _own_loops(self, node: Node, loops: Iterable[Var]) -> list[Var]:
        is_staged = isinstance(node, Stored) and node.name in self.kernel.shared
        return self.frame.vectors(loops) if is_staged else self.frame.inside(node.name, loops)

    def _prerequisites(self, wanted: _Wanted) -> list[_Wanted]:
        lookups = (atom for part in wanted.point for atom in part.atoms() if isinstance(atom, Lookup))
        return [*(_Wanted(*cast(Use, lookup.source)) for lookup in lookups), *self.operands[wanted]]

    def _value(self, wanted: _Wanted) -> Value:
        node, operands = wanted.node, [self.values[operand] for operand in self.operands[wanted]]
        if not wanted.is_source and self._is_tiled(node):
            return self._from_tile(wanted)
        point = self._looked_up(wanted.point)
        match node:
            case Stored():
                return self._load(node, point)
            case Constant():
                return Number(node.dtype.compute, node.value)
            case Parameter():
                return Argument(node.dtype, node.name)
            case Position():
                return IndexValue(DType.INT64, self._at(partial(at, node.index, node.shape), point))
            case Select():
                mask = mask_of([self._at(partial(at, node.condition, node.shape), point)])
                return operands[bool(mask)] if mask in ((), (NEVER,)) else do("where", Holds(mask), *operands)
            case Reduce():
                if (key := (node.fold, wanted.point)) not in self.states:
                    self.states[key] = folds.reduce(
                        self.frame, self.kernel.domain.reductions[node.fold], tuple(operands)
                    )
                return self.states[key][node.component]
            case Elementwise() if node.op == CAST:
                return Convert(node.dtype, operands[0])
            case Elementwise() if node.op != RELABEL:
                return self.numerics.apply(node, operands)
        return operands[0]  # a view, gather or relabel only chooses where its operand is read

    def _load(self, node: Stored, point: Point) -> Value:
        element = Read(
            self.frame.array_of(node.buffer), self._at(node.buffer.address, point), _in_bounds(point, node.shape)
        )
        ahead = self.kernel.prefetched.get(node.name)
        if ahead and ahead[0] in element.index.variables and not element.index.has_lookups:
            self.prefetches.append(FetchAhead(self.frame, element, *ahead))
        if node in self.staged:
            return self.staged[node][element.index]
        return Number(node.dtype.compute, 0) if NEVER in element.mask else element

    def _from_tile(self, wanted: _Wanted) -> Value:
        node, [source] = wanted.node, self.operands[wanted]
        value, shifts = self.values[source], self.placed[node, wanted.point].shifts
        if isinstance(value, Number):
            return value
        if source not in self.tiles:
            slots, name = self._own_loops(node, value.variables), f"{node.name}_held"
            if isinstance(node, Stored) and isinstance(value, Read) and self.frame.is_gpu:
                self.tiles[source] = hold(self.frame, name, value, slots)
            else:
                in_shared = node.name in self.kernel.shared
                mask = () if self.frame.is_gpu else self._guards_within(value.variables)  # a GPU's lanes are free
                self.tiles[source] = Tile(self.frame, name, value, slots, in_shared=in_shared, mask=mask).result
        tile = self.tiles[source]
        return Read(tile.array, tile.index.substitute(shifts))

    def _guards_within(self, loops: frozenset[Var]) -> Mask:
        """The guards that mention no other loops. Nothing is kept of an iteration that fails one."""
        return tuple(guard for guard in self._guards if guard.variables <= loops)

    @cached_property
    def _guards(self) -> Mask:
        return self.kernel.nest.mask(frozenset(self.kernel.domain.axes))

    def _looked_up(self, point: Point) -> Point:
        """`point` with each data-dependent index tied to the value that supplies it."""
        lookups = [atom for part in point for atom in part.atoms() if isinstance(atom, Lookup)]
        for lookup in lookups:
            if lookup not in self.lookups:
                extent = lookup.bounds[1] + 1
                checked = self._checked_index(cast(Use, lookup.source), extent)
                self.lookups[lookup] = Index.of(Lookup(lookup.text, checked, extent, checked.variables))
        return tuple(part.substitute(self.lookups) for part in point) if lookups else point

    def _checked_index(self, use: Use, extent: Extent) -> Value:
        value = self.values[_Wanted(*use)]
        if value.dtype is DType.UINT64:
            value = do("minimum", value, DType.INT64.limits[1])
        point = self._looked_up(use[1])
        is_real = mask_of([*_in_bounds(point, use[0].shape), *self._guards_within(variables_of(point))])
        checked = CheckedIndex(converted(value, DType.INT64), extent, is_real)
        narrow = converted(checked, DType.INT32 if greatest(extent) <= INT32_MAX else DType.INT64)
        return Tile(self.frame, "index", narrow, self.frame.vectors(narrow.variables)).result

    def _store(
        self, buffer: Buffer, address: Index, value: Value, axes: frozenset[Var], parts: Sequence[Var] = ()
    ) -> Stage:
        """Of all the iterations and threads that have an element, the first one writes it."""
        frame, nest = self.frame, self.kernel.nest
        tied = nest.entangled(axes)
        loops = [*nest.loops_of(tied), *parts]
        others = [Index.of(loop) for loop in nest.loops if nest.modes[loop].is_parallel and loop not in loops]
        others += [nest.at(Index.of(axis)) for axis in self.kernel.domain.axes if axis in tied - axes]
        mask = mask_of([*nest.mask(tied), *(-other for other in others)])
        kind = StagedStore if buffer.name in self.kernel.shared else Store
        return kind(frame, frame.array_of(buffer), address, value, mask, frame.serial(loops))


def _in_bounds(point: Point, shape: Shape) -> Mask:
    return mask_of(condition for part, extent in zip(point, shape, strict=True) for condition in inside(part, extent))
