"""Host time of a warm call, and the first call in a new process with empty caches, on add_rms_norm_decode.

Each contender has a process of its own, and they take turns. A first call lasts from just before autofuse is imported,
or torch.compile is called, until the result is ready. Importing the array library, NumPy and ml_dtypes, and making the
arrays, come before it. A warm call is the median of 50 rounds of 200 calls, with the GPU's queue emptied in between.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.suite import BY_NAME

CASE = BY_NAME["add_rms_norm_decode"]
CALLS, ROUNDS = 200, 50  # few enough calls in a round that the GPU's queue never fills
PEER, STORED = "torch.compile", "af.jit, PyTorch arrays, stored schedule"
CONTENDERS = [PEER, "eager PyTorch", "af.jit, PyTorch arrays", STORED, "af.jit, CuPy arrays"]
CACHES = ["AUTOFUSE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR"]


def host_us(function: Callable[..., Any], arguments: list[Any], synchronize: Callable[[], None]) -> float:
    def one_round() -> float:
        synchronize()
        started = time.perf_counter()
        for _ in range(CALLS):
            function(*arguments)
        return (time.perf_counter() - started) / CALLS * 1e6

    return statistics.median(one_round() for _ in range(ROUNDS))


def contend(contender: str, device: str) -> None:
    """The body of a contender's process. It says when it is ready, and waits for its turn."""
    import torch

    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    arguments = [torch.randn(spec.shape, device=device).to(getattr(torch, spec.dtype)) for spec in CASE.full_inputs]
    if "CuPy" in contender:
        import cupy

        arguments = list(map(cupy.from_dlpack, arguments))
    synchronize()
    input("ready\n")
    started = time.perf_counter()
    if contender.startswith("af.jit"):
        import autofuse as af

        function = af.jit(CASE.array)
    else:
        function = torch.compile(CASE.torch, dynamic=False) if contender == PEER else CASE.torch
    function(*arguments)
    synchronize()
    row = {"first_s": time.perf_counter() - started, "warm_us": host_us(function, arguments, synchronize)}
    if contender == STORED and function.lookup(*arguments).origin != "exact":
        row["problem"] = "the stored schedule was not found"
    print(json.dumps(row))


@contextlib.contextmanager
def process_of(contender: str, device: str, database: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-c", f"from {__spec__.name} import contend; contend({contender!r}, {device!r})"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {name: os.path.join(empty, name) for name in CACHES} | {"AUTOFUSE_DB": database}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
            yield process


def take_turn(process: subprocess.Popen[str]) -> dict[str, Any]:
    return json.loads(process.communicate("\n")[0].splitlines()[-1])


def main() -> bool:
    import autofuse as af  # not at the top: the contenders' processes import this module
    from autofuse.runtime.devices import detect_device
    from benchmarks import harness

    options, device = harness.parser(__doc__).parse_args(), detect_device()
    columns = {
        "First call s": "first_s",
        "Warm call µs": "warm_us",
        "Warm / torch.compile": lambda row: row["warm_us"] / table.rows[PEER]["warm_us"],
    }
    table = harness.Table("Contender", columns, options.json, device=device.name)
    databases = {name: harness.new_database() for name in CONTENDERS if device.is_gpu or "CuPy" not in name}
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(process_of(name, device.target, db)) for name, db in databases.items()}
        af.jit(CASE.array).lookup(*harness.specs(CASE)).schedule.store(databases[STORED])
        for process in processes.values():
            process.stdout.readline()
        for name, process in processes.items():
            table.measure(name, take_turn, process)
    return not table.failed


if __name__ == "__main__":
    sys.exit(not main())
