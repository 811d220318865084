"""The rules for a GPU, from the fastest axis outwards: vectors, threads, the grid, and then where tensors live."""

from __future__ import annotations

from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.space.dealer import Dealer
from autofuse.space.gpu.grid import deal_outer_axes
from autofuse.space.gpu.placement import place_tensors
from autofuse.space.gpu.threads import cover_cache_lines, deal_inner_axes
from autofuse.space.gpu.vectors import deal_vectors


def schedule_for_gpu(dealer: Dealer, earlier_passes: int) -> None:
    """`earlier_passes` counts the kernels before this one that read the same data."""
    if not dealer.left:
        return
    structure, layers = dealer.structure, dealer.layers
    dealer.collapse(MAX_ALIGNMENT // structure.itemsize)
    vectors = deal_vectors(dealer)
    cover_cache_lines(dealer, vectors)
    block = deal_inner_axes(dealer, vectors)
    deal_outer_axes(dealer, vectors, block)
    # Whatever wrote the data left its end in the cache, and so does each pass. So passes start backwards and alternate.
    if structure.moved_bytes > dealer.device.cache_bytes // 2 and earlier_passes % 2 == 0:
        for loop in layers.sweep:
            dealer.step("reverse", loop)
    dealer.build(structure.crossing or structure.reductions)
    place_tensors(dealer, vectors, follows_a_pass=earlier_passes > 0)
