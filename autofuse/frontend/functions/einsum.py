"""np.einsum, as a broadcast product and a sum."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.operands import as_array
from autofuse.frontend.recording import Recording

Labels = list[Any]  # a letter, or for an axis of the ellipsis its distance from the ellipsis's end


@implements(np.einsum)
def _einsum(
    recording: Recording, subscripts: Any, *operands: Any, out: None = None, dtype: Any = None, optimize: Any = False
) -> Any:
    if not isinstance(subscripts, str):
        raise UnsupportedError("needs its subscripts as a string")
    arrays = [as_array(recording, operand) for operand in operands]
    inputs, output = _parsed(subscripts.replace(" ", ""), [array.ndim for array in arrays])
    summed = list(dict.fromkeys(label for labels in inputs for label in labels if label not in output))
    if summed and not any({*output, *summed} <= set(labels) for labels in inputs):
        raise UnsupportedError(
            "of a matrix product is bound by arithmetic, not by memory",
            "Call it outside the function or, if one operand is small, broadcast, multiply and sum",
        )
    if dtype is not None:
        arrays = [array.astype(dtype, casting="safe", copy=False) for array in arrays]
    dtype = np.result_type(*arrays)
    factors = [_aligned(array, labels, output + summed) for array, labels in zip(arrays, inputs, strict=True)]
    if len(factors) > 1:
        factors[0] = factors[0].astype(dtype, copy=False)
    product = reduce(operator.mul, factors)
    return product.sum(tuple(range(len(output), product.ndim)), dtype) if summed else product[()]


def _parsed(subscripts: str, ranks: list[int]) -> tuple[list[Labels], Labels]:
    terms, arrow, result = subscripts.partition("->")
    inputs = [_labels(term, rank) for term, rank in zip(terms.split(","), ranks, strict=True)]
    every = [label for labels in inputs for label in labels]
    spread = sorted({label for label in every if isinstance(label, int)})
    once = sorted(label for label in every if isinstance(label, str) and every.count(label) == 1)
    output = _labels(result, len(result.replace("...", "")) + len(spread)) if arrow else [*spread, *once]
    if len(set(output)) < len(output) or not set(output) <= set(every):
        raise ValueError(f"each output subscript of {subscripts!r} must appear once, and also in an input")
    return inputs, output


def _labels(term: str, rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    labels: Labels = [*before, *(range(len(before + after) - rank, 0) if ellipsis else ()), *after]
    if len(labels) != rank or not all(map(str.isalpha, before + after)):
        raise ValueError(f"the subscripts {term!r} do not fit an array with {rank} axes")
    return labels


def _aligned(array: Array, labels: Labels, order: Labels) -> Any:
    """A view with an axis for each label of `order`."""
    view: Any = array
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(twice)
        second = labels.index(twice, first + 1)
        if view.shape[first] != view.shape[second]:
            raise ValueError(f"the axes with the subscript {twice!r} differ in length")
        view = np.diagonal(view, 0, first, second)
        labels = [*(label for axis, label in enumerate(labels) if axis not in (first, second)), twice]
    view = view.transpose([labels.index(label) for label in order if label in labels])
    return view[(*(slice(None) if label in labels else None for label in order), ...)]
