"""Turns the dealt loops into a nest, and chooses where each tensor lives in it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from autofuse.errors import ScheduleError
from autofuse.ir.device import REGISTERS
from autofuse.ir.domain import Access, Reduction
from autofuse.ir.index import Var
from autofuse.space.choices import Chooser
from autofuse.space.editor import Editor, size

MOST_ELEMENTS = 320  # unrolled in one thread


@dataclass
class Layers:
    """The loops of each kind, outermost first. The nest has the layers in this order."""

    grid: list[Var] = field(default_factory=list)
    cluster: list[Var] = field(default_factory=list)
    threads: list[Var] = field(default_factory=list)
    serial: list[Var] = field(default_factory=list)
    nested: list[Var] = field(default_factory=list)  # unrolled, but outside what a thread holds
    unrolled: list[Var] = field(default_factory=list)
    vectors: list[Var] = field(default_factory=list)
    staged: list[Access] = field(default_factory=list)
    keeps_rows_whole: bool = False
    partial: Sequence[Reduction] = ()  # the reductions that the first grid loop divides

    @property
    def thread_count(self) -> int:
        return math.prod(map(size, self.threads))

    def factor(self, reductions: Sequence[Reduction], parts: Var | None) -> None:
        if parts:
            self.grid.insert(0, parts)
            self.partial = reductions

    def words_per_step(self, editor: Editor) -> int:
        """The registers that the major operands take for one vector."""
        lanes = math.prod(map(size, self.vectors))
        buffers = {access.buffer for access in editor.structure.major if not access.is_write}
        return max(sum(-(-lanes * buffer.dtype.itemsize // 4) for buffer in buffers), 1)


def place_tensors(editor: Editor, choose: Chooser, layers: Layers) -> None:
    structure = editor.structure
    around = [*layers.grid, *layers.cluster, *layers.threads, *layers.serial, *layers.nested]
    editor.arrange([*around, *layers.unrolled, *layers.vectors])
    if layers.partial:
        editor.step("rfactor", [reduction.name for reduction in layers.partial], layers.grid[0].name, "global")
    for how, loops in [("grid", layers.grid), ("cluster", layers.cluster), ("thread", layers.threads)]:
        editor.mark(how, loops)
    editor.mark("unroll", layers.nested + layers.unrolled)
    for loop in reversed(layers.vectors):
        if not editor.attempt("vectorize", loop):
            editor.mark("unroll", [loop])

    steps = math.prod(map(size, layers.unrolled))
    if steps * math.prod(map(size, layers.vectors)) > MOST_ELEMENTS and choose.choices:
        raise ScheduleError("a thread would unroll too many elements")
    position = around[-1] if around else None
    staged = {access.buffer.name for access in layers.staged}
    major = {access.buffer.name for access in structure.major}
    reads = dict.fromkeys(access.buffer.name for access in editor.kernel.accesses if not access.is_write)
    minor = [name for name in reads if name not in major]
    holds_minor = bool(minor) and steps > 1 and choose.flag("hold_minor", steps <= 4 or bool(structure.crossing))
    for name in sorted(staged):
        editor.attempt("cache", name, "shared", layers.serial[-1] if layers.serial else None)
    for name in reads:
        if name not in staged and steps > 1 and (name in major or holds_minor):
            editor.step("compute_at", name, position)
    kept = [name for name in structure.worth_keeping if name in editor.kernel.tensors]
    if kept and steps > 1 and choose.flag("keep", False):
        for name in kept:
            editor.step("compute_at", name, position)

    if layers.vectors and structure.moved_bytes > editor.kernel.device.cache_bytes // 8:
        hint = choose.pick("stream", ("none", "reads", "writes", "both"), "none")
        written = {write.buffer.name for write in editor.kernel.writes}
        for name in sorted(major & (set(reads) ^ written)):
            if hint in ("both", "writes" if name in written else "reads"):
                editor.step("stream", name)
    if structure.reductions and (blocks := choose.pick("occupancy", (0, 1, 2, 3, 4, 6, 8), 0)):
        registers = REGISTERS // (blocks * max(layers.thread_count, 32))
        if registers < max(steps * layers.words_per_step(editor) + 16, 32):
            raise ScheduleError(f"{blocks} blocks leave each thread too few registers")
        editor.step("occupy", blocks)
