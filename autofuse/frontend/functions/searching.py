"""Looking values up in a sorted table."""

from __future__ import annotations

from typing import Any

import numpy as np

from autofuse.frontend.dispatch import implements
from autofuse.frontend.operands import as_array


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """A binary search, unrolled. One trace serves the lengths up to the same power of two."""
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a vector, and the side 'left' or 'right'")
    v, length, steps = as_array(a.recording, v), a.size, 0
    while 2**steps <= length:
        steps += 1
    count = np.zeros_like(v, np.intp)
    for step in reversed(range(steps)):
        longer = count + 2**step
        last = a[np.minimum(longer, length) - 1]
        is_before = _precedes(last, v) if side == "left" else ~_precedes(v, last)
        count = np.where(is_before & (longer <= length), longer, count)
    return count[()]


def _precedes(a: Any, b: Any) -> Any:
    """The order of `np.sort`, in which NaN comes last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = as_array(x.recording, bins), "left" if right else "right"
    rising = _searchsorted(bins, x, side)
    if bins.size < 2:
        return rising
    falling = bins.size - _searchsorted(bins[::-1], x, side)
    if x.recording.is_known(bins):
        return falling if bins[0] > bins[-1] else rising
    return np.where(bins[0] > bins[-1], falling, rising)[()]


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (x.recording.call(np.asarray, part, np.float64) for part in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of the same length, and not empty")
    after = _searchsorted(xp, x, "right")
    low, high = np.maximum(after - 1, 0), np.minimum(after, xp.size - 1)
    inside = (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low]) + fp[low]
    result = np.where((x == xp[low]) | (fp[low] == fp[high]), fp[low], inside)
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    result = np.where(x > xp[-1], fp[-1] if right is None else right, result)
    return np.where(np.isnan(x) & (xp.size > 1), x, result)[()]
