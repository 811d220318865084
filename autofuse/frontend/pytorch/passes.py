"""Splits a region that must pass over its tensors twice, if the second pass can then read fewer of them.

Within a region nothing is rounded, so a second pass starts again from the inputs. A region of its own may start from a
16-bit result of the first pass instead, as eager PyTorch does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from torch import fx

from autofuse.frontend.pytorch.lowering import LOWERINGS, REDUCTION
from autofuse.frontend.pytorch.partition import Cluster
from autofuse.frontend.pytorch.support import is_view, sources_of
from autofuse.frontend.pytorch.tensors import byte_count, element_count, is_tensor
from autofuse.ir.graph import postorder

FEWEST_ELEMENTS = 2**22  # fewer stay on the chip between the passes
SHORTEST_REDUCTION = 2048
MOST_RESULTS = 4096  # with more, each block of threads reduces a part of its own and keeps it


def split_passes(cluster: Cluster) -> list[Cluster]:
    waiting: set[fx.Node] = set()  # the reductions over a whole pass, and what follows from them
    late: set[fx.Node] = set()
    for node in (node for node in cluster.body if not is_view(node)):
        sources = sources_of(node)
        if not late.isdisjoint(sources) or (not waiting.isdisjoint(sources) and element_count(node) > MOST_RESULTS):
            late.add(node)
        elif not waiting.isdisjoint(sources) or _takes_a_pass(node):
            waiting.add(node)
    last = [node for node in cluster.outputs if node in late]
    first = [node for node in cluster.outputs if node not in late]
    inside = set(cluster.body).difference(waiting)
    from_inputs, from_results = _body(last, inside), _body(last, inside.difference(first))
    if _bytes_read(from_results) >= 0.9 * _bytes_read(from_inputs):
        return [cluster]
    first += [node for node in _read_by(from_results) if node in waiting and node not in first]
    return [Cluster(_body(first, set(cluster.body)), first), Cluster(from_results, last)]


def _takes_a_pass(node: fx.Node) -> bool:
    if LOWERINGS[node.target].kind != REDUCTION or element_count(node) > MOST_RESULTS:
        return False
    return element_count(node.all_input_nodes[0]) >= max(FEWEST_ELEMENTS, SHORTEST_REDUCTION * element_count(node))


def _body(outputs: Sequence[fx.Node], inside: Collection[fx.Node]) -> list[fx.Node]:
    return postorder(outputs, lambda node: [operand for operand in node.all_input_nodes if operand in inside])


def _read_by(body: Sequence[fx.Node]) -> list[fx.Node]:
    computed = set(body)
    return list(dict.fromkeys(x for node in body for x in node.all_input_nodes if x not in computed and is_tensor(x)))


def _bytes_read(body: Sequence[fx.Node]) -> int:
    return sum(map(byte_count, _read_by(body)))
