"""The benchmark suite: 32 memory-bound functions, their sizes, and what the peers take on an H100.

Only `timing`, `torch_fns` and `Case.torch` import PyTorch.
"""

import json
from pathlib import Path

from benchmarks.suite.cases import CASES
from benchmarks.suite.spec import Case, Input

__all__ = ["BY_NAME", "CASES", "H100", "HARD", "PEERS", "Case", "Input", "best_peer"]

BY_NAME = {case.name: case for case in CASES}
PEERS = ("eager", "inductor", "inductor_max", "inductor_cooperative", "xla", "liger", "helion")

# Microseconds per call by `timing.busy_us`, with PyTorch 2.11, Triton 3.6, JAX 0.11, Helion 1.6.1 and Liger 0.8.7.
# Liger and Helion appear only where they were the fastest.
H100: dict[str, dict[str, float]] = json.loads(Path(__file__).with_name("h100.json").read_text())


def best_peer(times: dict[str, float]) -> str:
    return min((peer for peer in PEERS if peer in times), key=times.__getitem__)


# The cases that no peer runs within 1.5 times the copy.
HARD = tuple(name for name, times in H100.items() if times[best_peer(times)] >= 1.5 * times["copy"])
