"""The rules for what a block covers by itself: whole cache lines, and the axes that it reduces."""

from __future__ import annotations

import math

from autofuse.errors import ScheduleError
from autofuse.ir.device import LINE, MAX_THREADS, REGISTERS, SECTOR, WARP
from autofuse.space.dealer import Dealer, next_power, size
from autofuse.space.gpu.vectors import Vectors
from autofuse.space.passes import needs_all_blocks

BLOCKS = (64, 128, 256, 512, 1024)
WORKING_REGISTERS = 40  # what a thread needs beside the data that it holds
PORTABLE_CLUSTER = 8  # few larger clusters find room at the same time
HELD_BYTES = 2**19  # a tile that a cluster holds with ease


def cover_cache_lines(dealer: Dealer, vectors: Vectors) -> None:
    """Where most of a block's threads will run along some slower axis, a few first run along the fastest."""
    structure, layers = dealer.structure, dealer.layers
    spread = dealer.among(structure.spread)
    row = [loop for loop in dealer.left if structure.order[0] in dealer.axes_of(loop)]
    if vectors.needs_whole_rows and row and row[0] not in spread:
        dealer.take_all(dealer.take(row[0], min(size(*row), 128), layers.threads), layers.unrolled)
        return
    run = size(*layers.vectors[-1:]) * structure.itemsize
    longest = max(spread or dealer.among(vectors.across), key=size, default=None)
    faster = dealer.left[: dealer.left.index(longest)] if longest else []
    if not faster or (faster[0] in spread and size(faster[0]) * run >= LINE // 2):
        return
    height, columns = size(*spread), size(*dealer.among(structure.outer))
    if not spread:
        wanted = max(LINE, 8 * run)
    elif height <= 8 or (not structure.reused and (height <= 32 or columns >= 512 * dealer.device.processors)):
        wanted = 256 * run  # a thread has a column to itself
    elif structure.reused:  # a tall tile must stay narrow to fit on the chip
        wanted = min(max(HELD_BYTES // height, SECTOR), 2 * LINE)
    elif needs_all_blocks(structure, dealer.choose):
        wanted = 4 * LINE
    else:  # narrower where whole lines would make too few blocks
        wanted = min(max(columns * run // (2 * dealer.device.processors), SECTOR), LINE)
    lanes = -(-dealer.choose.number("line", (16, 32, 64, 128, 256, 512, 1024, 4096), wanted) // run)
    for loop in faster:
        if not dealer.is_outer(loop) and (loop not in spread or size(loop) > WARP):
            break
        is_whole = not dealer.is_outer(loop) or size(loop) <= lanes * 1.5
        count = min(size(loop) if is_whole else next_power(lanes), MAX_THREADS // size(*layers.threads))
        dealer.take(loop, count, layers.threads)
        lanes = -(-lanes // count)


def deal_inner_axes(dealer: Dealer, vectors: Vectors) -> int | None:
    """Returns the threads that a block should have, if the reduced axes decide that."""
    block = _spread(dealer, vectors) if dealer.among(dealer.structure.spread) else None
    for loop in [loop for loop in dealer.left if not dealer.is_outer(loop)]:
        count = dealer.choose.number("nested_unroll", (1, 2, 4, 8, 16, 32), 16 if not dealer.layers.nested else 1)
        count = size(loop) if size(loop) <= count else math.gcd(count, size(loop))
        dealer.take_all(dealer.take(loop, count, dealer.layers.nested), dealer.layers.serial)
    return block


def resident_blocks(dealer: Dealer) -> int:
    """How many blocks share a reduction. The default fills the device once."""
    resident = 640 if dealer.structure.keeps_columns else MAX_THREADS  # threads; partial results take many registers
    waves = dealer.choose.number("waves", (1, 2, 3, 4, 6, 8, 16), resident / max(size(*dealer.layers.threads), 128))
    return dealer.device.processors * waves


def _spread(dealer: Dealer, vectors: Vectors) -> int:
    """Divides the main reduced axes among threads, a cluster, registers and, if need be, a serial loop and the grid."""
    structure, layers, choose = dealer.structure, dealer.layers, dealer.choose
    loops = dealer.merge(dealer.among(structure.spread))
    lanes, steps, tiles = size(*layers.threads), size(*loops), size(*dealer.among(structure.outer))
    is_divided = needs_all_blocks(structure, choose)
    slots = choose.number("slots", (1, 2, 4, 8, 16, 32, 64), _ideal_slots(dealer, vectors, steps, tiles))
    wanted = -(-steps // slots) * lanes
    ideal = 512 if is_divided else _ideal_block(dealer, wanted, tiles, slots * vectors.words)
    block, cluster = choose.number("threads", BLOCKS, ideal), 1
    if dealer.device.max_cluster > 1 and steps * lanes >= 512 and not is_divided and not vectors.staged:
        needed = wanted / block
        if not structure.reused:  # then a cluster serves only to keep the device busy
            needed = min(steps * lanes / (16 * block), 2 * dealer.device.processors / tiles)
        sizes = [count for count in (1, 2, 4, 8, 16) if count <= dealer.device.max_cluster]
        cluster = choose.number("cluster", sizes, next_power(needed))
    loops = dealer.take_from(loops, _in_whole_warps(-(-steps // (slots * cluster)), lanes, block), layers.threads)
    if longest := max(loops, key=size, default=None):
        dealer.take(longest, min(cluster, next_power(size(longest))), layers.cluster)
    _hold_or_stream(dealer, vectors, slots, tiles if is_divided else None)
    return block


def _hold_or_stream(dealer: Dealer, vectors: Vectors, slots: int, divided_tiles: int | None) -> None:
    """A thread holds its share of the reduced axes in registers, or else goes through it a few `slots` at a time."""
    structure, layers, choose = dealer.structure, dealer.layers, dealer.choose
    loops = dealer.among(structure.spread)
    share = size(*loops)
    room = max((min(REGISTERS // size(*layers.threads), 255) - WORKING_REGISTERS) // vectors.words, 1)
    if structure.crossing or vectors.needs_whole_rows:
        if share > 256 // size(*layers.vectors) and choose.choices:
            raise ScheduleError("a thread cannot hold its share of a row")
        return dealer.take_each(loops, layers.unrolled)
    is_few = share <= max(slots, 16 // vectors.words)
    if share <= room and not divided_tiles and (is_few or (structure.reused and choose.flag("hold", True))):
        return dealer.take_each(loops, layers.unrolled)
    loops = dealer.take_from(loops, min(slots, share, next_power(room + 1) // 2, 8), layers.unrolled)
    if divided_tiles and (longest := max(loops, key=size, default=None)):
        dealer.take(longest, min(size(longest), resident_blocks(dealer) // divided_tiles), layers.parts)
    dealer.take_each(dealer.among(structure.spread), layers.serial)


def _ideal_block(dealer: Dealer, wanted: int, tiles: int, held: int) -> int:
    """Each of `tiles` wants so many threads, with `held` registers of data in each."""
    structure, device = dealer.structure, dealer.device
    if structure.keeps_columns:
        return 512
    is_thin = structure.reused and held <= 32 and tiles * 2 <= device.processors
    if is_thin and device.max_cluster > 1:  # one block for each multiprocessor
        return max(next_power(wanted / min(PORTABLE_CLUSTER, device.processors // tiles)), 128)
    if not structure.reused and (tiles >= 16 * device.processors or size(*dealer.layers.threads) >= 128):
        return 128
    # While one block reduces, others on its multiprocessor keep memory busy. So a cluster's blocks are small.
    if structure.reused and 512 < wanted <= 256 * device.max_cluster:
        is_one_wave = structure.moved_bytes < device.cache_bytes and wanted <= 128 * device.max_cluster
        return 128 if is_one_wave else 256
    return min(max(next_power(wanted), 128), 512)


def _ideal_slots(dealer: Dealer, vectors: Vectors, steps: int, tiles: int) -> float:
    """The vectors of a row that one thread should have in flight."""
    structure, lanes = dealer.structure, size(*dealer.layers.threads)
    if structure.keeps_columns:  # each slot costs an accumulator for every lane
        return next_power(steps / 512)
    # With little work, spread it thin to keep the device busy.
    plenty = max(tiles * lanes * steps / (dealer.device.processors * 512), 1)
    if vectors.staged:
        return min(32, 4 * plenty)
    if any(not dealer.is_outer(loop) and not dealer.axes_of(loop) <= structure.spread for loop in dealer.left):
        return max(steps, 8) if steps <= 8 else 4  # an exchange would be repeated in each iteration of that loop
    in_flight = min(16 / vectors.words, 16)
    if structure.reused:  # long rows are packed tight, to fit on the chip
        registers = 32 if steps * lanes * vectors.words <= 32 * 128 * dealer.device.max_cluster else 64
        in_flight = min(max(in_flight, steps * lanes / 128), registers / vectors.words)
    return min(in_flight, 2 * plenty, steps * lanes / 4)


def _in_whole_warps(threads: int, lanes: int, block: int) -> int:
    """About `threads`, such that with `lanes` of each they fill a power-of-two part of a warp, or whole warps."""
    unit, most = WARP // math.gcd(lanes, WARP), max(block // lanes, 1)
    threads = min(most, next_power(threads) if threads <= unit else -(-threads // unit) * unit)
    return threads - threads % unit if threads > unit else threads
