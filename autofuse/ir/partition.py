"""Cutting a graph into kernels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from autofuse.ir.buffers import Buffer, Stored, Write, memory_orders
from autofuse.ir.domain import Domain
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Size, greatest, product
from autofuse.ir.graph import Elementwise, Node, Reduce, nodes_of, postorder
from autofuse.ir.index import Var
from autofuse.ir.nodes import Nodes
from autofuse.ir.ops import CAST
from autofuse.ir.uses import variables_of

Examples = Mapping[Size, int]
MAX_WRITES = 16  # every result of a kernel holds registers


def partition(writes: Sequence[Write], examples: Examples) -> list[list[Write]]:
    """The results of each kernel, in launch order: as few kernels as can hold the graph."""
    writes = [write for write in writes if not write.node.is_empty]
    kernels = _grouped(cut(writes, Domain(writes, cutting=True).cuts, examples))
    if all(_can_update(kernel, kernels[number + 1 :]) for number, kernel in enumerate(kernels)):
        return kernels
    # Arguments are overwritten last, from a copy, once nothing needs their old values.
    updates = [write for write in writes if write.buffer.role == "input"]
    copies = [_scratch(f"new_{write.buffer}", write.node, write.node.dtype, examples) for write in updates]
    rest = partition([*(write for write in writes if write not in updates), *copies], examples)
    pairs = zip(updates, copies, strict=True)
    return rest + _grouped([Write(update.buffer, stored(copy.buffer)) for update, copy in pairs])


def cut(writes: Sequence[Write], nodes: Collection[Node], examples: Examples) -> list[Write]:
    """The same results, with each of `nodes` left in memory by one kernel and read back by later ones."""
    if not nodes:
        return list(writes)
    chosen, pool = set(nodes), Nodes()
    # A result that loses no precision in its own buffer needs no second one.
    reusable = {w.node: w for w in writes if w.buffer.role != "input" and w.buffer.dtype is _exact_dtype(w.node)}
    producers: list[Write] = []
    ordered = [node for node in nodes_of(write.node for write in writes) if node in chosen]
    orders = dict(zip(ordered, memory_orders(ordered, examples), strict=True))

    def through_memory(old: Node, new: Node) -> Node:
        if old not in chosen:
            return new
        fresh = Buffer.dense(f"{old.name}_stored", "scratch", _exact_dtype(old), old.shape, orders[old])
        producers.append(Write(reusable[old].buffer if old in reusable else fresh, new))
        return stored(producers[-1].buffer, old.dtype)

    rebuilt = pool.rewrite((write.node for write in writes), through_memory)
    done = {producer.buffer for producer in producers}
    return producers + [Write(write.buffer, rebuilt[write.node]) for write in writes if write.buffer not in done]


def stored(buffer: Buffer, dtype: DType | None = None) -> Stored:
    return Stored(dtype or buffer.dtype, buffer.shape, (), buffer, name=buffer.name)


def buffers_read(writes: Iterable[Write]) -> set[Buffer]:
    return {node.buffer for node in nodes_of(write.node for write in writes) if isinstance(node, Stored)}


def _exact_dtype(node: Node) -> DType:
    """A narrow float is rounded only where the program says so, never at a cut."""
    return node.dtype if isinstance(node, Elementwise) and node.op == CAST else node.dtype.compute


def _scratch(name: str, node: Node, dtype: DType, examples: Examples) -> Write:
    return Write(Buffer.dense(name, "scratch", dtype, node.shape, memory_orders([node], examples)[0]), node)


def _grouped(writes: Sequence[Write]) -> list[list[Write]]:
    """Results share a kernel if they are ready at the same time and the axes of one cover the other's."""
    domain = Domain(writes)
    nodes = {write: nodes_of([write.node]) for write in writes}
    writers = {write.buffer: write for write in writes if write.buffer.role != "input"}

    def producers(write: Write) -> list[Write]:
        return [writers[node.buffer] for node in nodes[write] if isinstance(node, Stored) and node.buffer in writers]

    levels: dict[Buffer, int] = {}
    spans: dict[Write, frozenset[Var]] = {}
    for write in postorder(writes, producers):
        levels[write.buffer] = max((levels[producer.buffer] + 1 for producer in producers(write)), default=0)
        folded = (domain.reductions[node.fold].reduced for node in nodes[write] if isinstance(node, Reduce))
        spans[write] = variables_of(domain.homes[write.buffer]).union(*folded)
    last = max(levels.values(), default=0)
    levels |= {write.buffer: last for write in writes if write.buffer.role == "input"}

    def volume(write: Write) -> int:
        return greatest(product(axis.extent for axis in spans[write]))

    kernels: dict[int, list[list[Write]]] = {level: [] for level in range(last + 1)}
    for write in sorted(writes, key=volume, reverse=True):
        peers = kernels[levels[write.buffer]]
        host = next((peer for peer in peers if spans[write] <= spans[peer[0]] and len(peer) < MAX_WRITES), None)
        if host is None:
            peers.append([write])
        else:
            host.append(write)
    return [kernel for peers in kernels.values() for kernel in peers]


def updates_what_it_reads(writes: Sequence[Write]) -> bool:
    return not buffers_read(writes).isdisjoint(write.buffer for write in writes)


def _can_update(kernel: Sequence[Write], later: Sequence[Sequence[Write]]) -> bool:
    """An argument may be overwritten if later kernels leave it alone, and each element is read only by its writer."""
    updated = {write.buffer for write in kernel if write.buffer.role == "input"}
    if not updated:
        return True
    if not updated.isdisjoint(buffers_read(write for other in later for write in other)):
        return False
    if not updates_what_it_reads(kernel):
        return True
    domain = Domain(kernel)
    points = {access.point for access in domain.accesses if access.is_write or access.buffer in updated}
    return len(points) == 1 and not domain.reductions
