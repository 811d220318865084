"""The rule for the outer axes: each thread gets a few iterations, the block fills up, and the grid has the rest."""

from __future__ import annotations

from autofuse.ir.device import LINE, MAX_THREADS, WARP
from autofuse.ir.index import Var
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.space.dealer import Dealer, next_power, size
from autofuse.space.gpu.threads import BLOCKS, resident_blocks
from autofuse.space.gpu.vectors import Vectors
from autofuse.space.structure import volume


def deal_outer_axes(dealer: Dealer, vectors: Vectors, block: int | None) -> None:
    structure, layers, choose = dealer.structure, dealer.layers, dealer.choose
    if not dealer.left:
        return
    plenty = size(*dealer.left, *layers.threads, *layers.cluster) / (dealer.device.processors * 1024)
    reused = _reused_loops(dealer)
    block = block or choose.number("threads", BLOCKS, 64 if plenty < 0.25 else 128 if reused else 256)
    budget = 32 if layers.nested or structure.keeps_columns else 16 if reused else 8
    count = choose.number("unroll", (1, 2, 4, 8, 16), min(budget / (vectors.words * size(*layers.unrolled)), plenty, 4))
    held = len(layers.unrolled)
    if across := dealer.among(vectors.across):
        rest = dealer.take(across[0], min(block // size(*layers.threads), next_power(size(*across))), layers.threads)
        if rest and vectors.staged:  # the staged operand needs whole lines too
            line = LINE // (structure.itemsize * size(*layers.threads[:1]))
            dealer.take(rest, min(max(count, line), size(rest)), layers.unrolled)
    elif reused and not vectors.staged and not structure.crossing and choose.flag("reuse", _is_far(dealer, reused[0])):
        along = reused[choose.number("reuse_axis", range(3), 0) % len(reused)]
        rest = dealer.take(along, min(count, size(along)), layers.unrolled)
        if rest and not structure.reductions:
            dealer.take(rest, min(choose.number("walk", (1, 2, 4, 8), 1), size(rest)), layers.serial)
    if (
        len(dealer.left) > 1
        and size(*layers.threads) >= 8
        and not vectors.needs_whole_rows
        and choose.flag("swap", False)
    ):
        dealer.left.insert(0, dealer.left.pop(1))
    loops = dealer.merge(dealer.among(structure.walked) if structure.crossing else dealer.left)
    loop = loops[0] if loops else None
    if loop and not (across and vectors.staged):
        loop = dealer.take(loop, _rows(dealer, vectors, loop, block), layers.threads)
        if loop and len(layers.unrolled) == held:
            loop = dealer.take(loop, min(count, size(loop)), layers.unrolled)
    if loop and structure.crossing:
        _walk(dealer, loop)
    dealer.take_each(dealer.left, layers.grid)


def _walk(dealer: Dealer, loop: Var) -> None:
    layers = dealer.layers
    others = size(*layers.cluster, *(other for other in dealer.left if other != loop))
    if dealer.structure.keeps_columns:
        rest = dealer.take(loop, min(size(loop), resident_blocks(dealer) // others), layers.parts)
        dealer.take_all(rest, layers.serial)
    else:
        dealer.take_all(loop, layers.parts)


def _reused_loops(dealer: Dealer) -> list[Var]:
    """The loops along which neighbours read the same elements, best first. The fastest stays with the threads."""
    structure = dealer.structure
    slower = [loop for loop in dealer.left if structure.order[0] not in dealer.axes_of(loop)]
    savings = {loop: structure.reuse_along(dealer.axes_of(loop)) for loop in slower}
    return sorted((loop for loop in reversed(slower) if savings[loop]), key=lambda loop: -savings[loop])


def _is_far(dealer: Dealer, loop: Var) -> bool:
    """Whether a warp still reads unbroken lines if each of its threads takes neighbours along `loop`."""
    order = dealer.structure.order
    faster = order[: min(map(order.index, dealer.axes_of(loop)))]
    return volume(faster) * dealer.structure.itemsize >= WARP * MAX_ALIGNMENT


def _rows(dealer: Dealer, vectors: Vectors, loop: Var, block: int) -> int:
    """The iterations of `loop` that fill the block."""
    threads = size(*dealer.layers.threads)
    rows = block // threads
    if vectors.needs_whole_rows:  # in eights, so that each block starts on a vector
        return max(rows - rows % 8, min(8, MAX_THREADS // threads))
    if dealer.structure.reductions:  # rather smaller blocks than idle multiprocessors
        rows = min(rows, next_power(max(size(loop) // dealer.device.processors, WARP // threads)))
    return min(rows, next_power(size(loop)))
