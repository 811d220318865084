"""Rules that deal a kernel's axes out to SIMD lanes, cache tiles and threads."""

from __future__ import annotations

import math

from autofuse.ir.index import Var
from autofuse.space.choices import Chooser
from autofuse.space.cuts import needs_all_blocks
from autofuse.space.editor import Editor, size
from autofuse.space.structure import volume

TASK = 2**14  # elements that make it worth starting a thread
KEPT_ROW = 2**17  # the longest row of which a computed copy stays in the cache


def schedule_for_cpu(editor: Editor, choose: Chooser) -> None:
    structure, device = editor.structure, editor.kernel.device
    native = device.vector_bytes // 4
    left: list[Var | None] = list(editor.collapsed(native))  # fastest first
    if not left:
        return

    def among(axes: frozenset[Var]) -> list[Var]:
        return [loop for loop in left if loop and editor.axes_of(loop) <= axes]

    def take(loop: Var, count: int) -> Var | None:
        left[left.index(loop)], taken = editor.take(loop, min(count, size(loop)))
        return taken

    # SIMD runs along the fastest axis or, if that is too short to fill the lanes, along the next outer one.
    along, short = left[0], None
    assert along is not None
    if size(along) <= 2 * native and (slower := [loop for loop in among(structure.outer) if loop != along]):
        way = choose.pick("simd", ("fastest", "across", "compiler"), "across" if size(along) < native else "fastest")
        if way != "fastest":
            short, along = take(along, size(along)), slower[0] if way == "across" else None
    lanes = tile = row_tile = None
    if along:
        is_outer, axes = editor.axes_of(along) <= structure.outer, editor.axes_of(along)
        ideal = 1 if short or size(along) < 16 * native else 2
        lanes = take(along, native * choose.number("vector", (1, 2, 4, 8), ideal))
        rest = next((loop for loop in among(axes)), None)
        second = next((loop for loop in among(structure.outer - axes) if editor.leading(loop)), None)
        if rest and is_outer and not short and (structure.spread or second):
            # A strip of columns, narrow enough that a second pass finds it in the cache.
            height = volume(structure.spread) if structure.reused else 1
            tile = take(
                rest, choose.number("strip", (1, 2, 4, 8, 16, 32, 64), 2 if second else 2**18 / (height * size(lanes)))
            )
        if second:
            row_tile = take(second, choose.number("tile", (4, 8, 16, 32, 64), 16))

    inner = [loop for loop in left if loop and loop not in among(structure.outer)]
    unrolled = parts = None
    if structure.spread and (spread := among(structure.spread)):
        if (
            any(r.components[0].reducer in ("moments", "rescaled_sum") for r in structure.local)
            or size(spread[0]) > 256
        ):
            index = inner.index(spread[0])
            unrolled = take(spread[0], choose.number("unroll", (1, 2, 4, 8, 16), 8))
            inner[index : index + 1] = [
                loop for loop in among(editor.axes_of(spread[0]) if not unrolled else editor.axes_of(unrolled))
            ]
        if needs_all_blocks(structure, choose) and (spread := among(structure.spread)):
            slowest = max(spread, key=size)
            parts, share = editor.take(slowest, -(-size(slowest) // (4 * device.processors)))
            inner[inner.index(slowest) : inner.index(slowest) + 1] = filter(None, [share])

    # The outer loops that make up one task stay serial, and the rest are shared among the threads.
    outer, serial = among(structure.outer), []
    reuse = [loop for loop in outer[1:] if structure.worth_keeping and structure.reuse_along(editor.axes_of(loop))]
    halo = None
    if reuse and not structure.reductions and (rows := choose.number("halo", (1, 2, 4, 8, 16), 1)) > 1:
        halo = take(reuse[0], rows)
        outer = among(structure.outer)
    work = math.prod(map(size, [lanes, tile, row_tile, short, unrolled, halo, *inner]))
    task = max(TASK, volume(structure.axes) // (8 * device.processors) if structure.crossing else 0)
    while outer and work < task:
        rest, taken = editor.take(
            outer[0], min(size(outer[0]), -(-task // work)) if size(outer[0]) * work > 2 * task else size(outer[0])
        )
        serial += filter(None, [taken])
        work *= size(taken)
        outer[:1] = filter(None, [rest])
        if rest:
            break

    around = [parts, *reversed(outer), *reversed(serial)]
    editor.arrange([*around, row_tile, *reversed(inner), tile, halo, unrolled, short, lanes])
    if parts or (structure.crossing and outer):
        names = [reduction.name for reduction in (structure.reductions if parts else structure.crossing)]
        editor.step("rfactor", names, [loop.name for loop in ([parts] if parts else outer)], "global")
    if lanes and (folding := [r.name for r in editor.kernel.reductions if editor.kernel.folds(r, lanes)]):
        editor.step("rfactor", folding, lanes.name)
    editor.mark("grid", [parts, *outer])
    editor.mark("unroll", [unrolled, short])
    editor.mark("vectorize", [lanes])
    kept = [name for name in structure.worth_keeping if name in editor.kernel.tensors]
    fits = math.prod(map(size, [lanes, tile, short, unrolled, *inner])) <= KEPT_ROW
    if kept and fits and (halo or (structure.reused and choose.flag("keep", True))):
        for name in kept:
            editor.step("compute_at", name, next(filter(None, [row_tile, *reversed(around)]), None))
