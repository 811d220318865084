"""Whether a result agrees with a reference computed in float32 or wider. Serves NumPy arrays and PyTorch tensors."""

from typing import Any

import ml_dtypes

RELATIVE = {
    "bfloat16": 2**-7,
    "float16": 2**-10,
    "float32": 1e-4,
    "float64": 1e-9,
}  # 16 bits: one unit in the last place
ROUNDED_THE_OTHER_WAY = 1e-2  # the share of integers that may be off by one: 16-bit inputs often land on a half
TIES_BROKEN_THE_OTHER_WAY = 1e-5  # the share that may be off by more, as an argmin between nearly equal sums is


def disagreement(got: Any, want: Any, dtype: str) -> str | None:
    """Describes how `got` differs, if it does. Both hold floats; `dtype` is the one that `got` was computed in."""
    if tuple(got.shape) != tuple(want.shape):
        return f"shape {tuple(got.shape)}, not {tuple(want.shape)}"
    got, want = got.reshape(-1), want.reshape(-1)
    error = abs(got - want)
    if dtype in RELATIVE:
        # Cancellation leaves errors in proportion to the operands, for which the typical result stands in.
        noise = min(RELATIVE[dtype], RELATIVE["float32"]) * float(abs(want).mean())
        smallest = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        limits = [(RELATIVE[dtype] * abs(want) + noise + smallest, 0.0)]
    else:
        limits = [(0, ROUNDED_THE_OTHER_WAY), (1, TIES_BROKEN_THE_OTHER_WAY)]
    for limit, share in limits:
        wrong = ~(error <= limit)
        if (count := int(wrong.sum())) > share * len(want):
            return f"{count} of {len(want)} values differ, such as {got[wrong][0]:.7g} for {want[wrong][0]:.7g}"
    return None
