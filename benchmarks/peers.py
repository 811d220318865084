"""The peers as they were run for suite/h100.json: eager PyTorch, three modes of torch.compile, and XLA."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from autofuse.runtime.devices import cpu_device
from benchmarks.cases import select
from benchmarks.suite import Case
from benchmarks.suite.timing import arguments, busy_us

MAX_AUTOTUNE = {"max_autotune": True, "coordinate_descent_tuning": True}
MODES = {
    "inductor": {},
    "inductor_max": MAX_AUTOTUNE,
    "inductor_cooperative": MAX_AUTOTUNE | {"triton.cooperative_reductions": True},
}
# Both are read when their library is first used. Cases compile side by side, so each takes one thread.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def compiled(case: Case, **how: Any) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(case.torch, dynamic=False, fullgraph=True, **how)


def peer_us(peer: str, case: Case, sets: list[list[torch.Tensor]]) -> float:
    if peer == "xla":
        return _xla_us(case, sets)
    return busy_us(case.torch if peer == "eager" else compiled(case, options=MODES[peer]), sets)


def fill_caches(names: list[str], peers: list[str]) -> None:
    """Lets Inductor compile and tune on all cores. A failure here shows again when the case is timed."""
    jobs = [(name, peer) for peer in reversed(MODES) if peer in peers for name in names]
    if jobs:
        processes = min(len(jobs), len(os.sched_getaffinity(0)))
        with ProcessPoolExecutor(processes, get_context("spawn"), _take_turns_on_gpu) as pool:
            wait([pool.submit(_fill_cache, *job) for job in jobs])


def _take_turns_on_gpu() -> None:
    """Makes Inductor's own timing runs exclusive, so that compiling in parallel does not mislead it."""
    from torch._inductor.runtime.benchmarking import benchmarker

    timed = benchmarker.benchmark_gpu
    lock = FileLock(Path(tempfile.gettempdir(), f"autofuse-peers-{os.getuid()}.lock"))

    def exclusive(*args: Any, **kwargs: Any) -> Any:
        with lock.acquire(poll_interval=0.002):
            return timed(*args, **kwargs)

    benchmarker.benchmark_gpu = exclusive


def _fill_cache(name: str, peer: str) -> None:
    [case] = select([name])
    if name.endswith("@cpu"):
        torch.set_num_threads(cpu_device().processors)  # part of the cache's key
        compiled(case)(*(torch.from_numpy(spec.numpy(np.random.default_rng())) for spec in case.full_inputs))
    else:
        compiled(case, options=MODES[peer])(*arguments(case))
        torch.cuda.empty_cache()


def _xla_us(case: Case, sets: list[list[torch.Tensor]]) -> float:
    """JAX arrays have no strides, so it gets the same memory, with the permutations inside the jit."""
    import jax

    specs = case.full_inputs

    @jax.jit
    def stored(*arrays: Any) -> list[Any]:
        outputs = jax.tree.leaves(case.array(*(a.transpose(s.to_logical) for a, s in zip(arrays, specs, strict=True))))
        layout = {spec.shape: spec.axes for spec in reversed(specs)}
        return [out.transpose(layout.get(out.shape, range(out.ndim))) for out in outputs]

    torch.cuda.empty_cache()
    jax_sets = [[jax.dlpack.from_dlpack(a.permute(s.axes)) for a, s in zip(args, specs, strict=True)] for args in sets]
    return busy_us(lambda *args: jax.block_until_ready(stored(*args)), jax_sets)
