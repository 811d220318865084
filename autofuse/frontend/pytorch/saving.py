"""Separates the forward and backward passes, which decides the tensors that one saves for the other.

PyTorch's minimum cut makes the choice. It does not know which tensors the regions store anyway, so some nodes are
first marked for recomputing, as activation checkpointing marks them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from autofuse.frontend.pytorch.cleanup import clean
from autofuse.frontend.pytorch.lowering import CHEAP, LOWERINGS
from autofuse.frontend.pytorch.support import obstacle, readers_of, root_of, sources_of
from autofuse.frontend.pytorch.tensors import aten, byte_count, element_count, have_one_layout, insert
from autofuse.ir.graph import postorder


def separate_passes(joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    graph = joint.graph
    clean(graph)
    copies = _copy_updated_inputs(graph, num_fwd_outputs)
    if not any("recompute" in node.meta for node in graph.nodes):
        results = [x for x in tree_leaves(graph.output_node().args)[:num_fwd_outputs] if isinstance(x, fx.Node)]
        forward = set(postorder(results, lambda node: node.all_input_nodes))
        for node in [*_relu_masks(graph, forward), *_mere_rescalings(graph)]:
            node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=0)
    for copy in copies:
        copy.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    with torch._functorch.config.patch(cse=False):  # `clean` has done that
        return min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)


def _copy_updated_inputs(graph: fx.Graph, forward_outputs: int) -> list[fx.Node]:
    """Puts a copy between the gradients and each input that the forward pass changes.

    The minimum cut would save the input itself, and the backward pass would then compute from its new values.
    """
    output, inputs = graph.output_node(), graph.find_nodes(op="placeholder")
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    updated = {update.args[0] for update in updates if update.meta.get("partitioner_tag") != "must_be_in_backward"}
    later = [result.mutated_input for result in output.meta["desc"] if isinstance(result, InputMutationAOTOutput)]
    gradients = [x for x in tree_leaves(output.args)[forward_outputs:] if isinstance(x, fx.Node)]
    needed, copies = set(postorder(gradients, lambda node: node.all_input_nodes)), []
    for node in inputs:
        if node in needed and (node in updated or node.meta.get("desc") in later):
            readers = [user for user in node.users if user in needed]
            with graph.inserting_after(inputs[-1]):
                copies.append(insert(graph, aten.copy.default, node, node))  # unlike a clone, it keeps any strides
            for reader in readers:
                reader.replace_input_with(node, copies[-1])
    return copies


def _relu_masks(graph: fx.Graph, forward: set[fx.Node]) -> list[fx.Node]:
    """Tests a ReLU's operand instead of its result, if that follows from tensors that are saved anyway.

    After a normalization, the backward kernels then read one tensor fewer. Returns the nodes to recompute.
    """

    def is_saved(node: fx.Node) -> bool:
        readers = [reader for reader in readers_of(node) if reader.op != "output"]
        casts = [reader for reader in readers if reader.target is aten._to_copy.default]
        return not forward.issuperset(readers) or any(byte_count(x) > byte_count(node) and is_saved(x) for x in casts)

    def missing_sources(node: fx.Node) -> list[fx.Node]:
        return [source for source in _large_sources(node) if not is_saved(source)] if _is_cheap(node) else []

    recomputed = []
    for test in graph.find_nodes(op="call_function", target=aten.le.Scalar):
        relu = root_of(result := test.all_input_nodes[0])
        if relu.target is aten.relu.default and test.args[1] == 0 and test not in forward:
            *chain, _ = postorder([relu], missing_sources)
            if chain and have_one_layout(result, relu) and all(map(_is_cheap, [test, *chain])):
                test.replace_input_with(result, relu.all_input_nodes[0])
                recomputed += [test, *chain]
    return recomputed


def _mere_rescalings(graph: fx.Graph) -> list[fx.Node]:
    """Nodes that are no cheaper to save than their one large operand, such as a normalized residual stream."""
    tangents = [node for node in graph.find_nodes(op="placeholder") if str(node.target).startswith("tangents")]
    backward = set(postorder(tangents, lambda node: [user for user in node.users if user.op != "output"]))
    needed = {source for node in backward for source in sources_of(node)}.difference(backward)
    found = []
    for node in reversed(graph.nodes):
        if node in needed and _is_cheap(node) and not any(map(obstacle, readers_of(node))):
            sources = set(_large_sources(node))
            if len(sources) == 1 and sum(map(byte_count, sources)) <= byte_count(node):
                found.append(node)
                needed |= sources
    return found


def _is_cheap(node: fx.Node) -> bool:
    return not obstacle(node) and LOWERINGS[node.target].kind == CHEAP


def _large_sources(node: fx.Node) -> list[fx.Node]:
    return [source for source in sources_of(node) if 2 * element_count(source) > element_count(node)]
