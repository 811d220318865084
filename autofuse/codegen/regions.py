"""Partitions each SIMD loop into regions in which no mask or select changes, and a general edge.

A C compiler vectorizes the regions well. A GPU needs none of this: its lanes are unrolled and its branches predicated.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from autofuse.codegen.loops import Assign, For, Holds, If, Read, Statement, walk
from autofuse.ir.conditions import NEVER, always, mask_of, negation, never, over
from autofuse.ir.graph import postorder
from autofuse.ir.index import Index
from autofuse.ir.nest import Mode

MOST_REGIONS = 4
MOST_CONDITIONS = 40


def partition_vector_loops(statements: Sequence[Statement]) -> list[Statement]:
    return [_partitioned(statement) if isinstance(statement, For) else statement for statement in statements]


def _partitioned(loop: For) -> Statement:
    if loop.mode is not Mode.VECTOR or any(isinstance(part, For) for part in walk(loop.body)):
        return replace(loop, body=partition_vector_loops(loop.body))
    guards, choices = _conditions(loop)
    if not 0 < len(guards) + len(choices) <= MOST_CONDITIONS:
        return loop
    result: Statement = loop
    for holding, failing in reversed(list(islice(_regions(choices, guards, []), MOST_REGIONS))):
        whole = [
            over(condition, [loop.loop], every=True) for condition in _strongest([*holding, *map(negation, failing)])
        ]
        if NEVER not in (mask := mask_of(condition for condition in whole if condition)):
            result = If(mask, [loop], [result], tuple(holding), tuple(failing))
    return result


def _conditions(loop: For) -> tuple[list[Index], list[Index]]:
    """The guards of statements, which only edges fail, and the conditions of selects and loads."""
    guards = [condition for part in walk(loop.body) if isinstance(part, If) for condition in part.mask]
    stored = [value for part in walk(loop.body) if isinstance(part, Assign) for _, _, value in part.stores]
    values = postorder(stored, lambda value: value.children)
    masks = [value.mask for kind in (Holds, Read) for value in values if isinstance(value, kind)]  # type: ignore[attr-defined]

    def linear(conditions: list[Index]) -> list[Index]:
        return [c for c in dict.fromkeys(conditions) if not c.has_lookups and over(c, [loop.loop], every=True)]

    return linear(guards), linear([condition for mask in masks for condition in mask])


def _regions(
    undecided: list[Index], holding: list[Index], failing: list[Index]
) -> Iterator[tuple[list[Index], list[Index]]]:
    """The ways to decide every condition, the one in which all hold first."""
    if not undecided:
        yield holding, failing
        return
    condition, *rest = undecided
    facts = [*holding, *map(negation, failing)]
    if not any(never(condition + fact) for fact in facts):
        yield from _regions(rest, [*holding, condition], failing)
    if not any(always(condition - fact) for fact in facts):
        yield from _regions(rest, holding, [*failing, condition])


def _strongest(facts: list[Index]) -> list[Index]:
    facts = list(dict.fromkeys(facts))
    return [fact for fact in facts if not any(other != fact and always(fact - other) for other in facts)]
