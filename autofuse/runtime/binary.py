"""Native code, as plain data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """What the native compiler gave one CUDA kernel."""

    registers: int
    local_bytes: int
    """Per thread: the stack frame, which holds register spills and dynamically indexed arrays."""
    static_shared_bytes: int


@dataclass(frozen=True)
class Binary:
    """A cubin or a shared library, with the compiler's report on it."""

    image: bytes
    usage: dict[str, Usage]
    """By kernel name. Empty on the CPU."""
