"""The rules for a GPU, from the fastest axis outwards: vectors, threads, the grid, and then where tensors live."""

from __future__ import annotations

from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.space.dealer import Dealer
from autofuse.space.gpu.grid import deal_outer_axes
from autofuse.space.gpu.placement import place_tensors
from autofuse.space.gpu.threads import cover_cache_lines, deal_inner_axes
from autofuse.space.gpu.vectors import deal_vectors


def schedule_for_gpu(dealer: Dealer, follows_a_pass: bool) -> None:
    """`follows_a_pass` says that an earlier kernel has just read the same data."""
    if not dealer.left:
        return
    structure = dealer.structure
    dealer.collapse(MAX_ALIGNMENT // structure.itemsize)
    vectors = deal_vectors(dealer)
    cover_cache_lines(dealer, vectors)
    block = deal_inner_axes(dealer, vectors)
    deal_outer_axes(dealer, vectors, block, follows_a_pass)
    dealer.build(structure.crossing or structure.reductions)
    place_tensors(dealer, vectors, follows_a_pass)
