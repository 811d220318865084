"""A kernel's iteration axes, spread from its results to every tensor that it computes or reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from autofuse.ir.axes import Axis, AxisGraph, extent_of
from autofuse.ir.buffers import Buffer, Stored, Write
from autofuse.ir.extents import product
from autofuse.ir.graph import Node, Reduce, View
from autofuse.ir.index import Index, Var, linearize
from autofuse.ir.nodes import MAX_INDEX_WEIGHT
from autofuse.ir.uses import Point, operand_uses, stages_of, variables_of

LETTERS = "ijklmpqruvw"
MAX_USES = 30  # a chain of stencils multiplies the points at which its first link is computed
Scope = tuple[frozenset[Var], frozenset[Var]]  # the kept and the reduced axes of an enclosing reduction


@dataclass(frozen=True)
class Reduction:
    """`points` are where the result is wanted, and `along` runs over what is folded."""

    components: tuple[Reduce, ...]
    points: tuple[Point, ...]
    along: Point

    @cached_property
    def kept(self) -> frozenset[Var]:
        return variables_of(part for point in self.points for part in point)

    @cached_property
    def reduced(self) -> frozenset[Var]:
        return variables_of(self.along)

    @property
    def is_whole(self) -> bool:
        """Whether the kept axes run over every element of the result, each once."""
        if len(self.points) > 1:
            return False
        digits = [[atom for atom, _ in part.sorted_terms if isinstance(atom, Var)] for part in self.points[0]]
        sizes = [[digit.extent for digit in group] for group in digits]
        return (
            sum(map(len, digits)) == len(self.kept)
            and tuple(map(product, sizes)) == self.components[0].shape
            and tuple(linearize(list(map(Index.of, d)), s) for d, s in zip(digits, sizes, strict=True))
            == self.points[0]
        )

    @property
    def name(self) -> str:
        return self.components[0].name


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    point: Point
    is_write: bool = False

    @cached_property
    def address(self) -> Index:
        return self.buffer.address(self.point)


class Domain:
    """Gives each result, and each axis that a reduction folds, variables from the axis graph.

    Any choice of distinct variables computes the right values. The axis graph's choice is the one under which
    tensors are read where they are already at hand.

    With `cutting`, a tensor that one kernel could only hold by computing it many times over is noted in `cuts`.
    """

    def __init__(self, writes: Sequence[Write], cutting: bool = False) -> None:
        stages = stages_of(write.node for write in writes)
        self.nodes = [node for stage in stages for node in stage]
        self._graph = AxisGraph(self.nodes)
        self._variables: dict[Axis, list[Var]] = defaultdict(list)
        self.axes: list[Var] = []
        self.homes = {write.buffer: self._home(write.node) for write in writes}
        self.reductions: dict[Hashable, Reduction] = {}  # consumers first
        self.uses: dict[Node, dict[Point, None]] = defaultdict(dict)
        self.cuts: list[Node] = []
        for write in writes:
            self.uses[write.node][self.homes[write.buffer]] = None
        self._spread(stages, cutting)

    @cached_property
    def accesses(self) -> list[Access]:
        """Writes first."""
        reads = (
            Access(node.buffer, point) for node in self.nodes if isinstance(node, Stored) for point in self.uses[node]
        )
        return [*(Access(buffer, point, is_write=True) for buffer, point in self.homes.items()), *reads]

    def _spread(self, stages: list[list[Node]], cutting: bool) -> None:
        scopes: dict[Node, set[Scope]] = defaultdict(set)
        for stage in reversed(stages):
            node = stage[0]
            points = tuple({point: None for component in stage for point in self.uses[component]})
            within = set().union(*(scopes.pop(component, ()) for component in stage))
            if cutting and self._is_repeated(node, points, within):
                self.cuts += stage
                points, within = (self._home(node),), set()
            along: Point = ()
            if isinstance(node, Reduce):
                along = self._along(node, points)
                reduction = self.reductions[node.fold] = Reduction(tuple(stage), points, along)  # type: ignore[arg-type]
                within = {(reduction.kept, reduction.reduced)}
            for point in points:
                for operand, operand_point in operand_uses(node, point, along):
                    self.uses[operand][operand_point] = None
                    scopes[operand] |= within

    def _is_repeated(self, node: Node, points: tuple[Point, ...], within: set[Scope]) -> bool:
        if not node.operands:
            return False
        if any(sum(part.weight for part in point) > MAX_INDEX_WEIGHT for point in points):
            return True
        if not isinstance(node, Reduce):
            is_near_memory = all(not operand.operands for operand in node.operands)
            return len(points) > MAX_USES and not is_near_memory and not isinstance(node, View)
        if len(points) > 1 or not all(isinstance(atom, Var) for part in points[0] for atom in part.terms):
            return True
        # Inside another reduction, this one would be redone for each value of an axis that it has no use for.
        own = variables_of(points[0])
        spanned = own | variables_of(self._along(node, points))
        return any(own & reduced and not kept <= spanned for kept, reduced in within)

    def _home(self, node: Node) -> Point:
        return self._assign(node, range(len(node.shape)), set())

    def _along(self, node: Reduce, points: Iterable[Point]) -> Point:
        return self._assign(node.operands[0], node.axes, set(variables_of(part for point in points for part in point)))

    def _assign(self, node: Node, axes: Iterable[int], taken: set[Var]) -> Point:
        point = []
        for axis in axes:
            digits = [self._variable(factor, taken) for factor in self._graph.finest((node, axis))]
            point.append(linearize(list(map(Index.of, digits)), [digit.extent for digit in digits]))
        return tuple(point)

    def _variable(self, axis: Axis, taken: set[Var]) -> Var:
        variable = next((known for known in self._variables[axis] if known not in taken), None)
        if variable is None:
            lap, letter = divmod(len(self.axes), len(LETTERS))
            variable = Var(LETTERS[letter] * (lap + 1), extent_of(axis))
            self._variables[axis].append(variable)
            self.axes.append(variable)
        taken.add(variable)
        return variable
