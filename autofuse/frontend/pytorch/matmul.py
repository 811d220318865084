"""Aligns large 16-bit matrix products whose rows are misaligned, such as a vocabulary of 50,257.

cuBLAS needs rows of whole 16-byte vectors for its fast kernels. A misaligned operand is padded, and the padding fuses
with its neighbours. Where only the result is misaligned, it is written in aligned pieces, with no copy.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autofuse.frontend.pytorch.tensors import aten, hint

VECTOR = 8  # elements
END = VECTOR * (VECTOR - 1)  # the most columns that staggering leaves out at either end of a row
MIN_INTENSITY = 200  # multiplications for each element moved; below this, the copies cost more than they save
MIN_WORK = 10**9  # multiplications; below this, the extra launches do
MIN_PIECE = 128  # rows and columns; a smaller piece of a product does not fill cuBLAS's tiles


def _staggered_mm(a: Tensor, b: Tensor) -> Tensor:
    """Every eighth row of `a @ b` is misaligned alike, so one batched product writes each such set from some column on.

    `b` lies by columns. Plain products fill in both ends of the rows, and the rows that make no whole set.
    """
    (height, depth), length = a.shape, b.shape[1]
    product, shift, rows = a.new_empty(height, length), -length % VECTOR, height // VECTOR * VECTOR
    for ends in (slice(END), slice(-END, None)):
        product[:, ends] = torch.mm(a, b[:, ends])
    torch.mm(a[rows:], b, out=product[rows:])
    width = (length - (VECTOR - 1) * shift) // VECTOR * VECTOR
    torch.bmm(
        a[:rows].view(-1, VECTOR, depth).transpose(0, 1),
        b.as_strided((VECTOR, depth, width), (shift * b.stride(1), *b.stride())),
        out=product.as_strided((VECTOR, rows // VECTOR, width), (length + shift, VECTOR * length, 1)),
    )
    return product


# `torch.library.custom_op` would search every module for this file's source, which delays a first step.
torch.library.define("autofuse::staggered_mm", "(Tensor a, Tensor b) -> Tensor")
torch.library.impl("autofuse::staggered_mm", "default", _staggered_mm)
torch.library.impl("autofuse::staggered_mm", "meta", lambda a, b: a.new_empty(a.shape[0], b.shape[1]))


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
    if not _gains_by_padding(a, b):
        return NotImplemented
    are_operands_aligned = not _by_columns(a) and _by_columns(b) and not missing_elements(a, b)[1]
    is_large = min(hint(a.shape[0]) // VECTOR, hint(b.shape[1])) >= MIN_PIECE
    return torch.ops.autofuse.staggered_mm(a, b) if are_operands_aligned and is_large else padded_product(a, b)


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return padded_product(a, b) + bias if (beta, alpha) == (1, 1) and _gains_by_padding(a, b) else NotImplemented


DECOMPOSITIONS = {aten.mm.default: _mm, aten.addmm.default: _addmm}
