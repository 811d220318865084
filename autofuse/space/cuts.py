"""Choices about the graph, made before any loop is touched: which reductions merge, and where the kernel is cut."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from autofuse.errors import ScheduleError
from autofuse.ir.domain import Reduction
from autofuse.ir.graph import Node, nodes_of
from autofuse.ir.kernel import Kernel
from autofuse.ir.rewrites import dependent_pairs
from autofuse.ir.schedule import Schedule, Step
from autofuse.space.choices import Chooser
from autofuse.space.passes import needs_all_blocks, pays_to_merge
from autofuse.space.segments import segment_ends
from autofuse.space.structure import MINOR, SHORT, Structure, volume
from autofuse.space.tables import tables

BUSY_THREADS = 256  # for each multiprocessor
ROW_IN_BLOCK = 16384  # the most partial results that a block keeps in registers


def reshape_graph(schedule: Schedule, number: int, structure: Structure, choose: Chooser) -> Structure | None:
    """The structure by which to schedule the kernel, or None after a step that has replaced the kernel."""
    if (ends := segment_ends(structure.kernel)) and _take_one(schedule, number, [_store(ends)]):
        return None
    if (small := tables(structure, choose)) and _take_one(schedule, number, [_store(small)]):
        return None
    if not structure.reductions or not structure.axes:
        return structure
    if misfits := _misfits(structure, choose):
        if _take_one(schedule, number, _ways_to_part(structure, misfits)):
            return None
        structure = Structure(structure.kernel, all_local=True)
    is_divided = needs_all_blocks(structure, choose)
    pairs = dependent_pairs(structure.kernel.tensors.values())
    if pairs and choose.flag("merge", is_divided or pays_to_merge(structure, pairs)):
        schedule.merge_reductions([pair.second.name for pair in pairs], kernel=number)
        return None
    # Only a whole result that nothing in its kernel waits for can be left partial.
    if is_divided and (needed := [r for r in structure.reductions if r in structure.reused or not r.is_whole]):
        is_cut = _take_one(schedule, number, [_store(_handovers(structure, needed))])
        return None if is_cut else Structure(structure.kernel, all_local=True)
    return structure


def _misfits(structure: Structure, choose: Chooser) -> list[Reduction]:
    """The reductions that do not suit the way in which blocks share the work."""
    outer, walked, crossing = structure.outer, structure.walked, structure.crossing
    most = max(map(structure.work, structure.reductions))

    def is_walked(reduction: Reduction) -> bool:
        """Whether blocks that go along the walked axes leave it whole partial results."""
        is_along = bool(walked) and reduction.reduced & outer == walked
        return is_along and outer <= reduction.kept | reduction.reduced and reduction.is_whole

    return (
        [r for r in crossing if r in structure.reused or structure.work(r) * MINOR < most]
        or [r for r in crossing if not is_walked(r)]
        or (crossing if crossing and not _takes_one_pass(structure, choose) else [])
        or _crowding(structure, choose)
    )


def _takes_one_pass(structure: Structure, choose: Chooser) -> bool:
    """Whether a block keeps the partial results of the crossing reductions while it finishes the local ones."""
    outer, spread = structure.outer, structure.spread
    is_row = structure.axes == outer | spread and structure.order[0] in spread and volume(spread) <= 2 * ROW_IN_BLOCK
    fits = is_row and all(volume(reduction.kept - outer) <= ROW_IN_BLOCK for reduction in structure.crossing)
    return fits and choose.flag("one_pass", volume(outer) >= 4 * structure.kernel.device.processors)


def _crowding(structure: Structure, choose: Chooser) -> list[Reduction]:
    """The main reductions, if sharing their threads would leave other axes too little parallelism."""
    outer, spread, device = structure.outer, structure.spread, structure.kernel.device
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
