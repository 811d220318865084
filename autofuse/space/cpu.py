"""The rules for a CPU, from the fastest axis outwards: SIMD lanes, cache tiles, and tasks for its threads."""

from __future__ import annotations

from autofuse.ir.extents import divides
from autofuse.ir.index import Var
from autofuse.ir.kernel import MAX_LANES
from autofuse.space.dealer import Dealer, size
from autofuse.space.passes import CACHED, needs_all_blocks
from autofuse.space.structure import SHORT, volume

TASK = 2**14  # elements that make it worth starting a thread
TASKS_PER_THREAD = 8
CHAIN = 128  # steps of a reduction after which its total is set aside, so that rounding errors stay small
SHUFFLED = 4  # rows this short are interleaved, and the native compiler can take them apart by shuffles


def schedule_for_cpu(dealer: Dealer) -> None:
    if not dealer.left:
        return
    structure, layers = dealer.structure, dealer.layers
    dealer.collapse(dealer.device.vector_bytes // 4)
    second = dealer.second_fastest()
    _deal_lanes(dealer, second)
    if second in dealer.left and second and dealer.is_outer(second):
        _deal_transposed_tile(dealer, second)
    _deal_strip(dealer)
    _deal_inner_axes(dealer)
    position = _deal_outer_axes(dealer)
    dealer.build(structure.crossing or structure.reductions)
    for lanes in layers.vectors:
        if folding := [r.name for r in dealer.kernel.reductions if dealer.kernel.folds(r, lanes)]:
            dealer.step("rfactor", folding, lanes.name)
    _place_tensors(dealer, position)


def _deal_lanes(dealer: Dealer, second: Var | None) -> None:
    """SIMD runs along the fastest axis or, if that is too short to fill the lanes, across rows."""
    structure, layers, choose = dealer.structure, dealer.layers, dealer.choose
    native, along = dealer.device.vector_bytes // 4, dealer.left[0]
    narrowest = min(access.buffer.dtype.itemsize for access in structure.major)
    interleaved = [loop for loop in (along, second) if loop and size(loop) <= SHUFFLED and dealer.left[1:]]
    if interleaved and choose.flag("shuffle", narrowest >= 4):
        dealer.take_each(interleaved, layers.unrolled)
        return
    # Combining the lanes of a short row would cost more than the row.
    is_short_row = not dealer.is_outer(along) and volume(structure.spread) <= SHORT
    rows = [loop for loop in dealer.left[1:] if dealer.is_outer(loop) and size(loop) >= native]
    fills_lanes = divides(native, along.extent) and size(along) > 2 * native
    is_ragged = isinstance(along.extent, int) and along.extent < MAX_LANES and along.extent % native != 0
    if rows and (is_short_row or size(along) < native) and choose.flag("across", not fills_lanes):
        dealer.take_all(along, layers.unrolled if size(along) <= 2 * native else layers.strip)
        along = rows[0]
    elif is_ragged and not second and volume(structure.spread) != along.extent:
        return dealer.take_all(along, layers.vectors)  # no masks, and the native compiler plans the tail
    ideal = max(4 // narrowest, 2 if size(along) >= 16 * native else 1)
    dealer.take(along, min(native * choose.number("vector", (1, 2, 4, 8), ideal), size(along)), layers.vectors)


def _deal_transposed_tile(dealer: Dealer, second: Var) -> None:
    """Where operands disagree on the fastest axis, a square tile uses whole cache lines of each."""
    side = dealer.choose.number("tile", (8, 16, 32, 64, 128), 64)
    if dealer.left[0] != second and dealer.is_outer(rest := dealer.left[0]):
        dealer.take(rest, min(side // size(*dealer.layers.vectors), size(rest)), dealer.layers.strip)
    dealer.take(second, min(side, size(second)), dealer.layers.strip)


def _deal_strip(dealer: Dealer) -> None:
    """Outer axes that are faster than a reduced one go inside it, as far as a second pass finds them in the cache."""
    structure, layers = dealer.structure, dealer.layers
    spread = dealer.among(structure.spread)
    faster = [loop for loop in dealer.left[: dealer.left.index(spread[-1])] if dealer.is_outer(loop)] if spread else []
    if faster:
        height = volume(structure.spread) if structure.reused else 1
        count = dealer.choose.number("strip", (1, 2, 4, 8, 16, 64, 256), 2 * CACHED / (height * size(*layers.vectors)))
        dealer.take_from(faster, min(count, size(*faster)), layers.strip)


def _deal_inner_axes(dealer: Dealer) -> None:
    structure, layers = dealer.structure, dealer.layers
    spread = dealer.among(structure.spread)
    is_merged = any(len(reduction.components[0].operands) > 1 for reduction in structure.local)
    if spread and (is_merged or size(*spread) > 256):  # such reductions pay for each tile, not for each element
        count = dealer.choose.number("unroll", (1, 2, 4, 8, 16), 8)
        dealer.take(spread[0], min(count, size(spread[0])), layers.unrolled)
    spread = dealer.among(structure.spread)
    if spread and needs_all_blocks(structure, dealer.choose):
        longest = max(spread, key=size)
        dealer.take_each(spread[: spread.index(longest)], layers.serial)
        share = -(-size(longest) // (TASKS_PER_THREAD * dealer.device.processors))
        chained = dealer.take(longest, min(share, CHAIN), layers.serial)
        dealer.take_all(dealer.take(chained, -(-share // CHAIN), layers.serial), layers.parts)
    for loop in [loop for loop in dealer.left if not dealer.is_outer(loop)]:
        dealer.take_all(dealer.take(loop, CHAIN if size(loop) > 2 * CHAIN else 1, layers.serial), layers.serial)


def _deal_outer_axes(dealer: Dealer) -> Var | None:
    """The iterations that make up one task stay serial, and the threads share the rest. Returns the innermost loop."""
    structure, layers = dealer.structure, dealer.layers
    inner = len(layers.serial)
    reused = [loop for loop in dealer.left[1:] if structure.reuse_along(dealer.axes_of(loop))]
    if reused and structure.worth_keeping and not structure.reductions:
        dealer.take(reused[0], min(dealer.choose.number("halo", (1, 2, 4, 8, 16), 1), size(reused[0])), layers.unrolled)
    share = volume(structure.axes) // (TASKS_PER_THREAD * dealer.device.processors)
    task = max(TASK, share) if structure.crossing else TASK
    while dealer.left and (work := size(*layers.serial, *layers.strip, *layers.unrolled, *layers.vectors)) < task:
        if size(loop := dealer.left[0]) * work <= 2 * task:
            dealer.take_all(loop, layers.serial)
        else:
            wanted = -(-task // work)
            even = (
                count for count in range(wanted, 2 * wanted) if isinstance(loop.extent, int) and not loop.extent % count
            )
            dealer.take(loop, next(even, wanted), layers.serial)
    for loop in list(dealer.left):
        dealer.take_all(loop, layers.parts if dealer.axes_of(loop) <= structure.walked else layers.grid)
    outer = layers.around[: len(layers.around) - inner]
    return outer[-1] if outer else None


def _place_tensors(dealer: Dealer, position: Var | None) -> None:
    structure, layers = dealer.structure, dealer.layers
    order = [*layers.around, *layers.strip, *layers.unrolled, *layers.vectors]
    # What the lanes would gather from far apart is first copied, in its own order, into a tile.
    reads = (read for read in structure.major if not read.is_write and structure.is_large(read))
    gathered = {
        read.buffer.name: None
        for read in reads
        if any(dealer.address(read).stride(lanes) not in (None, -1, 0, 1, 2) for lanes in layers.vectors)
    }
    fits = size(*order[order.index(position) + 1 if position else 0 :]) <= CACHED
    if gathered and dealer.choose.flag("gather", True):
        for name in gathered:
            dealer.step("compute_at", name, position if fits else layers.around[-1] if layers.around else None)
    kept = [name for name in structure.worth_keeping if name in dealer.kernel.tensors]
    if kept and fits and dealer.choose.flag("keep", bool(structure.reused)):
        for name in kept:
            dealer.step("compute_at", name, position)
