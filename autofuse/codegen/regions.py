"""Partitions SIMD loops into regions in which no mask or select changes, and a general edge.

A C compiler vectorizes the regions well. A GPU needs none of this: its lanes are unrolled and its branches predicated.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from autofuse.codegen.loops import Assign, For, Holds, If, Read, Statement, walk
from autofuse.ir.conditions import NEVER, always, mask_of, negation, never, over
from autofuse.ir.extents import greatest
from autofuse.ir.graph import postorder
from autofuse.ir.index import Index, Var
from autofuse.ir.nest import Mode

MOST_REGIONS = 4
MOST_CONDITIONS = 40


def partition_vector_loops(statements: Sequence[Statement]) -> list[Statement]:
    return [_partitioned(statement) if isinstance(statement, For) else statement for statement in statements]


def _partitioned(loop: For) -> Statement:
    loops = [part for part in walk([loop]) if isinstance(part, For)]
    modes = {part.mode for part in loops}
    if Mode.SERIAL in modes or Mode.VECTOR not in modes:
        return replace(loop, body=partition_vector_loops(loop.body))
    variables = [part.loop for part in loops]
    guards, choices = _conditions(loop, variables)
    if not 0 < len(guards) + len(choices) <= MOST_CONDITIONS:
        return loop
    result: Statement
    if len(loops) > 1:  # one test serves a whole tile, and only a tile on the edge tests each vector
        result, count = For(loop.loop, Mode.SERIAL, partition_vector_loops(loop.body)), 1
    else:
        result, count = _shortened(loop, guards), MOST_REGIONS
    for holding, failing in reversed(list(islice(_regions(choices, guards, []), count))):
        result = _in_region(loop, variables, holding, failing, result)
    return result


def _in_region(
    loop: For, variables: list[Var], holding: list[Index], failing: list[Index], other: Statement
) -> Statement:
    """`loop` where the conditions come out like this in every iteration, and otherwise `other`."""
    whole = (over(fact, variables, every=True) or NEVER for fact in _strongest([*holding, *map(negation, failing)]))
    mask = mask_of(whole)
    return other if NEVER in mask else If(mask, [loop], [other] if mask else [], tuple(holding), tuple(failing))


def _shortened(loop: For, guards: list[Index]) -> Statement:
    """A loop whose whole body is guarded tests outside what it can, and stops at a limit on its counter."""
    match loop.body:
        case [If(mask=mask, otherwise=[])]:
            limit = next((guard for guard in guards if guard in mask and guard.stride(loop.loop) == -1), None)
            fixed = tuple(guard for guard in guards if guard in mask and loop.loop not in guard.variables)
            return If(fixed, [replace(loop, limit=limit)])
    return loop


def _conditions(loop: For, variables: list[Var]) -> tuple[list[Index], list[Index]]:
    """The guards of statements, which only edges fail, and the conditions of selects and loads."""
    guards = [condition for part in walk(loop.body) if isinstance(part, If) for condition in part.mask]
    stored = [value for part in walk(loop.body) if isinstance(part, Assign) for _, _, value in part.stores]
    values = postorder(stored, lambda value: value.children)
    masks = [value.mask for value in values if isinstance(value, Holds)]
    masks += [value.mask for value in values if isinstance(value, Read)]

    def linear(conditions: list[Index]) -> list[Index]:
        return [c for c in dict.fromkeys(conditions) if not c.has_lookups and over(c, variables, every=True)]

    return linear(guards), linear([condition for mask in masks for condition in mask])


def _regions(
    undecided: list[Index], holding: list[Index], failing: list[Index]
) -> Iterator[tuple[list[Index], list[Index]]]:
    """The ways to decide every condition, starting with the one in which each comes out as it mostly does."""
    if not undecided:
        yield holding, failing
        return
    condition, *rest = undecided
    facts = [*holding, *map(negation, failing)]
    mostly_holds = sum(map(greatest, condition.bounds)) >= 0
    for holds in (mostly_holds, not mostly_holds):
        if not any(never(fact + (condition if holds else negation(condition))) for fact in facts):
            yield from _regions(rest, [*holding, *[condition] * holds], [*failing, *[condition] * (not holds)])


def _strongest(facts: list[Index]) -> list[Index]:
    """Drops one fact at a time, because two may imply each other."""
    kept = list(dict.fromkeys(facts))
    for fact in list(kept):
        if any(other != fact and always(fact - other) for other in kept):
            kept.remove(fact)
    return kept
