"""Random inputs for a problem. The tuner never sees the user's own arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from autofuse.ir.extents import evaluate
from autofuse.ir.graph import Gather, Input, Parameter
from autofuse.ir.reference import Array
from autofuse.tuner.problem import Problem, Values

# An array repeats a block of random numbers, which is quick at any size. The length is prime, so that no row or
# tile lines up with it, and differs between inputs, so that their combinations do not repeat.
PERIODS = (262_139, 262_133, 262_127, 262_121, 262_111, 262_109, 262_103, 262_079)
SMALL_INTEGERS = 100


def values_of(problem: Problem, node: Input | Parameter) -> Values:
    return problem.values[node.position] if node.position < len(problem.values) else None


def scalar_for(problem: Problem, node: Parameter) -> float:
    given = values_of(problem, node)
    return node.dtype.convert(given if isinstance(given, int | float) else 1)


def random_block(problem: Problem, node: Input, count: int, floats: tuple[float, float] | None) -> Array:
    """Up to `count` elements for `node`. Floats with no range of their own lie in `floats`, or are standard normal."""
    generator, size = np.random.default_rng(node.position), min(count, PERIODS[node.position % len(PERIODS)])
    given = values_of(problem, node)
    between = given if isinstance(given, tuple) else None
    if node.dtype.kind == "f":
        between = between or floats
        block = generator.uniform(*between, size) if between else generator.standard_normal(size)
        return block.astype(node.dtype.numpy)
    least, greatest = map(int, node.dtype.limits)
    low, high = map(int, between) if between and node.dtype.kind != "b" else (0, _index_limit(problem))
    low = min(max(low, least), greatest)
    return generator.integers(low, min(max(high - 1, low), greatest), size, node.dtype.numpy, endpoint=True)


def tile(xp: Any, destination: Array, block: Array) -> None:
    """Fills a vector with repeats of the NumPy vector `block`, by plain copies."""
    filled = min(block.size, destination.size)
    xp.copyto(destination[:filled], xp.asarray(block[:filled]))
    while filled < destination.size:
        count = min(filled, destination.size - filled)
        xp.copyto(destination[filled : filled + count], destination[:count])
        filled += count


def _index_limit(problem: Problem) -> int:
    """A bound below which an integer is a valid index for every gather."""
    sizes = problem.graph.size_values(problem.signature) or {}
    looked_up = (
        evaluate(extent, sizes)
        for node in problem.graph.nodes
        if isinstance(node, Gather)
        for part, extent in zip(node.index, node.operands[0].shape, strict=True)
        if part is None
    )
    return min(looked_up, default=SMALL_INTEGERS)
