"""Which small tensors to compute ahead, once, because each element that they are broadcast to would repeat the work."""

from __future__ import annotations

from autofuse.ir.graph import Elementwise, Node, Reduce, View, nodes_of
from autofuse.ir.ops import OPS, RELABEL
from autofuse.ir.partition import updates_what_it_reads
from autofuse.ir.uses import variables_of
from autofuse.space.choices import Chooser
from autofuse.space.structure import MINOR, Structure, element_count, volume

LANES = 8  # elements that share a value which is constant along the fastest axis
# Instructions for each element of the kernel.
NOTICEABLE, COSTLY = 8, 32
# The instructions that take as long as one more kernel, on a CPU and on a GPU.
ANOTHER_KERNEL = {False: 10**5, True: 10**8}


def tables(structure: Structure, choose: Chooser) -> list[Node]:
    """The tensors to leave in memory for this kernel to read."""
    kernel, found = structure.kernel, _broadcast_formulas(structure)
    if not found or not structure.axes or updates_what_it_reads(kernel.writes):  # such a kernel cannot be cut
        return []
    fastest = structure.order[0]

    def cost(node: Elementwise) -> float:
        points = kernel.domain.uses[node]
        shared = min(volume([fastest]), LANES)
        return OPS[node.op].cost * sum(1 if fastest in variables_of(point) else 1 / shared for point in points)

    total = sum(cost(node) for node in nodes_of(found) if isinstance(node, Elementwise) and node.op in OPS)
    pays = total >= COSTLY and total * max(found.values()) >= ANOTHER_KERNEL[kernel.device.is_gpu]
    return list(found) if total >= NOTICEABLE and choose.flag("tabulate", pays) else []


def _broadcast_formulas(structure: Structure) -> dict[Node, int]:
    """Computed tensors that follow from no reduction, each with the elements that it is spread over."""
    nodes = nodes_of(structure.kernel.roots)
    largest = max(map(element_count, nodes))
    reduced: set[Node] = set()
    found: dict[Node, int] = {}
    for node in nodes:
        if isinstance(node, Reduce) or not reduced.isdisjoint(node.operands):
            reduced.add(node)
        elif isinstance(node, View) and element_count(node) * MINOR > largest:
            source = _behind_renamings(node)
            if source.operands and element_count(source) * MINOR <= element_count(node):
                found[source] = element_count(node)
    return found


def _behind_renamings(node: Node) -> Node:
    while isinstance(node, View) or (isinstance(node, Elementwise) and node.op == RELABEL):
        node = node.operands[0]
    return node
