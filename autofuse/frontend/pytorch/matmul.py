"""Pads large 16-bit matrix products whose rows are misaligned, such as a vocabulary of 50,257.

cuBLAS needs rows of whole 16-byte vectors for its fast kernels. The padding and the slice fuse with their neighbours.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autofuse.frontend.pytorch.tensors import aten, hint

VECTOR = 8  # elements
MIN_INTENSITY = 200  # multiplications for each element moved; below this, the copies cost more than they save
MIN_WORK = 10**9  # multiplications; below this, the extra launches do


def missing_elements(a: Tensor, b: Tensor) -> tuple[int, int, int]:
    """What m, k and n each lack to a whole vector, where they are the length of a row in memory."""
    (m, k), n = a.shape, b.shape[1]
    is_row = (_by_columns(a), not _by_columns(a) or _by_columns(b), True)
    lack = [-size % VECTOR if row and type(size) is int else 0 for size, row in zip((m, k, n), is_row, strict=True)]
    return lack[0], lack[1], lack[2]


def padded_product(a: Tensor, b: Tensor) -> Tensor:
    rows, inner, columns = missing_elements(a, b)
    product = torch.mm(_padded(a, rows, inner), _padded(b, inner, columns))
    return product[: a.shape[0], : b.shape[1]].contiguous()


def _by_columns(matrix: Tensor) -> bool:
    return bool(hint(matrix.stride(0)) == 1 and hint(matrix.stride(1)) != 1)


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    """Keeps the order in memory, so that a matrix and its transpose share one padded copy."""
    if not rows and not columns:
        return matrix
    if _by_columns(matrix):
        return _padded(matrix.t(), columns, rows).t()
    return torch.constant_pad_nd(matrix, [0, columns, 0, rows])


def _gains_by_padding(a: Tensor, b: Tensor) -> bool:
    m, k, n = map(hint, (*a.shape, b.shape[1]))
    is_large = m * k * n >= max(MIN_WORK, MIN_INTENSITY * (m * k + k * n + m * n))
    return a.is_cuda and a.dtype in (torch.float16, torch.bfloat16) and is_large and any(missing_elements(a, b))


def _mm(a: Tensor, b: Tensor) -> Any:
    return padded_product(a, b) if _gains_by_padding(a, b) else NotImplemented


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return padded_product(a, b) + bias if (beta, alpha) == (1, 1) and _gains_by_padding(a, b) else NotImplemented


DECOMPOSITIONS = {aten.mm.default: _mm, aten.addmm.default: _addmm}
