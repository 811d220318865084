"""What makes two signatures near, and sort keys under which near signatures lie close together.

No ordinary index answers a nearest-neighbour question in several dimensions. So every stored schedule is indexed
in two orders, a look-up reads a fixed number of rows on both sides of its own place in each, and `distance` ranks
those. The work does not grow with the database.
"""

import math

from autofuse.ir.signature import Layout, Signature

_STEPS_PER_DOUBLING = 64
_BITS = 12  # enough for sizes up to 2**63
_MOST_SIZES = 32  # keeps the keys short; `distance` still sees every size
_INNERMOST_WEIGHT = 4.0  # the fastest axis decides vector width and threads, so it matters most
_REORDERED = 16.0


def axis_order(signature: Signature) -> bytes:
    """Sorts by memory order, then by size, innermost axis first: neighbours differ in their batch sizes."""
    orders = [axis for layout in signature.layouts for axis in _innermost_first(layout)]
    return bytes(orders[:_MOST_SIZES]) + b"".join(level.to_bytes(2) for level in _levels(signature))


def curve_order(signature: Signature) -> bytes:
    """Sorts along a Z-order curve through the logarithms of the sizes: neighbours are close on every axis."""
    levels = _levels(signature)
    code = 0
    for bit in reversed(range(_BITS)):
        for level in levels:
            code = code << 1 | level >> bit & 1
    return code.to_bytes(2 * len(levels))


def distance(wanted: Signature, stored: Signature) -> float:
    """How badly a schedule tuned at `stored` is expected to suit `wanted`, roughly in doublings of size."""
    total = sum(_doublings(a, b) for a, b in zip(wanted.integers, stored.integers, strict=True))
    for ours, theirs in zip(wanted.layouts, stored.layouts, strict=True):
        total += sum(_doublings(a, b) for a, b in zip(ours.shape, theirs.shape, strict=True))
        total += _doublings(ours.alignment, theirs.alignment) / 4
        real = [axis for axis in _innermost_first(ours) if min(ours.shape[axis], theirs.shape[axis]) > 1]
        if real != [axis for axis in _innermost_first(theirs) if axis in real]:
            total += _REORDERED
        if real and len(ours.shape) > 1:
            a, b = ours.shape[real[0]], theirs.shape[real[0]]
            total += (_INNERMOST_WEIGHT - 1) * _doublings(a, b) + _doublings(math.gcd(a, 8), math.gcd(b, 8))
    return total


def _doublings(a: int, b: int) -> float:
    return abs(_log(a) - _log(b))


def _log(size: int) -> float:
    return math.log2(max(abs(size), 1))


def _innermost_first(layout: Layout) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda axis: (abs(layout.strides[axis]) or math.inf, -axis))


def _levels(signature: Signature) -> list[int]:
    """The sizes on a logarithmic scale: every tensor's innermost first, then the next, and so on."""
    by_depth = [
        (depth, layout.shape[axis])
        for layout in signature.layouts
        for depth, axis in enumerate(_innermost_first(layout))
    ]
    sizes = [size for _, size in sorted(by_depth, key=lambda entry: entry[0])] + list(signature.integers)
    return [min(round(_log(size) * _STEPS_PER_DOUBLING), 2**_BITS - 1) for size in sizes[:_MOST_SIZES]]
