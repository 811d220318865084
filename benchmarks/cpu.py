"""The suite in float32 on the CPU target, beside torch.compile and NumPy, in one run with equal threads.

Batches are scaled to about 64 MB of input. OMP_NUM_THREADS sets the threads; NumPy uses one whatever it says.
Times are wall-clock milliseconds, the median of several calls, with the contenders taking turns.
The C library is told to keep freed memory, for all of them: page faults on new results would dwarf the kernels.
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from autofuse.runtime.devices import cpu_device
from benchmarks import harness
from benchmarks.cases import select
from benchmarks.harness import ratio
from benchmarks.measure import differences, reference
from benchmarks.peers import compiled, fill_caches
from benchmarks.suite import Case

ROUNDS, CALLS = 3, 5
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)


def milliseconds(call: Callable[[], Any], calls: int) -> list[float]:
    times = []
    for _ in range(calls):
        started = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - started))
    return times


def measure(case: Case, databases: dict[str, str]) -> dict[str, Any]:
    """autofuse and torch.compile get the same PyTorch tensors, and so allocate their results alike."""
    rng = np.random.default_rng(0)
    arrays = [spec.numpy(rng) for spec in case.full_inputs]
    tensors = list(map(torch.from_numpy, arrays))
    calls, problems, expected = {"inductor": partial(compiled(case), *tensors)}, [], reference(case, tensors)
    for contender, database in databases.items():
        harness.use_database(database)
        calls[contender] = partial(harness.workload(case), *tensors)
        problems += [f"{contender}: {text}" for text in differences(calls[contender](), expected)]
    calls["inductor"]()
    calls["numpy"] = partial(case.array, *arrays)
    times: dict[str, list[float]] = {contender: [] for contender in calls}
    for _ in range(ROUNDS):
        for contender, call in calls.items():
            times[contender] += milliseconds(call, 1 if contender == "numpy" else CALLS)
    return {contender: statistics.median(each) for contender, each in times.items()} | {"problem": "; ".join(problems)}


def main() -> bool:
    parser = harness.parser(__doc__, ["suite"])
    parser.add_argument("--page-faults", action="store_true", help="leave the C library's allocator as it is")
    options = parser.parse_args()
    names, device = [f"{case.name}@cpu" for case in select(options.cases)], cpu_device()
    torch.set_num_threads(device.processors)
    is_tuned = harness.tune(names, options, "cpu")
    databases = harness.databases(options)
    harness.compile_ahead(names, list(databases.values()), "cpu")
    fill_caches(names, ["inductor"])
    if not options.page_faults:
        keep_freed_memory()
    ours = list(databases)[-1]
    columns = {
        **{f"{contender.capitalize()} ms": contender for contender in databases},
        "torch.compile ms": "inductor",
        "NumPy ms": "numpy",
        **{f"torch.compile / {contender}": ratio("inductor", contender) for contender in databases},
        f"NumPy / {ours}": ratio("numpy", ours),
    }
    facts = {"threads": device.processors, "page_faults": options.page_faults}
    table = harness.Table("Case", columns, options.json, device=device.name, **facts)
    for case in select(names):
        table.measure(case.name.removesuffix("@cpu"), measure, case, databases)
    table.summarize("all", table.rows)
    return is_tuned and not table.failed


if __name__ == "__main__":
    sys.exit(not main())
