"""How many times a kernel's data comes from memory: whether a tile can stay on the chip, and what to do if not."""

from __future__ import annotations

from collections.abc import Sequence

from autofuse.ir.device import LINE, SECTOR, Device
from autofuse.ir.rewrites import DependentPair
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.space.choices import Chooser
from autofuse.space.structure import SHORT, Structure, volume

KIB = 2**10
HALF_LINE = LINE // 2  # bytes; memory is slow to deliver shorter pieces
LONG = 1024  # elements that make a reduction worth dividing, or an exchange worth saving
CACHED = 2**17  # elements that a second pass still finds in a CPU core's own cache


def needs_all_blocks(structure: Structure, choose: Chooser) -> bool:
    """Whether the reduced axes are divided over the grid too. What waits for the result then takes a second pass."""
    if volume(structure.spread) < LONG or structure.crossing or structure.all_local:
        return False
    if any(r.reduced != structure.spread and r not in structure.reused for r in structure.local):
        return False
    # Neighbours along a fast outer axis belong to one tile.
    fastest = structure.order[0]
    width = min(volume([fastest]), HALF_LINE // structure.itemsize) if fastest in structure.outer else 1
    tiles = -(-volume(structure.outer) // width)
    pays = _pays_to_divide_on_gpu if structure.kernel.device.is_gpu else _pays_to_divide_on_cpu
    return choose.flag("divide", pays(structure, width, tiles))


def _pays_to_divide_on_cpu(structure: Structure, width: int, tiles: int) -> bool:
    fastest, length = structure.order[0], volume(structure.spread)
    is_strided = volume([fastest]) < SHORT or fastest in structure.outer  # which defeats the hardware's prefetching
    return is_strided or (tiles < 4 * structure.kernel.device.processors and length * width > CACHED // 2)


def _pays_to_divide_on_gpu(structure: Structure, width: int, tiles: int) -> bool:
    device, fastest, length = structure.kernel.device, structure.order[0], volume(structure.spread)
    tile_bytes, run_bytes = length * width * structure.itemsize, volume([fastest]) * structure.itemsize
    if not structure.reused and width > 1:  # no second pass is at stake
        return tiles < 8 * device.processors and tile_bytes > 256 * KIB
    is_idle = tiles * device.max_cluster * 2 < device.processors and tile_bytes > device.max_cluster * 32 * KIB
    overflows = tile_bytes > _on_chip(device) and (width > 1 or tiles < device.processors)
    # A tile too tall for whole cache lines wastes memory's bandwidth, unless the cache makes up for it.
    whole_lines = length * LINE * sum(map(structure.is_large, structure.reads))
    is_tall = width > 1 and whole_lines > _on_chip(device) // 2 and structure.moved_bytes > device.cache_bytes * 0.6
    # Short pieces of a row that fill no whole vectors are read better by a pass that is free to run along them.
    is_ragged = fastest in structure.spread and run_bytes < HALF_LINE and run_bytes % MAX_ALIGNMENT != 0
    return is_idle or overflows or is_tall or (is_ragged and tile_bytes > 32 * KIB)


def pays_to_merge(structure: Structure, pairs: Sequence[DependentPair]) -> bool:
    """Merging saves a pass over memory or, if the data stays on the chip, just an exchange."""
    device, length = structure.kernel.device, volume(structure.spread)
    if not device.is_gpu:
        return length > CACHED
    firsts = {pair.first.fold for pair in pairs}
    is_last_pass = all(reduction.components[0].fold in firsts for reduction in structure.reused)
    if is_last_pass and not any(access.is_write and structure.is_large(access) for access in structure.major):
        return True  # nothing needs to be held any more
    if structure.order[0] not in structure.spread:
        return length * SECTOR > _on_chip(device)
    is_free = all(pair.reducer == "moments" for pair in pairs)  # rescaling takes one more exponential for each element
    return length * structure.itemsize > _on_chip(device) or (is_free and length > LONG)


def _on_chip(device: Device) -> int:
    """The bytes that the registers of one cluster can hold."""
    return device.max_cluster * 128 * KIB
