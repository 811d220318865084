"""Choices about the graph, made before any loop is touched: which reductions merge, and where the kernel is cut."""

from __future__ import annotations

from collections.abc import Sequence

from autofuse.ir.domain import Reduction
from autofuse.ir.graph import nodes_of
from autofuse.ir.rewrites import dependent_pairs
from autofuse.ir.schedule import Schedule
from autofuse.space.choices import Chooser
from autofuse.space.structure import Structure, volume

SHORT = 64  # an inner axis that one thread may run through alone
BUSY_THREADS = 256  # for each multiprocessor
ROW_IN_BLOCK = 16384  # the longest row along which a block keeps partial results in registers


def reshape_graph(schedule: Schedule, number: int, structure: Structure, choose: Chooser) -> bool:
    """Takes one step, if any is called for. That replaces the kernel, so the caller starts over."""
    if not structure.reductions:
        return False
    if misfits := _misfits(structure, choose):
        return _cut(schedule, number, structure, misfits)
    is_divided = needs_all_blocks(structure, choose)
    pairs = [pair.second.name for pair in dependent_pairs(structure.kernel.tensors.values())]
    if pairs and choose.flag("merge", is_divided or not _second_pass_is_free(structure)):
        schedule.merge_reductions(pairs, kernel=number)
        return True
    return is_divided and bool(structure.reused) and _cut(schedule, number, structure, structure.reused)


def needs_all_blocks(structure: Structure, choose: Chooser) -> bool:
    """Whether the reduced axes are divided over the grid too, for want of other work to share out."""
    device, length = structure.kernel.device, volume(structure.spread)
    if length < 1024 or structure.crossing:
        return False
    fastest = structure.order[0]
    itemsize = structure.itemsize
    # Neighbours along a fast outer axis belong together, or else no access would fill a cache line.
    together = min(volume([fastest]), 64 // itemsize) if fastest in structure.outer else 1
    tiles = -(-volume(structure.outer) // together)
    if not device.is_gpu:
        return choose.flag("divide", tiles < device.processors * 4 and length * together > 2**16)
    tile_bytes = length * together * itemsize
    is_idle = tiles * device.max_cluster * 2 < device.processors and tile_bytes > device.max_cluster * 2**15
    overflows = tile_bytes > device.max_cluster * 2**17 and (together > 1 or tiles < device.processors)
    return choose.flag("divide", is_idle or overflows)


def _second_pass_is_free(structure: Structure) -> bool:
    """Two plain reductions are cheaper than a merged one where the data stays close and exchanges cost little."""
    length = volume(structure.spread)
    if not structure.kernel.device.is_gpu:
        return length <= 2**17
    return length <= (1024 if structure.order[0] in structure.spread else 16)


def _misfits(structure: Structure, choose: Chooser) -> list[Reduction]:
    """The reductions that do not suit the way in which blocks share the work."""
    outer, spread, device = structure.outer, structure.spread, structure.kernel.device
    if waiting := [r for r in structure.crossing if r in structure.reused or not outer <= r.reduced]:
        return waiting
    if structure.crossing:
        fits = structure.axes == outer | spread and volume(spread) <= ROW_IN_BLOCK and structure.order[0] in spread
        if not (fits and choose.flag("one_pass", volume(outer) >= 4 * device.processors)):
            return structure.crossing
    alone = structure.axes - outer - spread
    if not alone or (not device.is_gpu and volume(outer) >= device.processors):
        return []
    main = [reduction for reduction in structure.local if reduction.reduced == spread]
    is_nested = any(alone <= reduction.kept for reduction in main)
    is_busy = volume(outer) * min(volume(spread) // 8 + 1, 256) >= BUSY_THREADS * device.processors
    is_fine = max(volume([axis]) for axis in alone) <= SHORT and structure.order[0] not in alone
    return [] if choose.flag("fuse", is_busy if is_nested else is_fine) else main


def _cut(schedule: Schedule, number: int, structure: Structure, reductions: Sequence[Reduction]) -> bool:
    """Cuts as late as it can, so that the small steps after a reduction are taken once."""
    kernel = structure.kernel
    if waited_for := [reduction for reduction in reductions if reduction in structure.reused]:
        nodes = [node for reduction in waited_for for node in structure.handovers[reduction] or reduction.components]
        schedule.store_at(list(dict.fromkeys(node.name for node in nodes)), "global", kernel=number)
        return True
    # Nothing large depends on them, so they need only leave the other results.
    ends = {component for reduction in reductions for component in reduction.components}
    moved = [write.buffer for write in kernel.writes if not ends.isdisjoint(nodes_of([write.node]))]
    if len(moved) < len(kernel.writes) and all(buffer.role != "input" for buffer in moved):
        schedule.separate([buffer.name for buffer in moved], kernel=number)
    else:
        schedule.store_at([reduction.name for reduction in reductions], "global", kernel=number)
    return True
