"""Host time of a warm call, and the first call in a new process with empty caches, on add_rms_norm_decode.

The first call's time includes importing autofuse, and leaves out importing PyTorch and making the arrays.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.suite import BY_NAME

CASE = BY_NAME["add_rms_norm_decode"]
CALLS, ROUNDS = 200, 50  # few enough calls in a round that the GPU's queue never fills


def host_us(function: Callable[..., Any], arguments: list[Any], synchronize: Callable[[], None]) -> float:
    def one_round() -> float:
        synchronize()
        started = time.perf_counter()
        for _ in range(CALLS):
            function(*arguments)
        return (time.perf_counter() - started) / CALLS * 1e6

    return statistics.median(one_round() for _ in range(ROUNDS))


def measure_here(contender: str, device: str) -> dict[str, float]:
    import torch

    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    arguments = [torch.randn(spec.shape, device=device).to(getattr(torch, spec.dtype)) for spec in CASE.full_inputs]
    if "CuPy" in contender:
        import cupy

        arguments = [cupy.from_dlpack(a.view(torch.int16)).view("bfloat16") for a in arguments]
    synchronize()
    started = time.perf_counter()
    if contender.startswith("af.jit"):
        import autofuse as af

        function = af.jit(CASE.array)
    else:
        function = torch.compile(CASE.torch, dynamic=False) if contender == "torch.compile" else CASE.torch
    function(*arguments)
    synchronize()
    return {"first_s": time.perf_counter() - started, "warm_us": host_us(function, arguments, synchronize)}


def measure_in_new_process(contender: str, device: str) -> dict[str, float]:
    code = f"import json, {__spec__.name} as m; print(json.dumps(m.measure_here({contender!r}, {device!r})))"
    with tempfile.TemporaryDirectory() as empty:
        caches = ["AUTOFUSE_CACHE", "AUTOFUSE_DB", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]
        environment = os.environ | {name: os.path.join(empty, name) for name in [*caches, "CUPY_CACHE_DIR"]}
        output = subprocess.run([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def main() -> bool:
    from autofuse.runtime.devices import detect_device  # not at the top: the new processes import this module
    from benchmarks import harness

    options, device = harness.parser(__doc__).parse_args(), detect_device()
    columns = {
        "First call s": "first_s",
        "Warm call µs": "warm_us",
        "Warm / torch.compile": lambda row: row["warm_us"] / table.rows["torch.compile"]["warm_us"],
    }
    table = harness.Table("Contender", columns, options.json, device=device.name)
    for contender in ["torch.compile", "eager PyTorch", "af.jit, PyTorch arrays", "af.jit, CuPy arrays"]:
        if device.is_gpu or "CuPy" not in contender:
            table.measure(contender, measure_in_new_process, contender, device.target)
    return not table.failed


if __name__ == "__main__":
    sys.exit(not main())
