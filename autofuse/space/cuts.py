"""Choices about the graph, made before any loop is touched: which reductions merge, and where the kernel is cut."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from autofuse.errors import ScheduleError
from autofuse.ir.device import LINE, Device
from autofuse.ir.domain import Reduction
from autofuse.ir.graph import Node, nodes_of
from autofuse.ir.kernel import Kernel
from autofuse.ir.rewrites import DependentPair, dependent_pairs
from autofuse.ir.schedule import Schedule, Step
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.space.choices import Chooser
from autofuse.space.segments import segment_ends
from autofuse.space.structure import MINOR, Structure, volume

SHORT = 64  # an inner axis that one thread may run through alone
BUSY_THREADS = 256  # for each multiprocessor
ROW_IN_BLOCK = 16384  # the most partial results that a block keeps in registers


def reshape_graph(schedule: Schedule, number: int, structure: Structure, choose: Chooser) -> Structure | None:
    """The structure by which to schedule the kernel, or None after a step that has replaced the kernel."""
    if (ends := segment_ends(structure.kernel)) and _take_one(schedule, number, [_store(ends)]):
        return None
    if not structure.reductions or not structure.axes:
        return structure
    if misfits := _misfits(structure, choose):
        if _take_one(schedule, number, _ways_to_part(structure, misfits)):
            return None
        structure = Structure(structure.kernel, all_local=True)
    is_divided = needs_all_blocks(structure, choose)
    pairs = dependent_pairs(structure.kernel.tensors.values())
    if pairs and choose.flag("merge", is_divided or _pays_to_merge(structure, pairs)):
        schedule.merge_reductions([pair.second.name for pair in pairs], kernel=number)
        return None
    # Only a whole result that nothing in its kernel waits for can be left partial.
    if is_divided and (needed := [r for r in structure.reductions if r in structure.reused or not r.is_whole]):
        is_cut = _take_one(schedule, number, [_store(_handovers(structure, needed))])
        return None if is_cut else Structure(structure.kernel, all_local=True)
    return structure


def needs_all_blocks(structure: Structure, choose: Chooser) -> bool:
    """Whether the reduced axes are divided over the grid too, for want of other work to share out."""
    device, length = structure.kernel.device, volume(structure.spread)
    if length < 1024 or structure.crossing or structure.all_local:
        return False
    if any(
        reduction.reduced != structure.spread and reduction not in structure.reused for reduction in structure.local
    ):
        return False
    fastest = structure.order[0]
    itemsize = structure.itemsize
    # Neighbours along a fast outer axis belong together, or else no access would fill a cache line.
    together = min(volume([fastest]), 64 // itemsize) if fastest in structure.outer else 1
    tiles = -(-volume(structure.outer) // together)
    if not device.is_gpu:
        # Narrow pieces of rows defeat the hardware's prefetching, so a tall tile that has to be narrow is divided.
        is_tall = volume([fastest]) < SHORT or (fastest in structure.outer and length > 2**9)
        return choose.flag("divide", is_tall or (tiles < device.processors * 4 and length * together > 2**16))
    tile_bytes = length * together * itemsize
    if not structure.reused and together > 1:
        return choose.flag("divide", tiles < 8 * device.processors and tile_bytes > 2**18)
    is_idle = tiles * device.max_cluster * 2 < device.processors and tile_bytes > device.max_cluster * 2**15
    overflows = tile_bytes > _on_chip(device) and (together > 1 or tiles < device.processors)
    # Short pieces of a row that fill no whole vectors are read better by a pass that is free to run along them.
    run_bytes = volume([fastest]) * itemsize
    is_ragged = fastest in structure.spread and run_bytes < 64 and run_bytes % MAX_ALIGNMENT != 0
    # A tile too tall for whole cache lines wastes memory's bandwidth, unless the cache makes up for it.
    lines = length * LINE * sum(map(structure.is_large, structure.reads))
    is_tall = together > 1 and lines > _on_chip(device) // 2 and structure.moved_bytes > device.cache_bytes * 0.6
    return choose.flag("divide", is_idle or overflows or is_tall or (is_ragged and tile_bytes > 2**15))


def _on_chip(device: Device) -> int:
    """The bytes that the registers of one cluster can hold."""
    return device.max_cluster * 2**17


def _pays_to_merge(structure: Structure, pairs: Sequence[DependentPair]) -> bool:
    """Merging saves a pass over memory or, if the data stays on the chip, just an exchange."""
    device, length = structure.kernel.device, volume(structure.spread)
    if not device.is_gpu:
        return length > 2**17
    firsts = {pair.first.fold for pair in pairs}
    is_last_pass = all(reduction.components[0].fold in firsts for reduction in structure.reused)
    if is_last_pass and not any(access.is_write and structure.is_large(access) for access in structure.major):
        return True  # nothing needs to be held any more
    if structure.order[0] not in structure.spread:
        return length * 32 > _on_chip(device)
    is_free = all(pair.reducer == "moments" for pair in pairs)  # rescaling takes one more exponential for each element
    return length * structure.itemsize > _on_chip(device) or (is_free and length > 1024)


def _misfits(structure: Structure, choose: Chooser) -> list[Reduction]:
    """The reductions that do not suit the way in which blocks share the work."""
    outer, spread, device = structure.outer, structure.spread, structure.kernel.device
    crossing, walked = structure.crossing, structure.walked
    most = max(map(structure.work, structure.reductions))
    for is_misfit in (
        lambda r: r in structure.reused or structure.work(r) * MINOR < most,
        lambda r: r.reduced & outer != walked or not outer <= r.kept | r.reduced or not walked or not r.is_whole,
    ):
        if found := list(filter(is_misfit, crossing)):
            return found
    if crossing:
        fits = structure.axes == outer | spread and structure.order[0] in spread and volume(spread) <= 2 * ROW_IN_BLOCK
        fits = fits and all(volume(reduction.kept - outer) <= ROW_IN_BLOCK for reduction in crossing)
        if not (fits and choose.flag("one_pass", volume(outer) >= 4 * device.processors)):
            return crossing
    alone = structure.axes - outer - spread
    if not alone or (not device.is_gpu and volume(outer) >= device.processors):
        return []
    main = [reduction for reduction in structure.local if reduction.reduced == spread]
    is_nested = any(alone <= reduction.kept for reduction in main)
    is_busy = volume(outer) * min(volume(spread) // 8 + 1, 256) >= BUSY_THREADS * device.processors
    is_fine = max(volume([axis]) for axis in alone) <= SHORT and structure.order[0] not in alone
    return [] if choose.flag("fuse", is_busy if is_nested else is_fine) else main


def _ways_to_part(structure: Structure, misfits: Sequence[Reduction]) -> Iterator[Step]:
    """Steps that may put `misfits` in another kernel than the other reductions, the cheapest first."""
    kernel = structure.kernel
    operands = [operand for reduction in misfits for operand in reduction.components[0].operands]
    upstream = set(nodes_of(operands))
    if feeding := [r for r in structure.reductions if r not in misfits and not upstream.isdisjoint(r.components)]:
        if max(map(structure.work, misfits)) * MINOR < max(map(structure.work, feeding)):
            yield _store([operand for operand in operands if operand.operands])
        yield _store(_handovers(structure, feeding))
    if waited_for := [reduction for reduction in misfits if reduction in structure.reused]:
        yield _store(_handovers(structure, waited_for))
    ends = [component for reduction in misfits for component in reduction.components]
    moved = [write.buffer.name for write in kernel.writes if not set(ends).isdisjoint(nodes_of([write.node]))]
    yield Step("separate", (moved,))
    yield _store(ends)


def _handovers(structure: Structure, reductions: Sequence[Reduction]) -> list[Node]:
    """A cut comes as late as it can, so that the small steps after a reduction are taken once."""
    return [node for reduction in reductions for node in structure.handovers[reduction] or reduction.components]


def _store(nodes: Sequence[Node]) -> Step:
    return Step("store_at", (list(dict.fromkeys(node.name for node in nodes)), "global"))


def _take_one(schedule: Schedule, number: int, steps: Iterable[Step]) -> bool:
    """Takes the first step that leaves less to compute in every kernel that it makes. So cutting comes to an end."""
    before = _computed(schedule.kernels[number])
    for step in steps:
        trial = schedule.copy()
        try:
            trial.apply(step._replace(kernel=number))
        except ScheduleError:
            continue
        made = trial.kernels[number : number + 1 + len(trial.kernels) - len(schedule.kernels)]
        if all(_computed(kernel) < before for kernel in made):
            schedule.kernels, schedule.steps = trial.kernels, trial.steps
            return True
    return False


def _computed(kernel: Kernel) -> int:
    return sum(bool(node.operands) for node in kernel.tensors.values())
