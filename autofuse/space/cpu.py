"""The rules for a CPU, from the fastest axis outwards: SIMD lanes, cache tiles, and tasks for its threads."""

from __future__ import annotations

from autofuse.ir.index import Var
from autofuse.space.cuts import needs_all_blocks
from autofuse.space.dealer import Dealer, size
from autofuse.space.structure import volume

TASK = 2**14  # elements that make it worth starting a thread
CACHED = 2**17  # elements that a second pass still finds in a core's own cache
TASKS_PER_THREAD = 8


def schedule_for_cpu(dealer: Dealer) -> None:
    if not dealer.left:
        return
    structure, layers = dealer.structure, dealer.layers
    dealer.collapse(dealer.device.vector_bytes // 4)
    second = dealer.second_fastest()
    _deal_lanes(dealer, second)
    _deal_inner_axes(dealer)
    position = _deal_outer_axes(dealer, second if second in dealer.left else None)
    dealer.build(structure.crossing or structure.reductions)
    for lanes in layers.vectors:
        if folding := [
            reduction.name for reduction in dealer.kernel.reductions if dealer.kernel.folds(reduction, lanes)
        ]:
            dealer.step("rfactor", folding, lanes.name)
    kept = [name for name in structure.worth_keeping if name in dealer.kernel.tensors]
    order = [*layers.around, *layers.strip, *layers.unrolled, *layers.vectors]
    fits = size(*order[order.index(position) + 1 if position else 0 :]) <= CACHED
    if kept and fits and dealer.choose.flag("keep", bool(structure.reused)):
        for name in kept:
            dealer.step("compute_at", name, position)


def _deal_lanes(dealer: Dealer, second: Var | None) -> None:
    """SIMD runs along the fastest axis or, if that is too short to fill the lanes, along the next outer one."""
    structure, layers, choose = dealer.structure, dealer.layers, dealer.choose
    native, along = dealer.device.vector_bytes // 4, dealer.left[0]
    slower = [loop for loop in dealer.left[1:] if dealer.is_outer(loop)]
    if slower and size(along) <= 2 * native:
        way = choose.pick("simd", ("fastest", "across", "compiler"), "across" if size(along) < native else "fastest")
        if way != "fastest":
            dealer.take_all(along, layers.unrolled)
            along = slower[0]
        if way == "compiler":  # which can turn whole short rows into shuffles
            return
    is_outer, has_short_rows = dealer.is_outer(along), bool(layers.unrolled)
    width = native * choose.number("vector", (1, 2, 4, 8), 1 if has_short_rows or size(along) < 16 * native else 2)
    rest = dealer.take(along, min(width, size(along)), layers.vectors)
    if rest and is_outer and not has_short_rows and (structure.spread or second):
        # A strip of columns, narrow enough to stay in the cache.
        height = volume(structure.spread) if structure.reused else 1
        strip = choose.number("strip", (1, 2, 4, 8, 16, 32, 64), 2 if second else 2 * CACHED / (height * width))
        dealer.take(rest, min(strip, size(rest)), layers.strip)


def _deal_inner_axes(dealer: Dealer) -> None:
    structure, layers = dealer.structure, dealer.layers
    if spread := dealer.among(structure.spread):
        is_merged = any(len(reduction.components[0].operands) > 1 for reduction in structure.local)
        if is_merged or size(*spread) > 256:  # such reductions pay for each tile, not for each element
            count = dealer.choose.number("unroll", (1, 2, 4, 8, 16), 8)
            dealer.take(spread[0], min(count, size(spread[0])), layers.unrolled)
    if needs_all_blocks(structure, dealer.choose) and (spread := dealer.among(structure.spread)):
        for faster in spread[: spread.index(longest := max(spread, key=size))]:
            dealer.take_all(faster, layers.serial)
        share = -(-size(longest) // (TASKS_PER_THREAD * dealer.device.processors))
        dealer.take_all(dealer.take(longest, share, layers.serial), layers.parts)
    for loop in [loop for loop in dealer.left if not dealer.is_outer(loop)]:
        dealer.take_all(loop, layers.serial)


def _deal_outer_axes(dealer: Dealer, second: Var | None) -> Var | None:
    """The iterations that make up one task stay serial, and the threads share the rest. Returns the innermost loop."""
    structure, layers = dealer.structure, dealer.layers
    inner = len(layers.serial)
    if second:
        dealer.take(second, min(dealer.choose.number("tile", (4, 8, 16, 32, 64), 16), size(second)), layers.serial)
    reused = [loop for loop in dealer.left[1:] if structure.reuse_along(dealer.axes_of(loop))]
    if reused and structure.worth_keeping and not structure.reductions:
        dealer.take(reused[0], min(dealer.choose.number("halo", (1, 2, 4, 8, 16), 1), size(reused[0])), layers.unrolled)
    task = max(
        TASK, volume(structure.axes) // (TASKS_PER_THREAD * dealer.device.processors) if structure.crossing else 0
    )
    while dealer.left and (work := size(*layers.serial, *layers.strip, *layers.unrolled, *layers.vectors)) < task:
        if size(loop := dealer.left[0]) * work <= 2 * task:
            dealer.take_all(loop, layers.serial)
        else:
            dealer.take(loop, -(-task // work), layers.serial)
    for loop in list(dealer.left):
        dealer.take_all(loop, layers.parts if dealer.axes_of(loop) <= structure.walked else layers.grid)
    outer = layers.around[: len(layers.around) - inner]
    return outer[-1] if outer else None
