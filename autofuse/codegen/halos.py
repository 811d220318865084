"""Uses of a tensor that differ by a small offset share one tile, whose loops are lengthened to cover them all."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from autofuse.codegen.frame import Frame
from autofuse.ir.extents import tidy
from autofuse.ir.index import Index, Var
from autofuse.ir.uses import Point, variables_of

WIDEST = 8


@dataclass(frozen=True)
class Placed:
    """A use is the tile's `point` with each lengthened loop replaced as in `shifts`."""

    point: Point
    shifts: dict[Var, Index]


def share_tiles(frame: Frame, points: Sequence[Point], own: Collection[Var]) -> dict[Point, Placed]:
    """`own` are the loops that the tile spans."""
    groups: dict[Point, list[Point]] = {}
    for point in points:
        steps = [_unit_loop(point, axis, own) for axis in range(len(point))]
        key = tuple(part - part.constant if loop else part for part, loop in zip(point, steps, strict=True))
        groups.setdefault(key, []).append(point)
    placed: dict[Point, Placed] = {}
    for key, group in groups.items():
        offsets = [[point[axis].constant for point in group] for axis in range(len(key))]
        if any(max(column) - min(column) > WIDEST for column in offsets):
            placed |= {point: Placed(point, {}) for point in group}
            continue
        tile, wider = list(group[0]), {}
        for axis, column in enumerate(offsets):
            if (halo := max(column) - min(column)) and (loop := _unit_loop(key, axis, own)):
                wider[axis] = (frame.stand_in(loop, f"{loop.name}_halo", tidy(loop.extent + halo)), loop)
                tile[axis] = key[axis].substitute({loop: Index.of(wider[axis][0])}) + min(column)
        for point in group:
            shifts = {
                new: Index.of(old) + (point[axis].constant - min(offsets[axis])) for axis, (new, old) in wider.items()
            }
            placed[point] = Placed(tuple(tile), shifts)
    return placed


def _unit_loop(point: Point, axis: int, own: Collection[Var]) -> Var | None:
    """A loop of the tile that steps through this axis one element at a time, and moves no other."""
    if any(part.has_lookups for part in point):
        return None
    elsewhere = variables_of(point[:axis] + point[axis + 1 :])
    return next((loop for loop in own if point[axis].stride(loop) == 1 and loop not in elsewhere), None)
