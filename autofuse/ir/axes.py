"""The axis graph: which axes of which tensors are the same axis, and which are products of others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from autofuse.ir.buffers import Stored
from autofuse.ir.extents import Extent, divides, exact_div, product
from autofuse.ir.graph import Elementwise, Gather, Node, Reduce, Select, View
from autofuse.ir.index import Division, Index, Quotient, Var, axis_variables, linearize

Axis = tuple[Node, int]


class AxisGraph:
    """Union-find classes of axes that have the same extent and are read at the same index.

    A broadcast is a stride of 0 in a view, so it joins nothing, and a class never holds two axes of one tensor: in
    `x + x.T` the first use wins and the second goes through its index map. A reshape records that one class is the
    product of others. Where two reshapes disagree, the second also goes through its index map.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._tensors: dict[Axis, set[Node]] = {}
        self._factors: dict[Axis, list[Axis]] = {}
        self._slices: dict[object, Axis] = {}
        products: list[tuple[Axis, list[Axis]]] = []
        for node in nodes:
            match node:
                case Elementwise() | Select():
                    self._join_all(node, node.operands)
                case Reduce():
                    source = node.operands[0]
                    self._join_all(source, node.operands[1:])
                    kept = (axis for axis in range(len(source.shape)) if axis not in node.axes)
                    for own, axis in enumerate(kept):
                        self._join((node, own), (source, axis))
                case View() | Gather():
                    self._join_all(node, node.operands[1:])
                    products += self._join_through(node)
        for whole, parts in products:
            self._factor(whole, parts)
        self._join_alike(node for node in nodes if isinstance(node, Stored) and node.buffer.role == "scratch")

    def find(self, axis: Axis) -> Axis:
        while (parent := self._parents.get(axis)) is not None:
            axis = parent
        return axis

    def finest(self, axis: Axis) -> list[Axis]:
        """The classes that no reshape divides further and whose product is `axis`, outermost first."""
        root = self.find(axis)
        if root in self._factors:
            return [leaf for part in self._factors[root] for leaf in self.finest(part)]
        return [] if extent_of(root) == 1 else [root]

    def _join(self, first: Axis, second: Axis) -> None:
        first, second = self.find(first), self.find(second)
        larger, smaller = (self._tensors.setdefault(root, {root[0]}) for root in (first, second))
        if len(larger) < len(smaller):
            first, second, larger, smaller = second, first, smaller, larger
        if extent_of(first) == extent_of(second) and larger.isdisjoint(smaller):
            self._parents[second] = first
            larger |= self._tensors.pop(second)
            if second in self._factors:
                self._factor(first, self._factors.pop(second))

    def _join_all(self, node: Node, others: Iterable[Node]) -> None:
        for other in others:
            for axis in range(len(node.shape)):
                self._join((node, axis), (other, axis))

    def _join_through(self, view: View | Gather) -> list[tuple[Axis, list[Axis]]]:
        """Joins the axes that the map leaves alone, and returns those that it splits or merges.

        Each axis of the view is first divided into the digits that the map takes of it. They belong to no real tensor.
        """
        source, variables = view.operands[0], axis_variables(view.shape)
        parts = {axis: part for axis, part in enumerate(view.index) if part is not None}
        homes: dict[Var, Axis] = {}
        digits = {variable: _digits(variable, parts.values()) for variable in variables}
        for own, group in enumerate(digits.values()):
            holder = Node(view.dtype, tuple(digit.extent for digit in group), ())
            homes |= {digit: (holder, n) if len(group) > 1 else (view, own) for n, digit in enumerate(group)}
        values = {variable: _number(group) for variable, group in digits.items()}
        products: list[tuple[Axis, list[Axis]]] = []
        for axis, part in parts.items():
            part = part.substitute(values)
            group = [atom for atom, _ in part.sorted_terms if isinstance(atom, Var)]
            if product(digit.extent for digit in group) == source.shape[axis] and part == _number(group):
                products.append(((source, axis), [homes[digit] for digit in group]))
            elif len(group) == 1 and part.stride(group[0]) is not None:  # permissive: equal slices may share a loop
                likeness = self.find((source, axis)), group[0].extent, part.stride(group[0]), part.offset
                self._join(self._slices.setdefault(likeness, homes[group[0]]), homes[group[0]])
        used = {factor for _, factors in products for factor in factors}
        for own, group in enumerate(digits.values()):
            if len(group) > 1 and used.issuperset(factors := [homes[digit] for digit in group]):
                products.append(((view, own), factors))
        for whole, factors in products:
            if len(factors) == 1:
                self._join(whole, factors[0])
        return [(whole, factors) for whole, factors in products if len(factors) > 1]

    def _factor(self, whole: Axis, parts: list[Axis]) -> None:
        known = self._factors.setdefault(self.find(whole), parts)
        if known is not parts and list(map(extent_of, known)) == list(map(extent_of, parts)):
            for pair in zip(known, parts, strict=True):
                self._join(*pair)

    def _join_alike(self, leaves: Iterable[Stored]) -> None:
        """Permissive: unrelated intermediates of one layout may share loops, which saves a launch."""
        alike: dict[object, list[Node]] = {}
        for leaf in leaves:
            alike.setdefault((leaf.shape, leaf.buffer.strides), []).append(leaf)
        for group in alike.values():
            for first, second in pairwise(group):
                self._join_all(first, [second])


def extent_of(axis: Axis) -> Extent:
    return axis[0].shape[axis[1]]


def _digits(variable: Var, parts: Iterable[Index]) -> list[Var]:
    """The digits into which `parts` divide `variable`, most significant first; or else the variable itself."""
    places: set[Extent] = {1, variable.extent}
    for atom in (atom for part in parts for atom in part.atoms() if isinstance(atom, Division)):
        inner = atom.dividend.atom
        if inner == variable:
            places.add(atom.divisor)
        elif isinstance(inner, Quotient) and inner.dividend.atom == variable:
            places.add(product([inner.divisor, atom.divisor]))
    # Of two places, one divides the other.
    ordered = sorted(places, key=lambda place: sum(divides(place, other) for other in places))
    extents = [exact_div(higher, lower) for higher, lower in pairwise(ordered)]
    if len(extents) < 2 or None in extents or ordered[0] != variable.extent:
        return [variable]
    return [Var(f"{variable}_{number}", extent) for number, extent in enumerate(extents)]


def _number(digits: Sequence[Var]) -> Index:
    return linearize(list(map(Index.of, digits)), [digit.extent for digit in digits])
