"""How the time to trace, schedule, lower and compile grows from 100 to 1,000 operations. Needs no GPU."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import autofuse as af
from autofuse.ir.device import H100, Device
from autofuse.runtime.compiler import compile_program
from autofuse.runtime.devices import cpu_device
from benchmarks import harness

COUNTS = (100, 300, 1000)
# Each link of a chain, with the number of operations in it.
LINKS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "x * x + x": (lambda x: x * x + x, 2),
    "tanh(x * 0.5 + 1)": (lambda x: np.tanh(x * 0.5 + 1), 3),
    "x - x.max(-1)": (lambda x: x - x.max(axis=-1, keepdims=True), 2),
    "x + roll(x, 1, -1)": (lambda x: x + np.roll(x, 1, -1), 2),
    "x.T.reshape(x.shape) + 1": (lambda x: x.T.reshape(x.shape) + 1, 3),
}


def chain(link: Callable[[Any], Any], count: int, x: Any) -> Any:
    for _ in range(count):
        x = link(x)
    return x


def measure(link: Callable[[Any], Any], links: int, operations: int, device: Device) -> dict[str, float]:
    started = time.perf_counter()
    found = af.jit(partial(chain, link, links)).lookup(af.spec((512, 768), "float32"), target=device)
    lowered = time.perf_counter()
    compile_program(found.code.program, device, cache=False)
    return {"operations": operations, "ours_s": lowered - started, "native_s": time.perf_counter() - lowered}


def main() -> bool:
    parser = harness.parser(__doc__)
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--links", default="", help="only the chains whose text contains this")
    parser.add_argument("--counts", type=int, nargs="+", default=COUNTS, help="numbers of operations")
    options = parser.parse_args()
    device = H100 if options.target == "cuda" else cpu_device()
    harness.use_database(harness.new_database())
    columns = {
        "Operations": "operations",
        "autofuse s": "ours_s",
        "Native compiler s": "native_s",
        "ms per operation": lambda row: 1e3 * (row["ours_s"] + row["native_s"]) / row["operations"],
    }
    measure(np.exp, 1, 1, device)  # imports and first uses
    table = harness.Table("Repeated", columns, options.json, target=options.target, host=cpu_device().name)
    for name, (link, size) in LINKS.items():
        for count in options.counts if options.links in name else ():
            table.measure(f"`{name}` × {count // size}", measure, link, count // size, count // size * size, device)
    return not table.failed


if __name__ == "__main__":
    sys.exit(not main())
