"""Where to cut a very long computation. A native compiler's time grows faster than the kernel that it is given."""

from __future__ import annotations

from itertools import accumulate

from autofuse.ir.graph import Elementwise, Node, Reduce, View, nodes_of
from autofuse.ir.kernel import Kernel
from autofuse.ir.ops import RELABEL
from autofuse.space.structure import element_count

LONGEST = 240  # operations. Memory no longer bounds such a kernel, so a cut costs little.
REDUCTION = 12  # operations that one is worth


def segment_ends(kernel: Kernel) -> list[Node]:
    """The tensors to leave in memory. Each segment ends, in its second half, where the fewest elements are alive."""
    nodes = nodes_of(kernel.roots)
    done = list(accumulate(map(_cost, nodes)))
    if done[-1] <= LONGEST * 1.25:
        return []
    last_use = {_behind_views(operand): place for place, node in enumerate(nodes) for operand in node.operands}
    spans = {node: (place, last_use[node]) for place, node in enumerate(nodes) if node.operands and node in last_use}
    changes = [0] * len(nodes)
    for node, (born, dies) in spans.items():
        changes[born] += element_count(node)
        changes[dies] -= element_count(node)
    alive = list(accumulate(changes))
    ends: dict[Node, None] = {}
    start = 0
    while done[-1] - start > LONGEST:
        places = (place for place, cost in enumerate(done) if start + LONGEST // 2 < cost <= start + LONGEST)
        end = min(places, key=lambda place: (alive[place], -place))
        ends |= {node: None for node, (born, dies) in spans.items() if born <= end < dies}
        start = done[end]
    return list(ends)


def _cost(node: Node) -> int:
    return REDUCTION if isinstance(node, Reduce) else isinstance(node, Elementwise) and node.op != RELABEL


def _behind_views(node: Node) -> Node:
    while isinstance(node, View):
        node = node.operands[0]
    return node
