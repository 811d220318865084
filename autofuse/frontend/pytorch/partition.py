"""Divides an ATen graph into regions, each of which can run between the operators that stay with PyTorch.

A node's level is the length of the longest chain of PyTorch's operators before it. No such operator lies between two
nodes of one level, so those that touch form a group. A group stores what PyTorch reads. For what later groups read, a
minimum cut chooses the cheapest tensors to pass through memory, and the later groups compute the rest again. Views
and constants belong to no group: every region that needs one has its own.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import networkx as nx
import torch
from torch import fx

from autofuse.frontend.pytorch.lowering import CHEAP, COSTLY, LOWERINGS, REDUCTION
from autofuse.frontend.pytorch.support import is_view, readers_of, root_of, sources_of
from autofuse.frontend.pytorch.tensors import byte_count, element_count, example, is_tensor
from autofuse.ir.builder import MAX_ARGUMENTS
from autofuse.ir.graph import postorder

MAX_GROUP_NODES = 600
MAX_GROUP_ARGUMENTS = MAX_ARGUMENTS // 4  # leaves room for the operands of recomputed nodes
MAX_EXTRA_READS = 12  # bounds what is recomputed along a chain of groups

# The cost of passing a tensor to a later group, in times its size.
READ = 1
WRITE_AND_READ = 2
RUN_WRITE_AND_READ = 4  # from a group that would otherwise not run at all


@dataclass(eq=False)
class Cluster:
    """The nodes of one region, producers first, and those among them whose values are needed outside it."""

    body: list[fx.Node]
    outputs: list[fx.Node]
    updates: dict[fx.Node, fx.Node] = field(default_factory=dict)  # graph inputs, and the nodes that overwrite them

    @property
    def operands(self) -> set[fx.Node]:
        return {operand for node in self.body for operand in node.all_input_nodes}.difference(self.body)

    @property
    def device(self) -> torch.device:
        device: torch.device = example(self.body[-1]).device
        return device


@dataclass(eq=False)
class _Group:
    members: list[fx.Node] = field(default_factory=list)
    is_piece: bool = False  # of a group that was too large


def find_clusters(graph: fx.Graph, fused: set[fx.Node], follows: dict[fx.Node, fx.Node]) -> list[Cluster]:
    """`fused` are the nodes to import, views aside. `follows` maps others to a node that must run before them."""
    return _Partition(graph, fused, follows).clusters()


class _Partition:
    def __init__(self, graph: fx.Graph, fused: set[fx.Node], follows: dict[fx.Node, fx.Node]) -> None:
        self.fused = fused
        self.constants: set[fx.Node] = set()
        self.levels: dict[fx.Node, int] = {}
        for node in graph.nodes:
            self.levels[node] = self._level(node, follows.get(node))
            is_cheap = node in fused and LOWERINGS[node.target].kind == CHEAP
            if is_cheap and self.constants.issuperset(sources_of(node)):
                self.constants.add(node)
        self.nodes = [node for node in graph.nodes if node in fused]
        self.read_by_pytorch = {node for node in self.nodes if not fused.issuperset(readers_of(node))}
        self.passed: set[fx.Node] = set()  # what later groups read from memory
        self.groups = [piece for members in self._connected() for piece in _pieces(members)]
        self.group_of = {node: group for group in self.groups for node in group.members}

    def clusters(self) -> list[Cluster]:
        for group in self.groups:
            self.passed |= self._cut(group)
        stored = self.read_by_pytorch | self.passed
        outputs = [[node for node in group.members if node in stored] for group in self.groups]
        outputs += [[node] for node in self.nodes if node in self.constants and node in stored]
        return [Cluster(self._body(nodes), nodes) for nodes in outputs if nodes]

    def _level(self, node: fx.Node, earlier: fx.Node | None) -> int:
        operands = [*node.all_input_nodes, *([earlier] if earlier else [])]
        level = max((self.levels[operand] for operand in operands), default=0)
        is_barrier = node not in self.fused and not is_view(node) and any(map(is_tensor, operands))
        return level + is_barrier

    def _connected(self) -> list[list[fx.Node]]:
        """Nodes of one level that read each other, whose largest operand is the same tensor, or that are scalar."""
        nodes = [node for node in self.nodes if node not in self.constants]
        joined = nx.utils.UnionFind(nodes)
        for node in nodes:
            joined.union(node, *(x for x in self._variables(node) if x in self.fused and self._are_level(x, node)))
        sharing: dict[tuple[fx.Node | None, int, object], fx.Node] = {}
        for members in _grouped(nodes, joined):
            read = {x for node in members for x in self._variables(node)}.difference(members)
            largest, first = max(map(element_count, read), default=0), members[0]
            if largest == 1 and all(element_count(node) == 1 for node in members):
                joined.union(first, sharing.setdefault((None, self.levels[first], example(first).device), first))
            for x in read:
                if element_count(x) == largest > 1:
                    joined.union(first, sharing.setdefault((x, self.levels[first], example(first).device), first))
        return sorted(_grouped(nodes, joined), key=lambda members: self.levels[members[0]])

    def _are_level(self, first: fx.Node, second: fx.Node) -> bool:
        return self.levels[first] == self.levels[second]

    def _variables(self, node: fx.Node) -> list[fx.Node]:
        return [source for source in sources_of(node) if source not in self.constants]

    def _is_in_memory(self, node: fx.Node) -> bool:
        return node not in self.fused or node in self.passed

    def _cut(self, group: _Group) -> set[fx.Node]:
        """The tensors through which the group's values reach later groups."""
        consumers: dict[fx.Node, set[_Group]] = {}
        wanted = set()
        for node in reversed(group.members):
            readers = [reader for reader in readers_of(node) if reader in self.fused]
            later = {self.group_of[reader] for reader in readers} - {group}
            consumers[node] = later.union(*(consumers.get(reader, ()) for reader in readers))
            wanted |= {node} if later else set()
        if not wanted or group.is_piece:
            return wanted
        kinds = {node: LOWERINGS[node.target].kind for node in group.members}
        pinned = {x for x, kind in kinds.items() if kind == REDUCTION or (kind == COSTLY and len(consumers[x]) > 1)}
        runs = pinned or not self.read_by_pytorch.isdisjoint(group.members)

        def operands(node: fx.Node) -> list[fx.Node]:
            return [] if node in pinned or self._is_in_memory(node) else self._variables(node)

        network = nx.DiGraph([((node, "out"), "sink") for node in wanted])
        network.add_node("source")
        upstream = postorder(wanted, operands)
        for node in upstream:
            network.add_edges_from(((operand, "out"), (node, "in")) for operand in operands(node))
            if node in pinned or self._is_in_memory(node):
                network.add_edge("source", (node, "in"))
            network.add_edge((node, "in"), (node, "out"))  # with no capacity, it cannot be cut
            if self._is_in_memory(node) or node in self.read_by_pytorch:
                network.edges[(node, "in"), (node, "out")]["capacity"] = READ * byte_count(node)
            elif node in kinds:
                cost = (WRITE_AND_READ if runs else RUN_WRITE_AND_READ) * byte_count(node)
                network.edges[(node, "in"), (node, "out")]["capacity"] = cost
        _, (_, after) = nx.minimum_cut(network, "source", "sink")  # of equal cuts, the one that recomputes least
        cut = {node for node in upstream if (node, "in") not in after and (node, "out") in after}
        return wanted if len(cut) > len(wanted) + MAX_EXTRA_READS else cut & self.fused

    def _body(self, outputs: Sequence[fx.Node]) -> list[fx.Node]:
        """Ordered by structure alone, so that equal layers give equal regions."""
        group = self.group_of.get(outputs[0])

        def is_inside(node: fx.Node) -> bool:
            return (
                is_view(node) or not self._is_in_memory(node) or (node in self.fused and self.group_of[node] is group)
            )

        def operands(node: fx.Node) -> list[fx.Node]:
            return [x for x in node.all_input_nodes if is_inside(x) and example(x).device == example(node).device]

        return postorder(outputs, operands)


def _grouped(nodes: Iterable[fx.Node], joined: nx.utils.UnionFind) -> list[list[fx.Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[joined[node]].append(node)
    return list(groups.values())


def _pieces(members: Sequence[fx.Node]) -> list[_Group]:
    """Consecutive runs of `members` that stay within a graph's limits."""
    pieces, read, unread = [_Group()], set[fx.Node](), set[tuple[fx.Node, fx.Node]]()
    for node in members:
        inside = pieces[-1].members
        if len(inside) >= MAX_GROUP_NODES or len(read) + len({x for x, _ in unread}) >= MAX_GROUP_ARGUMENTS:
            pieces.append(_Group())
            read, unread, inside = set(), set(), pieces[-1].members
        inside.append(node)
        operands = [root_of(operand) for operand in node.all_input_nodes]
        read.update(operand for operand in operands if operand not in inside)
        unread.difference_update(zip(operands, itertools.repeat(node)))
        unread.update((node, reader) for reader in readers_of(node))
    for piece in pieces:
        piece.is_piece = len(pieces) > 1
    return pieces
