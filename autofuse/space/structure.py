"""What the rules may know of a kernel: which axes are reduced, which is fastest in each operand, what is reused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from autofuse.ir.buffers import Buffer
from autofuse.ir.domain import Access, Reduction
from autofuse.ir.extents import LARGEST, greatest, product
from autofuse.ir.graph import Elementwise, Node, Reduce, nodes_of
from autofuse.ir.index import Var
from autofuse.ir.kernel import Kernel
from autofuse.ir.ops import CAST, RELABEL
from autofuse.ir.uses import variables_of

MINOR = 16  # an operand this many times smaller than the largest does not decide the loops
SHORT = 64  # an inner axis that one thread may run through alone


def volume(axes: Iterable[Var]) -> int:
    return greatest(product(axis.extent for axis in axes))


def element_count(node: Node) -> int:
    return greatest(product(node.shape))


class Structure:
    """Blocks divide the `outer` axes among themselves, and one block covers all of the others for its share.

    A reduction that keeps every outer axis is `local` to a block; any other one needs all blocks.
    """

    def __init__(self, kernel: Kernel, all_local: bool = False) -> None:
        self.kernel, self.reductions, self.all_local = kernel, kernel.reductions, all_local
        self.axes = frozenset(kernel.domain.axes)
        self.reads = [access for access in kernel.accesses if not access.is_write]

    @staticmethod
    def traffic(access: Access) -> int:
        return volume(variables_of(access.point)) * access.buffer.dtype.itemsize

    @cached_property
    def major(self) -> list[Access]:
        """The accesses that move most of the bytes, largest first."""
        accesses = sorted(self.kernel.accesses, key=self.traffic, reverse=True)
        return [access for access in accesses if self.traffic(access) * MINOR > self.traffic(accesses[0])]

    def is_large(self, access: Access) -> bool:
        return self.traffic(access) * 3 > self.traffic(self.major[0])

    @cached_property
    def itemsize(self) -> int:
        """Of the widest elements among the large accesses."""
        return max(access.buffer.dtype.itemsize for access in self.major if self.is_large(access))

    @cached_property
    def moved_bytes(self) -> int:
        return sum({(a.buffer, a.is_write): min(a.buffer.nbytes, self.traffic(a)) for a in self.major}.values())

    @cached_property
    def order(self) -> list[Var]:
        """The axes from fastest to slowest in memory. Large results decide, because scattered writes cost the most."""
        deciding = sorted(
            self.kernel.accesses, key=lambda access: -self.traffic(access) * (2 if access.is_write else 1)
        )

        def step(axis: Var) -> tuple[int, int]:
            strides = enumerate(access.address.stride(axis) for access in deciding)
            return next(((abs(greatest(stride)), rank) for rank, stride in strides if stride), (LARGEST, 0))

        return sorted(self.kernel.domain.axes, key=lambda axis: (step(axis), -self.kernel.domain.axes.index(axis)))

    @cached_property
    def outer(self) -> frozenset[Var]:
        def merit(kept: frozenset[Var]) -> tuple[int, int, int, bool]:
            local = [reduction for reduction in self.reductions if kept <= reduction.kept]
            others = [reduction for reduction in self.reductions if reduction not in local]
            serial = volume(self.axes - kept)
            return (
                serial < volume(self.axes) or all(reduction.kept == kept for reduction in self.reductions),
                -sum(self.work(reduction) for reduction in others if reduction in self.reused),
                sum(map(self.work, local)),
                bool(self.order) and self.order[0] not in kept,
            )

        if self.all_local:
            return self.axes.intersection(*(reduction.kept for reduction in self.reductions))
        return max(dict.fromkeys(reduction.kept for reduction in self.reductions), key=merit, default=self.axes)

    @cached_property
    def local(self) -> list[Reduction]:
        return [reduction for reduction in self.reductions if self.outer <= reduction.kept]

    @cached_property
    def crossing(self) -> list[Reduction]:
        return [reduction for reduction in self.reductions if reduction not in self.local]

    @cached_property
    def walked(self) -> frozenset[Var]:
        """The outer axes along which a block keeps partial results."""
        return self.outer & self.crossing[0].reduced if self.crossing else frozenset()

    @cached_property
    def keeps_columns(self) -> bool:
        """Whether the partial results are so many that a block should go through many rows to write fewer."""
        return any(volume(reduction.kept - self.outer) * 8 > volume(self.spread) for reduction in self.crossing)

    def role(self, axes: frozenset[Var]) -> tuple[bool, ...]:
        """Loops may be merged only if their axes have the same role."""
        return tuple(axes <= group for group in [self.outer, *(reduction.reduced for reduction in self.reductions)])

    @cached_property
    def spread(self) -> frozenset[Var]:
        """The inner axes that the threads of a block divide: those of the largest local reduction."""
        return max(self.local, key=lambda r: (self.work(r), volume(r.reduced))).reduced if self.local else frozenset()

    @staticmethod
    def work(reduction: Reduction) -> int:
        return volume(reduction.kept | reduction.reduced)

    @cached_property
    def handovers(self) -> dict[Reduction, list[Node]]:
        """For each reduction, the last tensors that follow from it before they are spread over something larger."""
        sources: dict[Node, frozenset[Reduction]] = {}
        found: dict[Reduction, dict[Node, None]] = {reduction: {} for reduction in self.reductions}
        for node in nodes_of(self.kernel.roots):
            sources[node] = frozenset()
            for operand in node.operands:
                if element_count(node) <= element_count(operand):
                    sources[node] |= sources[operand]
                else:
                    for reduction in sources[operand]:
                        found[reduction][operand] = None
            if isinstance(node, Reduce):
                sources[node] = frozenset([self.kernel.domain.reductions[node.fold]])
        return {reduction: list(nodes) for reduction, nodes in found.items()}

    @cached_property
    def reused(self) -> list[Reduction]:
        """The reductions whose result a second pass, or another reduction, waits for."""
        operands = nodes_of(operand for reduction in self.reductions for operand in reduction.components[0].operands)
        nested = {node.fold for node in operands if isinstance(node, Reduce)}
        return [r for r in self.reductions if self.handovers[r] or r.components[0].fold in nested]

    @cached_property
    def worth_keeping(self) -> list[str]:
        """Computed tensors that are wanted at several points, or both by a reduction and after it."""
        nodes = nodes_of(self.kernel.roots)
        consumers: dict[Node, set[Node]] = {node: set() for node in nodes}
        for node in nodes:
            for operand in node.operands:
                consumers[operand].add(node)
        uses, largest = self.kernel.domain.uses, max(map(element_count, nodes))
        return [
            node.name
            for node in nodes
            if isinstance(node, Elementwise)
            and node.op not in (CAST, RELABEL)
            and element_count(node) * MINOR > largest
            if len(consumers[node]) > 1
            if any(isinstance(consumer, Reduce) for consumer in consumers[node])
            or len(uses[node]) > max(len(uses[consumer]) for consumer in consumers[node])
        ]

    def reuse_along(self, axes: frozenset[Var]) -> int:
        """The bytes an element saves by sharing a thread with its neighbours along `axes`."""
        saved, shifts = 0, defaultdict[Buffer, set[int]](set)
        for access in self.reads:
            moving = [part for part in access.point if part.variables & axes]
            if not moving and access.address.variables:
                saved += access.buffer.dtype.itemsize
            shifts[access.buffer] |= {part.constant for part in moving if all(part.stride(axis) == 1 for axis in axes)}
        return saved + sum(max(len(offsets) - 1, 0) * buffer.dtype.itemsize for buffer, offsets in shifts.items())
