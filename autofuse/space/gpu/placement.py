"""The rule for where tensors live: in shared memory, in registers for a whole tile, or loaded at each use."""

from __future__ import annotations

from autofuse.errors import ScheduleError
from autofuse.ir.device import REGISTERS, WARP
from autofuse.space.dealer import Dealer, size
from autofuse.space.gpu.vectors import Vectors

HEADROOMS = (32, 48, 64, 255)  # registers beside those that hold data
RESIDENT_THREADS = 2048
MOST_ELEMENTS = 320  # unrolled in one thread


def place_tensors(dealer: Dealer, vectors: Vectors, follows_a_pass: bool) -> None:
    structure, layers, choose = dealer.structure, dealer.layers, dealer.choose
    steps = size(*layers.unrolled)
    if steps * size(*layers.vectors) > MOST_ELEMENTS and choose.choices:
        raise ScheduleError("a thread would unroll too many elements")
    staged = sorted({access.buffer.name for access in vectors.staged})
    for name in staged:
        dealer.attempt("cache", name, "shared", layers.serial[-1] if layers.serial else None)

    # Loading a whole tile before its first use keeps many loads in flight, and lets later passes do without any.
    major = {access.buffer.name for access in structure.major}
    reads = list(dict.fromkeys(access.buffer.name for access in dealer.kernel.accesses if not access.is_write))
    if steps > 1:
        held = [name for name in reads if name in major]
        if len(held) < len(reads) and choose.flag("hold_minor", steps <= 4 or bool(structure.crossing)):
            held = reads
        kept = [name for name in structure.worth_keeping if name in dealer.kernel.tensors]
        for name in [*held, *(kept if kept and choose.flag("keep", False) else [])]:
            if name not in staged:
                dealer.step("compute_at", name, layers.around[-1] if layers.around else None)

    if layers.vectors and structure.moved_bytes > dealer.device.cache_bytes // 8:
        hint = choose.pick("stream", ("none", "reads", "writes", "both"), "both" if follows_a_pass else "none")
        written = {write.buffer.name for write in dealer.kernel.writes}
        for name in sorted(major & (set(reads) ^ written)):
            if hint in ("both", "writes" if name in written else "reads"):
                dealer.step("stream", name)

    if structure.reductions and not staged and structure.moved_bytes > dealer.device.cache_bytes // 2:
        _prefetch(dealer)

    if structure.reused or layers.serial:
        _limit_registers(dealer, steps * vectors.words)


def _limit_registers(dealer: Dealer, held: int) -> None:
    """Left alone, the native compiler takes all the registers it can, and then few blocks fit on a multiprocessor."""
    headroom = dealer.choose.pick("headroom", HEADROOMS, HEADROOMS[-1])
    threads = -(-size(*dealer.layers.threads) // WARP) * WARP
    blocks = min(REGISTERS // (threads * (held + headroom)), RESIDENT_THREADS // threads, 32)
    if headroom < HEADROOMS[-1] and blocks > 1:
        dealer.step("occupy", blocks)


def _prefetch(dealer: Dealer) -> None:
    """Runs some megabytes ahead of the sweep through the data."""
    structure, layers, loops = dealer.structure, dealer.layers, dealer.layers.sweep
    reads = {read.buffer for read in structure.major if not read.is_write and not read.address.has_lookups}
    if not loops or not reads:
        return
    # Memory idles while a block exchanges results, unless they stay within a part of a warp.
    pays = bool(structure.reused) and size(*(loop for loop in layers.threads if not dealer.is_outer(loop))) >= WARP // 2
    ahead = dealer.choose.pick("prefetch", (0, 2, 4, 8), 4 if pays else 0) * 2**20
    distance = max(round(size(*loops) * ahead / sum(buffer.nbytes for buffer in reads)), 1)
    if ahead and distance < size(*loops):
        for name in sorted(buffer.name for buffer in reads):
            dealer.step("prefetch", name, *loops, distance)
