"""Copies many small tensors in one launch.

Autocast converts every parameter and every gradient, and each batch normalization updates two running statistics.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import fx

from autofuse.frontend.pytorch.support import is_library_result, library_work, obstacle, readers_of, root_of
from autofuse.frontend.pytorch.tensors import aten, element_count, example, have_one_layout

FEWEST = 4
MOST_ELEMENTS = 2**20  # above this, a launch of its own costs little
NEGLIGIBLE_ELEMENTS = 2**14  # to keep in memory for longer than needed
_DTYPES = {torch.float32, torch.float16, torch.bfloat16}


def convert_together(tensors: Sequence[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    converted = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(converted, list(tensors))
    return converted


def batch_casts(graph: fx.Graph) -> None:
    """Only takes casts that have no neighbour to fuse with: from an input to a library call, or on to an output."""
    batches = defaultdict(list)
    for cast in graph.find_nodes(op="call_function", target=aten._to_copy.default):
        source = cast.all_input_nodes[0]
        if obstacle(cast) or not have_one_layout(source, cast) or element_count(cast) > MOST_ELEMENTS:
            continue
        dtypes, is_early = (example(source).dtype, example(cast).dtype), _can_run_early(cast)
        if _DTYPES.issuperset(dtypes) and (is_early or _can_run_late(cast)):
            batches[is_early, example(cast).device, dtypes].append(cast)
    for (is_early, _, (_, dtype)), casts in batches.items():
        if len(casts) >= FEWEST:
            with graph.inserting_before(casts[0] if is_early else graph.output_node()):
                batch = graph.call_function(convert_together, ([cast.args[0] for cast in casts], dtype))
                for number, cast in enumerate(casts):
                    item = graph.call_function(operator.getitem, (batch, number))
                    item.meta["val"] = example(cast)
                    cast.replace_all_uses_with(item)
            for cast in casts:
                graph.erase_node(cast)


def batch_updates(graph: fx.Graph, updates: Sequence[fx.Node]) -> list[fx.Node]:
    """Joins those of these `copy_` nodes that are small and alike, and returns the others."""
    batches = defaultdict(list)
    for update in updates:
        if element_count(update) <= NEGLIGIBLE_ELEMENTS and have_one_layout(*update.all_input_nodes):
            batches[tuple((example(x).device, example(x).dtype) for x in update.all_input_nodes)].append(update)
    joined = set()
    for batch in (batch for batch in batches.values() if len(batch) >= FEWEST):
        destinations, values = ([update.all_input_nodes[side] for update in batch] for side in (0, 1))
        with graph.inserting_after(batch[-1]):
            graph.call_function(aten._foreach_copy_.default, (destinations, values))
        for update, destination in zip(batch, destinations, strict=True):
            update.replace_all_uses_with(destination)
            graph.erase_node(update)
        joined.update(batch)
    return [update for update in updates if update not in joined]


def _can_run_early(cast: fx.Node) -> bool:
    readers = list(readers_of(cast))
    is_kept = element_count(cast) <= NEGLIGIBLE_ELEMENTS or any(reader.op == "output" for reader in readers)
    is_alone = all(reader.op == "output" or library_work(reader) for reader in readers)
    return cast.all_input_nodes[0].op == "placeholder" and is_kept and is_alone


def _can_run_late(cast: fx.Node) -> bool:
    source = root_of(cast.all_input_nodes[0])
    is_narrow = example(source).itemsize < example(cast).itemsize and element_count(source) == element_count(cast)
    return is_narrow and is_library_result(source) and all(user.op == "output" for user in cast.users)
