"""Rules that deal a kernel's axes out to vectors, threads, registers, clusters and blocks.

They work from the fastest axis outwards, and each takes its share off the loops that the last one left.
"""

from __future__ import annotations

import math

from autofuse.errors import ScheduleError
from autofuse.ir.device import MAX_THREADS, REGISTERS, WARP
from autofuse.ir.domain import Access
from autofuse.ir.index import Var
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.space.choices import Chooser
from autofuse.space.cuts import needs_all_blocks
from autofuse.space.editor import Editor, size
from autofuse.space.gpu_memory import Layers, place_tensors
from autofuse.space.structure import volume

LINE = 128  # bytes in a cache line
RESIDENT_THREADS = 2048
WHOLE_ROW = 8  # elements; a thread takes several rows this short as one run of vectors
STAGED_ROW = 1024  # bytes; a ragged row this short goes through shared memory by default


def schedule_for_gpu(editor: Editor, choose: Chooser, follows_a_pass: bool) -> None:
    _Dealer(editor, choose).deal(follows_a_pass)


def _next_power(count: float) -> int:
    return 1 << (math.ceil(max(count, 1)) - 1).bit_length()


class _Dealer:
    def __init__(self, editor: Editor, choose: Chooser) -> None:
        self.editor, self.choose, self.structure = editor, choose, editor.structure
        self.device, self.layers = editor.kernel.device, Layers()
        self.itemsize = max(access.buffer.dtype.itemsize for access in self.structure.major)
        self.left: list[Var] = editor.collapsed(MAX_ALIGNMENT // self.itemsize)  # fastest first
        self.block = 0  # the threads that a block should have

    def deal(self, follows_a_pass: bool) -> None:
        if self.left:
            across = self._vectors()
            self._cache_lines(across)
            self._spread()
            self._nested()
            self._outer(follows_a_pass)
        place_tensors(self.editor, self.choose, self.layers)

    def _take(self, loop: Var, count: int, layer: list[Var]) -> Var | None:
        """Moves the innermost `count` iterations of `loop` to `layer`, outside those that it has already."""
        rest, taken = self.editor.take(loop, count)
        self.left = [rest if other == loop else other for other in self.left if other != loop or rest]  # type: ignore[misc]
        layer[:0] = [taken] if taken else []
        return rest

    def _among(self, axes: frozenset[Var]) -> list[Var]:
        return [loop for loop in self.left if self.editor.axes_of(loop) <= axes]

    def _merge(self, loops: list[Var]) -> Var | None:
        merged = self.editor.merged(loops)
        self.left = (
            [merged if loop == loops[0] else loop for loop in self.left if loop not in loops[1:]]
            if loops
            else self.left
        )  # type: ignore[misc]
        return merged

    def _vectors(self) -> frozenset[Var]:
        """Returns the axes of a second fastest loop, if the operands disagree on which that is."""
        editor, fastest, layers = self.editor, self.left[0], self.layers
        leading = editor.leading(fastest)
        second = next((loop for loop in self.left[1:] if set(editor.leading(loop)) - set(leading)), None)
        across = editor.axes_of(second) if second else frozenset()
        ideal = MAX_ALIGNMENT // self.itemsize
        while (
            ideal > 2
            and volume(self.structure.axes) < ideal * WARP * self.device.processors
            and not self.structure.reductions
        ):
            ideal //= 2
        width = self.choose.number("vector", (1, 2, 4, 8, 16), ideal)
        if leading and width > 1:
            self._vectors_along(fastest, leading, width)
        if (
            second in self.left
            and second
            and self.choose.flag("tile", bool(layers.vectors) or size(second) <= WHOLE_ROW)
        ):
            lagging = editor.leading(second)
            count = min(width, max(editor.proved_width(access, second) for access in lagging))
            is_short = isinstance(second.extent, int) and second.extent <= WHOLE_ROW
            count = size(second) if is_short else self.choose.number("tile_vector", (1, 2, 4, 8, 16), count)
            if count * math.prod(map(size, layers.vectors)) <= 128:
                self._take(second, count, layers.vectors)
        if second in self.left and second and size(second) >= 16 and self.choose.flag("transpose", True):
            layers.staged += [
                access for access in editor.leading(second) if not access.is_write and self._is_plain(access)
            ]
        return across

    def _vectors_along(self, fastest: Var, leading: list[Access], width: int) -> None:
        editor, layers = self.editor, self.layers
        proved = [editor.proved_width(access, fastest) for access in leading]
        narrow = min(width, max(proved), _next_power(size(fastest)))
        if min(proved) >= width:
            self._take(fastest, narrow, layers.vectors)
            return
        following = self.left[1] if len(self.left) > 1 else None
        is_packed = (
            following is not None
            and isinstance(fastest.extent, int)
            and len(self.left) == 2
            and editor.axes_of(following) <= self.structure.outer
            and not self.structure.crossing
            and all(self._is_plain(access) and editor.continues(fastest, following, [access]) for access in leading)
        )
        row_bytes = size(fastest) * self.itemsize
        if narrow >= width or narrow * self.itemsize >= 8:
            default = "narrow"
        elif is_packed and row_bytes <= STAGED_ROW:
            default = "whole" if row_bytes <= 12 else "stage"
        else:
            default = "window" if row_bytes >= 256 else "narrow"
        way = self.choose.pick("ragged", ("narrow", "window", "whole", "stage"), default)
        if way == "window" and (
            window := editor.aligned(
                fastest, leading[0], min(width, leading[0].buffer.alignment // leading[0].buffer.dtype.itemsize)
            )
        ):
            self.left[0] = window
            self._take(window, width, layers.vectors)
        elif way == "whole" and is_packed and following and size(fastest) <= WHOLE_ROW:
            self._take(fastest, size(fastest), layers.vectors)
            self._take(following, width // math.gcd(width, size(fastest)), layers.vectors)
        else:
            if way == "stage" and isinstance(fastest.extent, int) and row_bytes <= 8 * STAGED_ROW:
                layers.staged += [access for access, known in zip(leading, proved, strict=True) if known < width]
                layers.keeps_rows_whole = True
            self._take(fastest, narrow if narrow * self.itemsize >= 4 else 1, layers.vectors)

    def _is_plain(self, access: Access) -> bool:
        """Whether it is the tensor's only access, and linear in every loop."""
        address = self.editor.address(access)
        is_only = sum(other.buffer is access.buffer for other in self.editor.kernel.accesses) == 1
        return (
            is_only and not address.has_lookups and all(address.stride(loop) is not None for loop in address.variables)
        )

    def _cache_lines(self, across: frozenset[Var]) -> None:
        """Where the threads of a block will run along some slower axis, a few first cover whole lines of the fastest."""
        structure, layers, editor = self.structure, self.layers, self.editor
        fastest = structure.order[0]
        run = math.prod(size(loop) for loop in layers.vectors if fastest in editor.axes_of(loop)) * self.itemsize
        spread = self._among(structure.spread)
        if layers.keeps_rows_whole and not spread:
            for loop in [loop for loop in self.left if fastest in editor.axes_of(loop)]:
                self._take(loop, min(size(loop), 256), layers.threads)
            self.left = [
                loop for loop in self.left if fastest not in editor.axes_of(loop) or layers.unrolled.append(loop)
            ]  # type: ignore[func-returns-value]
            return
        longest = max(spread, key=size, default=None) or next(iter(self._among(across)), None)
        faster = self.left[: self.left.index(longest)] if longest else []
        is_row = bool(faster) and faster[0] in spread and size(faster[0]) * run >= LINE // 2
        if not faster or is_row:
            return
        # A tall tile must stay narrow to fit on the chip.
        height = math.prod(map(size, spread))
        if structure.reused:
            wanted = min(max(2**19 // height, 32), 4 * LINE)
        else:
            wanted = 4 * LINE if needs_all_blocks(structure, self.choose) or height <= 64 else LINE
        if spread and height <= 32:
            wanted = 256 * run
        lanes = self.choose.number(
            "lanes", (1, 2, 4, 8, 16, 32, 64, 128, 256), wanted / run if spread else max(8, LINE // run)
        )
        for loop in faster:
            is_inner = not editor.axes_of(loop) <= structure.outer
            if is_inner and (loop not in spread or size(loop) > WARP):
                break
            count = size(loop) if is_inner or size(loop) <= lanes * 1.5 else _next_power(lanes)
            self._take(loop, count, layers.threads)
            lanes = max(-(-lanes // count), 1)

    def _spread(self) -> None:
        """Divides the main reduced axes among threads, a cluster, registers and, if need be, a serial loop and the grid."""
        structure, layers, choose = self.structure, self.layers, self.choose
        loop = self._merge(self._among(structure.spread))
        if loop is None:
            return
        lanes, steps = layers.thread_count, size(loop)
        is_divided = needs_all_blocks(structure, choose)
        words = layers.words_per_step(self.editor)
        tiles = max(math.prod(map(size, self._among(structure.outer))), 1)
        in_flight = min(max(16 // words, 1), 32 if layers.staged else 16)
        # Few tiles are spread thin, to keep the device busy; long ones are packed tight, to fit on the chip.
        plenty = tiles * lanes * steps / (self.device.processors * 512)
        ideal = max(min(in_flight, plenty), 1)
        if structure.reused and not structure.crossing:
            ideal = min(max(ideal, steps * lanes / 256), 64 // words, max(plenty * 2, 1))
        if layers.staged:
            ideal = 32 if plenty > 8 else 8
        slots = choose.number("slots", (1, 2, 4, 8, 16, 32), ideal if not structure.crossing else max(steps // 512, 1))
        wanted = -(-steps // slots) * lanes
        is_short = wanted <= 2 * WARP
        self.block = choose.number(
            "threads",
            (64, 128, 256, 512, 1024),
            128
            if is_short
            else 512
            if wanted > 1024 or structure.crossing or plenty < 1
            else max(_next_power(wanted), 128),
        )
        most = max(self.block // lanes, 1)
        cluster = 1
        if self.device.max_cluster > 1 and steps * lanes >= 512 and not is_divided and not layers.staged:
            needed = (
                wanted / self.block
                if structure.reused
                else min(wanted / self.block, 2 * self.device.processors / tiles)
            )
            sizes = [count for count in (1, 2, 4, 8, 16) if count <= self.device.max_cluster]
            cluster = choose.number("cluster", sizes, _next_power(needed))
        unit = WARP // math.gcd(lanes, WARP)
        threads = -(-steps // (slots * cluster))
        threads = min(most, _next_power(threads) if threads <= unit else -(-threads // unit) * unit)
        threads -= threads % unit if threads > unit else 0
        loop = self._take(loop, threads, layers.threads)
        if loop and cluster > 1:
            loop = self._take(loop, min(cluster, _next_power(size(loop))), layers.cluster)
        if loop is None:
            return
        self.left.remove(loop)
        budget = min(REGISTERS // (threads * lanes), 255) - 40
        fits = size(loop) * words <= max(budget, 8) and not is_divided
        is_held = size(loop) <= slots or bool(structure.crossing) or layers.keeps_rows_whole
        if fits and (is_held or (bool(structure.reused) and choose.flag("hold", True))):
            layers.unrolled.append(loop)
            return
        if structure.crossing and size(loop) > 64:
            raise ScheduleError("a block cannot keep that many partial results")
        loop, unrolled = self.editor.take(
            loop, min(slots, size(loop), max(budget // words, 1), 8) if not structure.crossing else size(loop)
        )
        layers.unrolled += filter(None, [unrolled])
        if is_divided and loop:
            loop, parts = self.editor.take(loop, min(size(loop), self._resident_blocks(threads * lanes) // tiles))
            layers.factor(structure.reductions, parts)
        layers.serial += filter(None, [loop])

    def _resident_blocks(self, threads: int) -> int:
        """How many blocks share a reduction. The default fills the device once."""
        ideal = (RESIDENT_THREADS // 2) / max(threads, 128)
        return self.device.processors * self.choose.number("waves", (1, 2, 3, 4, 6, 8, 16), ideal)

    def _nested(self) -> None:
        """Inner axes that the threads do not divide: each thread runs through them."""
        for loop in reversed([loop for loop in self.left if loop not in self._among(self.structure.outer)]):
            self.left.remove(loop)
            count = self.choose.number("nested_unroll", (1, 2, 4, 8, 16, 32), 8)
            rest, unrolled = self.editor.take(loop, size(loop) if size(loop) <= count else math.gcd(count, size(loop)))
            self.layers.serial += filter(None, [rest])
            self.layers.nested += filter(None, [unrolled])

    def _outer(self, follows_a_pass: bool) -> None:
        """Fills the block with outer iterations, gives each thread a few, and leaves the rest to the grid."""
        structure, layers, choose, editor = self.structure, self.layers, self.choose, self.editor
        if not self.left:
            return
        remaining = math.prod(map(size, self.left))
        plenty = remaining * layers.thread_count / (self.device.processors * 1024)
        block = self.block or choose.number("threads", (64, 128, 256, 512, 1024), 256 if plenty >= 0.25 else 64)
        words = layers.words_per_step(editor) * math.prod(map(size, layers.unrolled))
        reuse = {loop: structure.reuse_along(editor.axes_of(loop)) for loop in self.left}
        reuse |= {loop: 0 for loop in self.left[:1] if structure.order[0] in editor.axes_of(loop)}
        saving = max(reuse.values())
        ideal = (32 if saving > self.itemsize or structure.crossing else 8) // words
        count = choose.number("unroll", (1, 2, 4, 8), min(ideal, plenty, 4))
        unrolled: list[Var] = []
        is_tiled = layers.staged and not layers.keeps_rows_whole
        if is_tiled:  # the staged operand needs whole lines too
            along = next(loop for loop in self.left if editor.address(layers.staged[0]).stride(loop) == 1)
            rest = self._take(
                along, min(max(block // layers.thread_count, 1), _next_power(size(along))), layers.threads
            )
            if rest:
                self._take(
                    rest,
                    min(max(count, LINE * layers.thread_count // (block * self.itemsize)), size(rest), 16),
                    unrolled,
                )
        elif count > 1 and saving and choose.flag("reuse", True):
            best = sorted((loop for loop in self.left if reuse[loop]), key=lambda loop: -reuse[loop])
            along = best[choose.number("reuse_axis", range(3), 0) % len(best)]
            self._take(along, min(count, size(along)), unrolled)
        if len(self.left) > 1 and layers.threads and not layers.staged and choose.flag("swap", False):
            self.left.insert(0, self.left.pop(1))
        if structure.order[0] not in structure.spread and layers.threads and not layers.staged:
            self._fill_across(block)
        loop = self._merge(list(self.left))
        if loop and not is_tiled:
            rows = max(block // layers.thread_count, 1)
            if layers.keeps_rows_whole:  # so that each block starts on a vector
                rows = max(rows - rows % 8, min(8, MAX_THREADS // layers.thread_count))
            busy = max(size(loop) // self.device.processors, WARP // layers.thread_count, 1)
            loop = self._take(
                loop,
                min(rows, _next_power(size(loop)), _next_power(busy) if self.block and not layers.staged else rows),
                layers.threads,
            )
        if loop and count > 1 and not unrolled and not is_tiled:
            loop = self._take(loop, min(count, size(loop)), unrolled)
        layers.unrolled[:0] = unrolled
        if structure.crossing and loop:
            parts = self._resident_blocks(layers.thread_count) // math.prod(map(size, layers.cluster))
            loop, grid = editor.take(loop, min(size(loop), parts))
            layers.factor(structure.crossing, grid)
            layers.serial[:0] = filter(None, [loop])
        elif loop:
            layers.grid.append(loop)
            if follows_a_pass and choose.flag("reverse", True):
                editor.step("reverse", loop)

    def _fill_across(self, block: int) -> None:
        """A tile over two disagreeing fastest axes gives its other threads to the second."""
        second = next(
            (
                loop
                for loop in self.left
                if any(self.editor.axes_of(loop) == self.editor.axes_of(vector) for vector in self.layers.vectors[:-1])
            ),
            None,
        )
        if second and not self.structure.spread:
            self._take(
                second, min(max(block // self.layers.thread_count, 1), _next_power(size(second))), self.layers.threads
            )
